// One run of a program. Subgraphs run on the same ops and the same list of values as the graph around them, so the
// tape sees the branch that was taken, each trip of a loop, and whatever those read from outside.
#include <spool/detail/nesting.hpp>

#include "import/program.hpp"

namespace spool::detail {
namespace {

using Block = OnnxProgram::Block;
using Step = OnnxProgram::Step;
using onnx_operators::Value;
using onnx_operators::Values;

/// Adds the node to the message of the error that is being handled, and keeps its kind.
[[noreturn]] void rethrow_from(const io::OnnxNode& node, bool is_outermost) {
    const std::string where = text(is_outermost ? "OnnxModel: " : "", printable(node.qualified_type()), " node ",
                                   in_quotes(label_of(node)), ": ");
    try {
        throw;
    } catch (const MemoryError&) {
        throw;
    } catch (const ShapeError& error) {
        fail<ShapeError>(where, error.what());
    } catch (const FileError& error) {
        fail<FileError>(where, error.what());
    } catch (const Error& error) {
        fail(where, error.what());
    }
}

class Runner final : onnx_operators::Subgraphs {
public:
    Runner(const OnnxProgram& program, Values values) : program_(program), values_(std::move(values)) {}

    Values run_block(const Block& block, Values given) {
        for (std::size_t i = 0; i < given.size(); ++i) values_[block.inputs[i]] = std::move(given[i]);
        for (const Step& step : block.steps) {
            Values outputs = run_step(step);
            if (outputs.empty() && step.shortcut) outputs = run_block(step.blocks[0], {});
            for (std::size_t i = 0; i < outputs.size(); ++i) {
                if (step.outputs[i] != 0) values_[step.outputs[i]] = std::move(outputs[i]);
            }
            for (const std::size_t number : step.last_uses) values_[number] = {};
        }
        Values results;
        for (const std::size_t number : block.results) results.push_back(values_[number]);
        for (const std::size_t number : block.own_results) values_[number] = {};
        return results;
    }

private:
    Values run_step(const Step& step) try {
        if (!current_) trips_ = 0;
        const Replace<const Step*> running(current_, &step);
        if (step.shortcut) {
            Value result = step.shortcut(values_);
            return result.defined() ? Values{std::move(result)} : Values();
        }
        Values given;
        given.reserve(step.inputs.size());
        for (std::size_t i = 0; i < step.inputs.size(); ++i) {
            Value& input = values_[step.inputs[i]];
            given.push_back(step.takes[i] ? std::move(input) : input);
        }
        Values outputs = step.known ? step.known->run(step.node, program_.signature.opset, std::move(given), *this)
                                    : run_handler(step, std::move(given));
        outputs.resize(step.outputs.size());
        for (std::size_t i = 0; i < outputs.size(); ++i) {
            if (step.outputs[i] != 0 && !outputs[i].defined()) fail<FileError>("it gives no output number ", i);
        }
        return outputs;
    } catch (const Error&) {
        rethrow_from(step.node, !current_);
    }

    static Values run_handler(const Step& step, Values given) {
        std::vector<Tensor> inputs;
        for (Value& input : given) inputs.push_back(std::move(input).plain());
        const std::vector<Tensor> outputs = step.handler(step.node, inputs);
        return {outputs.begin(), outputs.end()};
    }

    Values run(std::string_view attribute, Values given) override {
        const auto block = std::ranges::find(current_->blocks, attribute, &Block::attribute);
        if (block == current_->blocks.end()) fail<FileError>("it has no graph ", attribute);
        if (given.size() != block->inputs.size())
            fail<FileError>("its ", attribute, " takes ", block->inputs.size(), " inputs, not ", given.size());
        if (!std::ranges::all_of(given, &Value::defined)) fail<FileError>("an input of its ", attribute, " is missing");
        Values results = run_block(*block, std::move(given));
        if (!std::ranges::all_of(results, &Value::defined))
            fail<FileError>("an output of its ", attribute, " is missing");
        return results;
    }

    void count_trips(std::int64_t count) override {
        if (count > program_.max_loop_trips - trips_) {
            fail("more than ", program_.max_loop_trips,
                 " trips, with those of inner loops; the option max_loop_trips raises this cap");
        }
        trips_ += count;
    }

    const OnnxProgram& program_;
    Values values_;
    const Step* current_ = nullptr;
    std::int64_t trips_ = 0;  // Since the present step of the outermost graph began.
};

}  // namespace

std::vector<Tensor> OnnxProgram::run(Values values, const std::vector<Tensor>& given) const {
    Values typed;
    for (std::size_t i = 0; i < given.size(); ++i) {
        const auto as = is_floating(given[i].dtype()) ? onnx_operators::computed_as : onnx_operators::moved_as;
        typed.push_back(as(given[i], signature.inputs[i].type));
    }
    std::vector<Tensor> results;
    for (Value& result : Runner(*this, std::move(values)).run_block(main, std::move(typed)))
        results.push_back(std::move(result).plain());
    return results;
}

}  // namespace spool::detail
