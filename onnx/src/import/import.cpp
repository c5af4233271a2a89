#include <algorithm>
#include <spool/detail/fail.hpp>
#include <spool/detail/utf8.hpp>
#include <spool/factories.hpp>
#include <spool/onnx/import.hpp>

#include "format/structure.hpp"
#include "import/operators/operator.hpp"
#include "import/program.hpp"

namespace spool::io {
namespace {

using detail::fail;
using detail::in_quotes;
using detail::OnnxProgram;

/// Any floating type will do for a floating input, so that a model can run after `to(DType::f64)`.
void check_input(const OnnxValue& declared, const Tensor& given) {
    if (!given.defined()) fail("OnnxModel: the input ", declared, " is an undefined tensor");
    const DType wanted = tensor_type(declared.type).value_or(given.dtype());
    bool fits = wanted == given.dtype() || (is_floating(wanted) && is_floating(given.dtype()));
    if (const auto& shape = declared.shape) {
        fits &= std::ranges::equal(*shape, given.shape(), [](const OnnxDim& dim, std::int64_t size) {
            return dim.size.value_or(size) == size;
        });
    }
    if (!fits) fail<ShapeError>("OnnxModel: the input ", declared, " cannot take ", given.dtype(), " ", given.shape());
}

/// Adds the node to the message of an error, and keeps its kind.
std::vector<Tensor> run_step(const OnnxProgram::Step& step, const std::vector<Tensor>& inputs) {
    const auto where = [&] {
        return detail::text("OnnxModel: ", detail::printable(step.node.qualified_type()), " node ",
                            in_quotes(detail::label_of(step.node)), ": ");
    };
    try {
        std::vector<Tensor> outputs = step.run(step.node, inputs);
        outputs.resize(step.outputs.size());
        for (std::size_t i = 0; i < outputs.size(); ++i) {
            if (step.outputs[i] != 0 && !outputs[i].defined()) fail<FileError>("it gives no output number ", i);
        }
        return outputs;
    } catch (const MemoryError&) {
        throw;
    } catch (const ShapeError& error) {
        fail<ShapeError>(where(), error.what());
    } catch (const FileError& error) {
        fail<FileError>(where(), error.what());
    } catch (const Error& error) {
        fail(where(), error.what());
    }
}

}  // namespace

OnnxModel::OnnxModel(OnnxGraph graph, const OnnxImportOptions& options)
    : OnnxModel("OnnxModel", std::move(graph), options) {}

OnnxModel::OnnxModel(const std::string& source, OnnxGraph graph, const OnnxImportOptions& options) {
    auto program = std::make_shared<OnnxProgram>(source, std::move(graph), options);
    for (auto& slot : program->slots) {
        const Tensor values = std::move(slot.first_values);  // Training would copy what the program kept.
        slots_.push_back(slot.is_buffer ? Parameter::buffer(values) : Parameter(values));
    }
    program_ = std::move(program);
    built_from<OnnxModel>(program_);
}

OnnxModel::OnnxModel(std::shared_ptr<const OnnxProgram> program)
    : program_(std::move(program)), slots_(program_->slots.size(), Parameter::buffer(scalar(0))) {
    built_from<OnnxModel>(program_);
}

std::vector<Tensor> OnnxModel::run(const std::vector<Tensor>& inputs) const {
    const OnnxProgram& program = *program_;
    if (inputs.size() != program.inputs.size())
        fail("OnnxModel: takes ", program.inputs.size(), " inputs, not ", inputs.size());
    std::vector<Tensor> values = program.constants;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        check_input(program.inputs[i], inputs[i]);
        values[i + 1] = inputs[i];
    }
    for (std::size_t i = 0; i < slots_.size(); ++i) values[program.slots[i].value] = slots_[i];

    const auto gathered = [&](const std::vector<std::size_t>& numbers) {
        std::vector<Tensor> tensors;
        for (const std::size_t number : numbers) tensors.push_back(number == 0 ? Tensor() : values[number]);
        return tensors;
    };
    for (const OnnxProgram::Step& step : program.steps) {
        std::vector<Tensor> outputs = run_step(step, gathered(step.inputs));
        for (const std::size_t number : step.last_uses) values[number] = Tensor();
        for (std::size_t i = 0; i < outputs.size(); ++i) values[step.outputs[i]] = std::move(outputs[i]);
    }
    return gathered(program.results);
}

NamedTensors OnnxModel::run(const NamedTensors& inputs) const {
    for (const auto& [name, value] : inputs) {
        if (std::ranges::count(program_->inputs, name, &OnnxValue::name) == 0)
            fail("OnnxModel: there is no input ", in_quotes(name));
    }
    std::vector<Tensor> ordered;
    for (const OnnxValue& input : program_->inputs) {
        if (!inputs.contains(input.name)) fail("OnnxModel: the input ", input, " is missing");
        ordered.push_back(inputs.at(input.name));
    }
    const std::vector<Tensor> results = run(ordered);
    NamedTensors named;
    for (std::size_t i = 0; i < results.size(); ++i) named.set(outputs()[i].name, results[i]);
    return named;
}

Tensor OnnxModel::forward(const Tensor& x) {
    if (inputs().size() != 1 || outputs().size() != 1) {
        fail("OnnxModel: with ", inputs().size(), " inputs and ", outputs().size(),
             " outputs it is no layer; call run");
    }
    return run({x})[0];
}

const std::vector<OnnxValue>& OnnxModel::inputs() const { return program_->inputs; }
const std::vector<OnnxValue>& OnnxModel::outputs() const { return program_->outputs; }
const Metadata& OnnxModel::metadata() const { return program_->metadata; }
const std::vector<OnnxChange>& OnnxModel::changes() const { return program_->changes; }

void OnnxModel::members(nn::Members& add) {
    for (std::size_t i = 0; i < slots_.size(); ++i) add.verbatim(program_->slots[i].name, slots_[i]);
}

OnnxModel import_onnx(const std::filesystem::path& path, const OnnxImportOptions& options) {
    return {path.string(), OnnxGraph::load(path), options};
}

OnnxModel import_onnx(std::span<const std::byte> bytes, const OnnxImportOptions& options) {
    return OnnxModel(OnnxGraph::from_bytes(bytes), options);
}

std::vector<std::string> onnx_operators() {
    std::vector<std::string> names;
    for (const auto& known : detail::onnx_operators::all()) names.emplace_back(known.name);
    return names;
}

}  // namespace spool::io
