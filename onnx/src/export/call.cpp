#include "export/call.hpp"

#include <cmath>

namespace spool::detail::onnx_export {

void Call::need_opset(std::int64_t least) const {
    if (opset() < least) refuse(text("it needs opset ", least, " or later, not ", opset()));
}

ValueId Call::input_id(std::size_t index) const {
    if (index >= input_count()) refuse(text("it has no input ", index));
    return step().inputs[index].value;
}

std::int64_t Call::wrapped(std::int64_t axis, std::size_t index) const {
    if (rank(index) == 0) refuse("ONNX has no axis in a scalar");
    return axis < 0 ? axis + rank(index) : axis;
}

std::optional<std::int64_t> Call::fixed_size(std::size_t index, std::int64_t axis) const {
    const PerRun<std::int64_t> sizes = by_entry(input_shapes(index))[wrapped(axis, index)];
    return is_fixed(sizes) ? std::optional(sizes[0]) : std::nullopt;
}

std::int64_t Call::size(std::size_t index, std::int64_t axis) const {
    if (const auto fixed = fixed_size(index, axis)) return *fixed;
    refuse(text("axis ", wrapped(axis, index), " of ", example_shape(index), " cannot follow a free axis"));
}

const Call::AttributeValue& Call::attribute_in(const Trace& run, std::string_view name) const {
    const auto& attributes = run.steps[step_].attributes;
    const auto entry = std::ranges::find(attributes, name, &OpAttribute::name);
    if (entry == attributes.end()) refuse(text("it has no attribute ", name));
    return entry->value;
}

const Call::AttributeValue& Call::attribute(std::string_view name) const {
    const AttributeValue& first = attribute_in(traces_[0], name);
    const bool is_nan = std::holds_alternative<double>(first) && std::isnan(std::get<double>(first));
    for (const Trace& run : traces_) {
        if (!is_nan && attribute_in(run, name) != first) refuse(text("its ", name, " cannot follow a free axis"));
    }
    return first;
}

bool Call::is_set(std::string_view name) const {
    return !std::holds_alternative<std::monostate>(attribute_in(traces_[0], name));
}

double Call::real(std::string_view name) const {
    return std::holds_alternative<double>(attribute(name)) ? get<double>(name) : static_cast<double>(integer(name));
}

Ints Call::axes(std::string_view name) const {
    Ints list = rank() == 0 ? Ints() : ints(name);
    for (std::int64_t& axis : list) axis = wrapped(axis);
    return list;
}

Expr Call::number_from(std::string_view name) {
    if (std::holds_alternative<double>(attribute_in(traces_[0], name)))
        return sizes_.real(in_each_run<double>(name), working_type());
    return index(in_each_run(name)).to(working_type());
}

Expr Call::reshaped_to_result(const Expr& x) {
    io::OnnxAttributes attributes;
    if (output_shapes()[0].numel() == 0) {
        need_opset(14);  // Before that, a size of 0 means "as it was".
        attributes["allowzero"] = 1;
    }
    return node("Reshape", {x, sizes_.new_shape(output_shapes())}, attributes);
}

}  // namespace spool::detail::onnx_export
