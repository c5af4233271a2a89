#include "export/call.hpp"

#include <cmath>

namespace spool::detail::onnx_export {

PerRun<Shape> shapes_of(const Traces& traces, ValueId id) {
    PerRun<Shape> shapes;
    for (const Trace& run : traces) shapes.push_back(run.values[id].shape);
    return shapes;
}

Call::Call(const Traces& traces, std::size_t step, Writer& writer, Sizes& sizes, std::function<Name(ValueId)> name_of)
    : write(writer), traces_(traces), step_(step), sizes_(sizes), name_of_(std::move(name_of)) {}

void Call::refuse(const std::string& reason) const { onnx_export::refuse(op(), ": ", reason); }

void Call::need_opset(std::int64_t least) const {
    if (opset() < least) refuse(text("it needs opset ", least, " or later, not ", opset()));
}

ValueId Call::input_id(std::size_t index) const {
    if (index >= input_count()) refuse(text("it has no input ", index));
    return step().inputs[index].value;
}

Name Call::operator[](std::size_t index) {
    uses_working_type_ = true;
    return has(index) ? input_as(index, working_type()) : "";
}

Name Call::input_as(std::size_t index, DType wanted) { return write.cast(input(index), dtype(index), wanted); }

Names Call::finish(Names results) {
    if (results.size() != output_count())
        refuse(text("its form gives ", results.size(), " outputs, not ", output_count()));
    if (uses_working_type_) results[0] = write.cast(results[0], working_type(), result_type());
    return results;
}

std::int64_t Call::wrapped(std::int64_t axis, std::size_t index) const {
    if (rank(index) == 0) refuse("ONNX has no axis in a scalar");
    return axis < 0 ? axis + rank(index) : axis;
}

PerRun<Shape> Call::output_shapes(std::size_t index) const { return shapes_of(traces_, step().outputs[index]); }

std::optional<std::int64_t> Call::fixed_size(std::size_t index, std::int64_t axis) const {
    const PerRun<std::int64_t> sizes = by_entry(input_shapes(index)).value()[wrapped(axis, index)];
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

Name Call::found(const std::optional<Name>& formula) const {
    if (!formula)
        refuse(
            "an argument changes with a free axis by no rule that is known, as with a cap or a floor; fix that axis "
            "with free_axes");
    return *formula;
}

Name Call::list(const PerRun<Shape>& lists) { return found(sizes_.integers(lists)); }

Name Call::list(const PerRun<std::int64_t>& entries) {
    PerRun<Shape> lists;
    for (const std::int64_t entry : entries) lists.push_back({entry});
    return list(lists);
}

Name Call::number_from(std::string_view name) {
    if (std::holds_alternative<double>(attribute_in(traces_[0], name)))
        return found(sizes_.real(in_each_run<double>(name), working_type()));
    return write.cast(found(sizes_.integer(in_each_run<std::int64_t>(name))), DType::i64, working_type());
}

Name Call::reshaped_to_result(const Name& x) {
    io::OnnxAttributes attributes;
    if (output_shapes()[0].numel() == 0) {
        need_opset(14);  // Before that, a size of 0 means "as it was".
        attributes["allowzero"] = 1;
    }
    return write("Reshape", {x, found(sizes_.new_shape(output_shapes()))}, attributes);
}

}  // namespace spool::detail::onnx_export
