#include "export/writer.hpp"

#include <numeric>
#include <spool/detail/utf8.hpp>

#include "export/trace.hpp"

namespace spool::detail::onnx_export {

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

Name Writer::operator()(std::string op_type, Names inputs, io::OnnxAttributes attributes) {
    return add({std::move(op_type), std::move(inputs), {}, std::move(attributes)}, 1)[0];
}

// As a node, a constant cannot be taken for a weight.
Name Writer::constant(const Tensor& value) {
    return (*this)("Constant", {}, {{"value", io::OnnxTensor(value.to(stored(wider(value.dtype()))))}});
}

Name Writer::cast(const Name& x, DType from, DType to) {
    if (stored(from) == stored(to)) return x;
    if (to == DType::boolean) {  // ONNX Runtime would merge this cast with one before it, and skip the truncation.
        const DType wide = wider(from, DType::i64);
        return (*this)("Not", {(*this)("Equal", {cast(x, from, wide), number(0, wide)})});
    }
    return cast(x, io::onnx_type(stored(to)));
}

Name Writer::with_axes(const std::string& op_type, const Name& x, const Ints& axes, io::OnnxAttributes attributes) {
    if (opset() >= 13) return (*this)(op_type, {x, ints(axes)}, std::move(attributes));
    attributes["axes"] = axes;
    return (*this)(op_type, {x}, std::move(attributes));
}

Name Writer::reduce(const std::string& op_type, const Name& x, const Ints& axes, bool keep) {
    io::OnnxAttributes attributes{{"keepdims", std::int64_t{keep}}};
    if (!axes.empty() && (op_type == "ReduceSum" || opset() >= 18)) return with_axes(op_type, x, axes, attributes);
    if (!axes.empty()) attributes["axes"] = axes;
    return (*this)(op_type, {x}, attributes);
}

Name Writer::permute(const Name& x, const Ints& order) {
    return std::ranges::is_sorted(order) ? x : (*this)("Transpose", {x}, {{"perm", order}});
}

Name Writer::swap_axes(const Name& x, std::int64_t rank, std::int64_t a, std::int64_t b) {
    Ints order = axes_from(0, rank);
    std::swap(order[a], order[b]);
    return permute(x, order);
}

Name Writer::concat(Names parts, std::int64_t axis) {
    return parts.size() == 1 ? parts[0] : (*this)("Concat", std::move(parts), {{"axis", axis}});
}

Name Writer::along(const Name& vector, std::int64_t axis, std::int64_t rank) {
    return axis + 1 == rank ? vector : unsqueeze(vector, axes_from(1, rank - axis));
}

Name Writer::size_of(const Name& x, std::int64_t axis) {
    return (*this)("Gather", {(*this)("Shape", {x}), number(axis, DType::i64)});
}

Name Writer::range(const Name& count) {
    return (*this)("Range", {number(0, DType::i64), count, number(1, DType::i64)});
}

}  // namespace spool::detail::onnx_export
