#include "export/writer.hpp"

#include <numeric>
#include <spool/detail/utf8.hpp>

#include "export/trace.hpp"

namespace spool::detail::onnx_export {
namespace {

/// For a node whose axes are an attribute before opset `since`, and an input from then on.
Expr with_axes(const std::string& op_type, const Expr& x, const Ints& axes, std::int64_t since,
               io::OnnxAttributes attributes = {}) {
    if (x.writer->opset() >= since) return node(op_type, {x, axes}, std::move(attributes));
    attributes["axes"] = axes;
    return node(op_type, {x}, std::move(attributes));
}

}  // namespace

Ints axes_from(std::int64_t first, std::int64_t end) {
    Ints axes(end - first);
    std::iota(axes.begin(), axes.end(), first);
    return axes;
}

Name Writer::new_name(const std::string& stem) {
    while (true) {
        if (Name name = stem + "_" + std::to_string(count_++); !taken_.contains(name)) return name;
    }
}

Names Writer::add(io::OnnxNode node, std::size_t outputs) {
    if (!node.domain.empty() && node.domain != "ai.onnx" && !options_.allow_custom_domains)
        refuse("the node ", in_quotes(node.qualified_type()), " is in a custom domain, which the options forbid");
    node.outputs.clear();
    while (node.outputs.size() < outputs) node.outputs.push_back(new_name(node.op_type));
    while (!node.inputs.empty() && node.inputs.back().empty()) node.inputs.pop_back();
    return graph_.nodes.emplace_back(std::move(node)).outputs;
}

// As a node, a constant cannot be taken for a weight.
Expr Writer::constant(const Tensor& value) {
    const DType dtype = wider(value.dtype());
    return {*this, add({"Constant", {}, {}, {{"value", io::OnnxTensor(value.to(stored(dtype)))}}}, 1)[0], dtype};
}

Exprs node(const std::string& op_type, const Exprs& inputs, io::OnnxAttributes attributes, std::size_t count) {
    static const std::map<std::string_view, DType> own_types{
        {"Equal", DType::boolean}, {"Less", DType::boolean}, {"Greater", DType::boolean}, {"Shape", DType::i64},
        {"Size", DType::i64},      {"ArgMax", DType::i64},   {"ArgMin", DType::i64}};
    const Expr& first = *std::ranges::find_if(inputs.begin() + (op_type == "Where"), inputs.end(), &Expr::writer);
    Names names;
    for (const Expr& input : inputs) {
        const Tensor& x = input.literal;
        names.push_back(x.defined() ? first.writer->constant(x.dim() == 0 ? x.to(first.dtype) : x).name : input.name);
    }
    Exprs outputs;
    for (const Name& name : first.writer->add({op_type, names, {}, std::move(attributes)}, count))
        outputs.emplace_back(*first.writer, name, own_types.contains(op_type) ? own_types.at(op_type) : first.dtype);
    return outputs;
}

Expr Expr::to(DType type) const {
    if (writer->stored(dtype) == writer->stored(type)) return {*writer, name, type};
    // ONNX Runtime would merge a cast to booleans with one before it, and skip the truncation.
    if (type == DType::boolean) return !(to(wider(dtype, DType::i64)) == 0);
    return {*writer, to(io::onnx_type(writer->stored(type))).name, type};
}

Expr Expr::to(io::OnnxType type) const {
    return {*writer, node("Cast", {*this}, {{"to", static_cast<std::int64_t>(type)}}).name, *io::tensor_type(type)};
}

Expr Expr::shape() const { return node("Shape", {*this}); }
Expr Expr::size(std::int64_t axis) const { return node("Gather", {shape(), axis}); }

Expr unsqueeze(const Expr& x, const Ints& axes) { return with_axes("Unsqueeze", x, axes, 13); }
Expr squeeze(const Expr& x, const Ints& axes) { return with_axes("Squeeze", x, axes, 13); }

Expr reduce(const std::string& op_type, const Expr& x, const Ints& axes, bool keep) {
    const io::OnnxAttributes attributes{{"keepdims", std::int64_t{keep}}};
    if (axes.empty()) return node(op_type, {x}, attributes);
    return with_axes(op_type, x, axes, op_type == "ReduceSum" ? 13 : 18, attributes);
}

Expr permute(const Expr& x, const Ints& order) {
    return std::ranges::is_sorted(order) ? x : node("Transpose", {x}, {{"perm", order}});
}

Expr swap_axes(const Expr& x, std::int64_t rank, std::int64_t a, std::int64_t b) {
    Ints order = axes_from(0, rank);
    std::swap(order[a], order[b]);
    return permute(x, order);
}

Expr concat(const Exprs& parts, std::int64_t axis) {
    return parts.size() == 1 ? parts[0] : node("Concat", parts, {{"axis", axis}});
}

Expr along(const Expr& vector, std::int64_t axis, std::int64_t rank) {
    return axis + 1 == rank ? vector : unsqueeze(vector, axes_from(1, rank - axis));
}

}  // namespace spool::detail::onnx_export
