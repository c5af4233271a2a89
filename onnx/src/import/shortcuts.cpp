// Faster ways to the same results: Spool's fused ops in place of the nodes that exporters spell them out in, and
// quantized weights made ready once.
#include <numbers>
#include <spool/detail/layout.hpp>

#include "format/structure.hpp"
#include "import/program.hpp"

namespace spool::detail {
namespace {

using Block = OnnxProgram::Block;
using Step = OnnxProgram::Step;
using onnx_operators::Value;
using onnx_operators::Values;

/// Inputs of `Add` and `Mul` match in either order. A name that starts with `#` matches only a constant scalar.
struct NodePattern {
    std::string_view output;
    std::string_view op_type;
    std::vector<std::string_view> inputs;
};

/// The values and the nodes that the names of a pattern stand for.
struct Match {
    std::map<std::string_view, std::size_t> values{};
    std::map<std::string_view, double> numbers{};
    std::map<std::string_view, const Step*> steps{};

    [[nodiscard]] bool is(std::string_view name, double number) const {
        return std::abs(numbers.at(name) - number) <= 1e-7 * number;
    }
    template <class T>
    [[nodiscard]] bool has(std::string_view output, std::string_view attribute, const T& value) const {
        return has_attribute(steps.at(output)->node, attribute, value);
    }
    [[nodiscard]] bool lacks(std::string_view output, std::string_view attribute) const {
        return !steps.at(output)->node.attributes.contains(attribute);
    }
};

/// It gives an undefined tensor for shapes that it does not fit. Its inputs are floating.
using Fused = std::function<Tensor(const std::vector<Tensor>& inputs)>;

struct Pattern {
    std::vector<NodePattern> nodes;  ///< In an order that runs.
    std::vector<std::string_view> inputs;
    /// Empty if the attributes or the numbers do not fit.
    Fused (*prepare)(const Match& match, std::int64_t opset);
};

Fused as_linear(const Match& /*match*/, std::int64_t /*opset*/) {
    return [](const std::vector<Tensor>& in) {
        const bool fits = in[0].dim() > 0 && in[2].dim() == 1 && in[1].shape() == Shape{in[0].size(-1), in[2].size(0)};
        return fits ? linear(in[0], transpose(in[1]), in[2]) : Tensor();
    };
}

Fused as_gelu(const Match& match, std::int64_t /*opset*/) {
    if (!match.is("#root", std::numbers::sqrt2) || !match.is("#one", 1) || !match.is("#half", 0.5)) return {};
    return [](const std::vector<Tensor>& in) { return gelu(in[0]); };
}

Fused as_layer_norm(const Match& match, std::int64_t /*opset*/) {
    for (const char* const mean : {"mean", "variance"}) {
        const bool keeps = match.lacks(mean, "keepdims") || match.has<std::int64_t>(mean, "keepdims", 1);
        if (!keeps || !match.has(mean, "axes", std::vector<std::int64_t>{-1})) return {};
    }
    const double eps = match.numbers.at("#eps");
    if (match.numbers.at("#two") != 2 || !(eps > 0)) return {};
    return [eps](const std::vector<Tensor>& in) {
        const bool fits = in[0].dim() > 0 && in[1].shape() == Shape{in[0].size(-1)} && in[2].shape() == in[1].shape();
        return fits ? layer_norm(in[0], in[1].shape(), in[1], in[2], eps) : Tensor();
    };
}

Fused as_attention(const Match& match, std::int64_t opset) {
    if (!match.has<std::int64_t>("weights", "axis", -1) && !match.has<std::int64_t>("weights", "axis", 3) &&
        !(opset >= 13 && match.lacks("weights", "axis")))
        return {};
    const auto number = [&](std::string_view name) {
        return match.numbers.contains(name) ? match.numbers.at(name) : 1;
    };
    const double scale = number("#factor") / number("#divisor");
    if (!(scale > 0 && std::isfinite(scale))) return {};
    return [scale](const std::vector<Tensor>& in) -> Tensor {
        const Tensor& query = in[0];
        if (query.dim() != 4 || in[1].dim() != 4 || in[2].dim() != 4) return {};
        const Shape scores{query.size(0), query.size(1), query.size(2), in[1].size(3)};
        if (in[1].shape() != Shape{scores[0], scores[1], query.size(3), scores[3]} ||
            in[2].shape() != Shape{scores[0], scores[1], scores[3], in[2].size(3)} ||
            (in.size() > 3 && !broadcasts_to(in[3].shape(), scores)))
            return {};
        return scaled_dot_product_attention(query, transpose(in[1]), in[2],
                                            {.attn_mask = in.size() > 3 ? in[3] : Tensor(), .scale = scale});
    };
}

/// The longer ones come first, as a step joins only one.
std::vector<Pattern> fusable_patterns() {
    std::vector<Pattern> patterns;
    for (const NodePattern& scaling : {NodePattern{"scaled", "Div", {"scores", "#divisor"}},
                                       NodePattern{"scaled", "Mul", {"scores", "#factor"}}, NodePattern{}}) {
        for (const bool is_masked : {true, false}) {
            Pattern& pattern =
                patterns.emplace_back(Pattern{{{"scores", "MatMul", {"q", "k"}}}, {"q", "k", "v"}, as_attention});
            std::vector<NodePattern>& nodes = pattern.nodes;
            if (!scaling.output.empty()) nodes.push_back(scaling);
            if (is_masked)
                nodes.push_back({"masked", "Add", {nodes.back().output, pattern.inputs.emplace_back("mask")}});
            nodes.push_back({"weights", "Softmax", {nodes.back().output}});
            nodes.push_back({"y", "MatMul", {"weights", "v"}});
        }
    }
    patterns.push_back({{{"mean", "ReduceMean", {"x"}},
                         {"centred", "Sub", {"x", "mean"}},
                         {"squares", "Pow", {"centred", "#two"}},
                         {"variance", "ReduceMean", {"squares"}},
                         {"raised", "Add", {"variance", "#eps"}},
                         {"deviation", "Sqrt", {"raised"}},
                         {"unit", "Div", {"centred", "deviation"}},
                         {"scaled", "Mul", {"unit", "weight"}},
                         {"y", "Add", {"scaled", "bias"}}},
                        {"x", "weight", "bias"},
                        as_layer_norm});
    for (const auto& [first, second] : {std::pair{"curve", "#half"}, {"#half", "curve"}}) {
        patterns.push_back({{{"scaled", "Div", {"x", "#root"}},
                             {"erf", "Erf", {"scaled"}},
                             {"curve", "Add", {"erf", "#one"}},
                             {"product", "Mul", {"x", first}},
                             {"y", "Mul", {"product", second}}},
                            {"x"},
                            as_gelu});
    }
    patterns.push_back({{{"product", "MatMul", {"x", "weight"}}, {"y", "Add", {"product", "bias"}}},
                        {"x", "weight", "bias"},
                        as_linear});
    return patterns;
}

void count_readers(const Block& block, std::vector<std::size_t>& readers) {
    for (const std::size_t result : block.results) ++readers[result];
    for (const Step& step : block.steps) {
        for (const std::size_t input : step.inputs) ++readers[input];
        for (const Block& inner : step.blocks) count_readers(inner, readers);
    }
}

/// Replaces each match of a pattern in one block.
struct Fuser {
    void fuse(std::vector<Step>& steps) {
        for (Step& step : steps) {
            if (!step.known || step.outputs.size() != 1 || step.outputs[0] == 0) continue;
            makers[step.outputs[0]] = &step;
            if (step.known->name != pattern.nodes.back().op_type) continue;
            const auto match = extended({.values = {{"y", step.outputs[0]}}}, pattern.nodes.size());
            if (const Fused fused = match ? pattern.prepare(*match, program.signature.opset) : Fused())
                step = joined(*match, fused);
        }
        std::erase_if(steps, [](const Step& step) { return !step.shortcut && !step.known && !step.handler; });
    }

    bool bind(Match& match, std::string_view name, std::size_t value) const {
        if (value == 0 || match.values.try_emplace(name, value).first->second != value) return false;
        if (name[0] != '#') return true;
        const Tensor& constant = program.constants[value].tensor;
        if (!constant.defined() || constant.dim() != 0 || !is_floating(constant.dtype())) return false;
        match.numbers[name] = constant.item();
        return true;
    }

    /// Matches the first `count` nodes too, from the last one backward.
    [[nodiscard]] std::optional<Match> extended(const Match& match, std::size_t count) const {
        if (count == 0) return is_closed(match) ? std::optional(match) : std::nullopt;
        const NodePattern& node = pattern.nodes[count - 1];
        const auto maker = makers.find(match.values.at(node.output));
        if (maker == makers.end()) return std::nullopt;
        const Step& step = *maker->second;
        if (step.known->name != node.op_type || step.inputs.size() != node.inputs.size()) return std::nullopt;
        const std::size_t orders = node.op_type == "Add" || node.op_type == "Mul" ? 2 : 1;
        for (std::size_t order = 0; order < orders; ++order) {
            Match longer = match;
            longer.steps[node.output] = &step;
            bool fits = true;
            for (std::size_t i = 0; i < node.inputs.size(); ++i)
                fits &= bind(longer, node.inputs[i], step.inputs[i ^ order]);
            if (auto whole = fits ? extended(longer, count - 1) : std::nullopt) return whole;
        }
        return std::nullopt;
    }

    /// Whether what the nodes make is read only where the pattern reads it.
    [[nodiscard]] bool is_closed(const Match& match) const {
        return std::ranges::all_of(pattern.nodes, [&](const NodePattern& maker) {
            std::size_t reads = 0;
            for (const NodePattern& node : pattern.nodes) reads += std::ranges::count(node.inputs, maker.output);
            return maker.output == "y" || readers[match.values.at(maker.output)] == reads;
        });
    }

    /// Leaves the matched steps empty.
    Step joined(const Match& match, const Fused& fused) {
        Block parts{.results = {match.values.at("y")}};
        for (const NodePattern& node : pattern.nodes) {
            const auto maker = makers.extract(match.values.at(node.output));
            parts.steps.push_back(std::exchange(*maker.mapped(), {}));
        }
        OnnxProgram::Numbers inputs;
        for (const std::string_view name : pattern.inputs) inputs.push_back(match.values.at(name));
        const auto shortcut = [inputs, fused](const Values& all) -> Value {
            std::vector<Tensor> given;
            for (const std::size_t input : inputs) {
                const Value& value = all[input];
                if (!value.tensor.defined() || !is_floating(value.tensor.dtype()) ||
                    onnx_operators::range_of(value.type))
                    return {};
                given.push_back(value.tensor);
            }
            return onnx_operators::computed_as(fused(given), all[inputs[0]].type);
        };
        Step step{.node = parts.steps.back().node, .shortcut = shortcut, .outputs = parts.results};
        step.blocks.push_back(std::move(parts));
        return step;
    }

    const OnnxProgram& program;
    const std::vector<std::size_t>& readers;
    const Pattern& pattern;
    std::unordered_map<std::size_t, Step*> makers{};
};

/// Takes the zero point off the constant right factor of an integer product, and stores that as floats.
void prepare_integer_weights(Step& step, Values& constants) {
    const bool is_scaled = step.known->name == "QLinearMatMul";
    const std::size_t factor = is_scaled ? 3 : 1;
    const std::size_t zero = factor + 2;
    if ((!is_scaled && step.known->name != "MatMulInteger") || step.inputs.size() <= factor) return;
    step.inputs.resize(std::max(step.inputs.size(), zero + 1));
    const Value weights = constants[step.inputs[factor]];
    const Tensor zero_point = constants[step.inputs[zero]].tensor;
    if (!weights.tensor.defined() || weights.tensor.dim() != 2 || weights.tensor.empty()) return;
    if (step.inputs[zero] != 0 &&
        !(zero_point.defined() && zero_point.dim() <= 1 && broadcasts_to(zero_point.shape(), weights.tensor.shape())))
        return;
    const Tensor centred =
        zero_point.defined() ? weights.tensor.to(DType::f32) - zero_point : weights.tensor.to(DType::f32);
    step.node.attributes[onnx_operators::column_bound] = amax(sum(abs(centred), 0)).item();
    step.inputs[factor] = constants.size();
    step.inputs[zero] = 0;
    constants.emplace_back(centred, io::OnnxType::i16);
}

void shorten(OnnxProgram& program, Block& block, const std::vector<std::size_t>& readers) {
    static const std::vector<Pattern> patterns = fusable_patterns();
    for (Step& step : block.steps) {
        for (Block& inner : step.blocks) shorten(program, inner, readers);
        if (step.known) prepare_integer_weights(step, program.constants);
    }
    if (program.signature.opset < 7) return;  // Broadcasting had other rules then.
    for (const Pattern& pattern : patterns) Fuser{program, readers, pattern}.fuse(block.steps);
}

}  // namespace

void add_shortcuts(OnnxProgram& program) {
    std::vector<std::size_t> readers(program.constants.size());
    count_readers(program.main, readers);
    shorten(program, program.main, readers);
}

}  // namespace spool::detail
