// One traced op, as its form sees it.
#pragma once

#include "export/sizes.hpp"
#include "export/trace.hpp"

namespace spool::detail::onnx_export {

/// The shapes that a value had.
inline PerRun<Shape> shapes_of(const Traces& traces, ValueId id) {
    return each(traces, [id](const Trace& run) { return run.values[id].shape; });
}

class Call final : public io::OnnxCall {
public:
    using AttributeValue = decltype(OpAttribute::value);

    /// `name_of` gives a value's name in the graph.
    Call(const Traces& traces, std::size_t step, Writer& writer, Sizes& sizes, std::function<Name(ValueId)> name_of)
        : write(writer), traces_(traces), step_(step), sizes_(sizes), name_of_(std::move(name_of)) {}

    [[nodiscard]] std::int64_t opset() const override { return write.opset(); }
    Name input(std::size_t index) override { return name_of_(input_id(index)); }
    [[nodiscard]] std::size_t input_count() const override { return step().inputs.size(); }
    [[nodiscard]] std::size_t output_count() const override { return step().outputs.size(); }
    [[nodiscard]] DType dtype(std::size_t index) const override { return write.stored(value(input_id(index)).dtype); }
    [[nodiscard]] const Shape& example_shape(std::size_t index) const override { return value(input_id(index)).shape; }
    [[nodiscard]] const AttributeValue& attribute(std::string_view name) const override;
    Names add(io::OnnxNode node, std::size_t outputs) override { return write.add(std::move(node), outputs); }
    Name constant(const Tensor& tensor) override { return write.constant(tensor).name; }

    [[nodiscard]] bool is(const Definition& definition) const { return step().definition == &definition; }
    /// Throws "export_onnx: op: reason".
    [[noreturn]] void refuse(const std::string& reason) const { onnx_export::refuse(step().name, ": ", reason); }
    void need_opset(std::int64_t least) const;

    // Inputs. ONNX has little arithmetic on booleans and bytes, so an op on those works in `i64`.
    [[nodiscard]] bool has(std::size_t index) const { return index < input_count() && step().inputs[index].value != 0; }
    [[nodiscard]] DType result_type() const { return value(step().outputs[0]).dtype; }
    [[nodiscard]] DType working_type() const { return wider(result_type(), DType::i64); }
    /// An input in its own type.
    Expr given(std::size_t index) { return {write, input(index), dtype(index)}; }
    /// An input in the working type, or nothing for an absent one.
    Expr operator[](std::size_t index) { return has(index) ? given(index).to(working_type()) : Expr(); }
    /// A scalar of the working type.
    Expr number(Scalar value) { return write.constant(scalar(value, working_type())); }

    // Shapes.
    [[nodiscard]] std::int64_t rank(std::size_t index = 0) const { return example_shape(index).rank(); }
    /// Counts from the front of an input.
    [[nodiscard]] std::int64_t wrapped(std::int64_t axis, std::size_t index = 0) const;
    [[nodiscard]] PerRun<Shape> input_shapes(std::size_t index) const { return shapes_of(traces_, input_id(index)); }
    [[nodiscard]] PerRun<Shape> output_shapes() const { return shapes_of(traces_, step().outputs[0]); }
    /// The size of an input's axis, unless it changes with a free one.
    [[nodiscard]] std::optional<std::int64_t> fixed_size(std::size_t index, std::int64_t axis) const;
    /// The same for an op that cannot do without it.
    [[nodiscard]] std::int64_t size(std::size_t index, std::int64_t axis) const;

    // Attributes that are the same in all runs.
    template <class T>
    [[nodiscard]] const T& get(std::string_view name) const {
        return typed<T>(attribute(name), name);
    }
    [[nodiscard]] bool is_set(std::string_view name) const;
    [[nodiscard]] bool flag(std::string_view name) const { return get<bool>(name); }
    [[nodiscard]] std::int64_t integer(std::string_view name) const { return get<std::int64_t>(name); }
    [[nodiscard]] double real(std::string_view name) const;
    [[nodiscard]] Ints ints(std::string_view name) const { return {get<Shape>(name).begin(), get<Shape>(name).end()}; }
    /// Axes of the first input, from its front. A scalar has none.
    [[nodiscard]] std::int64_t axis(std::string_view name = "dim") const { return wrapped(integer(name)); }
    [[nodiscard]] Ints axes(std::string_view name = "dims") const;

    // Attributes that may follow the free axes.
    template <class T = std::int64_t>
    [[nodiscard]] PerRun<T> in_each_run(std::string_view name) const {
        return each(traces_, [&](const Trace& run) { return typed<T>(attribute_in(run, name), name); });
    }
    /// An `i64` vector with these entries.
    Expr list(const PerRun<Shape>& lists) { return sizes_.integers(lists); }
    Expr list(const PerRun<std::int64_t>& entry) { return sizes_.join({entry}); }
    /// An `i64` scalar.
    Expr index(const PerRun<std::int64_t>& values) { return sizes_.integer(values); }
    /// A scalar of the working type.
    Expr number_from(std::string_view name);
    /// `x` in the shape of the op's result.
    Expr reshaped_to_result(const Expr& x);

    Writer& write;

private:
    template <class T>
    [[nodiscard]] const T& typed(const AttributeValue& given, std::string_view name) const {
        if (!std::holds_alternative<T>(given)) refuse(text("its attribute ", name, " is not of the usual type"));
        return std::get<T>(given);
    }
    [[nodiscard]] const TracedStep& step() const { return traces_[0].steps[step_]; }
    [[nodiscard]] const TracedValue& value(ValueId id) const { return traces_[0].values[id]; }
    [[nodiscard]] ValueId input_id(std::size_t index) const;
    [[nodiscard]] const AttributeValue& attribute_in(const Trace& run, std::string_view name) const;

    const Traces& traces_;
    std::size_t step_;
    Sizes& sizes_;
    std::function<Name(ValueId)> name_of_;
};

}  // namespace spool::detail::onnx_export
