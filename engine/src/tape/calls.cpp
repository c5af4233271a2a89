// The arguments of an op that a transform calls again, on one sample or on a batch.
#include "common.hpp"

namespace spool::detail {

Scalar AttributeValue::number() const {
    if (const auto* const real = std::get_if<double>(&value_)) return *real;
    if (const auto* const flag = std::get_if<bool>(&value_)) return *flag;
    return std::get<std::int64_t>(value_);
}

AttributeValue Call::operator[](std::string_view name) const {
    const auto found = std::ranges::find(op_.attributes, name, &OpAttribute::name);
    if (found == op_.attributes.end()) fail(op_.name, ": has no attribute ", name);
    return AttributeValue(*found);
}

Tensors as_outputs(Tensor output) {
    Tensors outputs;
    outputs.push_back(std::move(output));
    return outputs;
}

bool BatchedCall::maps_only(int input) const {
    return is_mapped(input) && std::ranges::count(inputs_, true, &Sample::mapped) == 1;
}

std::int64_t BatchedCall::highest_rank() const {
    std::int64_t rank = 0;
    for (const Sample& input : inputs_) rank = std::max(rank, input.shape->rank());
    return rank;
}

Shape BatchedCall::batched(Shape shape, std::int64_t rank) const {
    while (shape.rank() < rank) shape.insert(0, 1);
    shape.insert(0, size);
    return shape;
}

Tensor& BatchedCall::spread(int input) {
    Tensor& x = call_.inputs[input];
    return is_mapped(input) || !x.defined() ? x : x = repeated(x, size);
}

void BatchedCall::spread_all() {
    for (int input = 0; input < std::ssize(inputs_); ++input) spread(input);
}

Tensor& BatchedCall::align(int input, std::int64_t rank) {
    Tensor& x = call_.inputs[input];
    return is_mapped(input) && x.dim() <= rank ? x = reshape(std::move(x), batched(shape_of(input), rank)) : x;
}

decltype(OpAttribute::value)& BatchedCall::attribute(std::string_view name) {
    return std::ranges::find(call_.attributes, name, &OpAttribute::name)->value;
}

void BatchedCall::shift_dims() {
    const auto shift = [](std::int64_t& dim) { dim += dim >= 0 ? 1 : 0; };
    for (auto& [name, value] : call_.attributes) {
        if (!name.starts_with("dim")) continue;
        if (auto* const dim = std::get_if<std::int64_t>(&value)) shift(*dim);
        if (auto* const dims = std::get_if<Shape>(&value)) std::ranges::for_each(*dims, shift);
    }
}

Tensors broadcasting(BatchedCall& b) {
    const std::int64_t rank = b.highest_rank();
    for (int input = 0; input < std::ssize(b.inputs()); ++input) b.align(input, rank);
    return b.run();
}

Tensors reshaping(BatchedCall& b) { return as_outputs(std::move(b[0])); }

Tensor repeated(const Tensor& x, std::int64_t size) {
    Shape shape = x.shape();
    shape.insert(0, size);
    return broadcast_to(x, shape);
}

Tensor shaped(Tensor x, const Shape& shape) { return x.shape() == shape ? std::move(x) : reshape(std::move(x), shape); }

}  // namespace spool::detail
