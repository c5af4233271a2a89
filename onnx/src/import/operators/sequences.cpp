// Lists of tensors.
#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

/// The place that an input names, from the front. By default the last one, which for an insertion is past the end.
std::size_t place_in_sequence(const Call& call, std::size_t input, bool inserts = false) {
    const std::int64_t size = std::ssize(call.sequence(0).items());
    const std::int64_t last = inserts ? size : size - 1;
    const std::int64_t place = call.has(input) ? call.integer_in(input) : last;
    if (place < -size || place > last) fail<ShapeError>("there is no position ", place, " in a sequence of ", size);
    return static_cast<std::size_t>(place < 0 ? place + size : place);
}

Values sequence_entry(const Call& call) {
    static_cast<void>(call[1]);  // Here the position is required.
    return {Value(call.sequence(0).items()[place_in_sequence(call, 1)], call.type(0))};
}

Values with_entry(const Call& call) {
    return {Value(call.sequence(0).inserted(place_in_sequence(call, 2, true), call[1]), call.type(1))};
}

Values without_entry(const Call& call) {
    return {Value(call.sequence(0).erased(place_in_sequence(call, 1)), call.type(0))};
}

Values split_to_sequence(const Call& call) {
    const Tensor& x = call[0];
    const std::int64_t axis = call.axis(0);
    Tensors parts;
    if (call.has(1) && call[1].dim() > 0) {
        parts = split(x, call.integers_in(1), axis);
    } else if (x.size(axis) > 0) {
        call.subgraphs.count_trips(x.empty() ? x.size(axis) : 0);  // An empty tensor's axis may be of any length.
        parts = call.has(1)                   ? split(x, call.integer_in(1), axis)
                : call.flag("keepdims", true) ? split(x, 1, axis)
                                              : unbind(x, axis);
    }
    return {Value(Sequence(std::move(parts)), call.type(0))};
}

Values join_sequence(const Call& call) {
    const auto items = call.sequence(0).items();
    const Tensors parts(items.begin(), items.end());
    const std::int64_t axis = call.integer("axis");
    return {Value(call.flag("new_axis") ? stack(parts, axis) : cat(parts, axis), call.type(0))};
}

}  // namespace

Family sequence_family() {
    return {
        {"SequenceEmpty",
         {},
         [](const Call& c) { return Values{Value(Sequence(), c.type("dtype", io::OnnxType::f32))}; }},
        {"SequenceConstruct",
         {many_with_grad},
         [](const Call& c) { return Values{Value(Sequence(c.variadic()), c.type(0))}; }},
        {"SequenceLength",
         {with_grad},
         [](const Call& c) { return Values{scalar(std::ssize(c.sequence(0).items()))}; }},
        {"SequenceAt", {with_grad, no_grad}, sequence_entry},
        {"SequenceInsert", {with_grad, with_grad, no_grad}, with_entry},
        {"SequenceErase", {with_grad, no_grad}, without_entry},
        {"SplitToSequence", {with_grad, no_grad}, split_to_sequence},
        {"ConcatFromSequence", {with_grad}, join_sequence},
    };
}

}  // namespace spool::detail::onnx_operators
