// What flows between the nodes of a running model.
#pragma once

#include <memory>
#include <spool/detail/definition.hpp>
#include <spool/onnx/graph.hpp>

namespace spool::detail::onnx_operators {

/// The ops that only imported models run, and that the exporter can write again.
extern const Definition round_to_half_op, resize_nearest_op;

/// A list of tensors. Copies share a store, of which each sees its own first part, so appending copies nothing.
class Sequence {
public:
    explicit Sequence(Tensors items = {}) : size_(items.size()), store_(std::make_shared<Tensors>(std::move(items))) {}

    [[nodiscard]] std::span<const Tensor> items() const { return {store_->data(), size_}; }
    [[nodiscard]] Sequence inserted(std::size_t place, Tensor item) const;
    [[nodiscard]] Sequence erased(std::size_t place) const;

private:
    std::size_t size_;
    std::shared_ptr<Tensors> store_;
};

/// A tensor or a sequence, with the element type that the file gives it. A narrow type lives in a wider tensor, whose
/// values are only those that the type has. Quantized integers may live in a floating one, and so carry a gradient.
struct Value {
    Value() = default;
    Value(Tensor x) : tensor(std::move(x)), type(tensor.defined() ? io::onnx_type(tensor.dtype()) : io::OnnxType{}) {}
    Value(Tensor x, io::OnnxType stored) : tensor(std::move(x)), type(stored) {}
    Value(Sequence items, io::OnnxType stored) : type(stored), sequence(std::move(items)) {}

    [[nodiscard]] bool defined() const { return tensor.defined() || sequence; }
    /// The tensor, with integers as integers. Throws for a sequence.
    [[nodiscard]] Tensor plain() &&;

    Tensor tensor;
    io::OnnxType type = io::OnnxType::undefined;
    std::optional<Sequence> sequence;
};
using Values = std::vector<Value>;

/// Throws for a number that is no type, or a type that no tensor holds.
io::OnnxType numbered_type(std::int64_t number);
DType holder_of(io::OnnxType type);

struct IntegerRange {
    std::int64_t least;
    std::int64_t greatest;
};
/// Nothing unless it is an integer type of at most 32 bits.
std::optional<IntegerRange> range_of(io::OnnxType type);

/// As `Cast` does it: floats are rounded, with a derivative of 1, and integers wrap.
Value converted(Tensor x, io::OnnxType type);
/// For what was computed from values of `type`. A tensor that is not the holder of that type keeps its own.
Value computed_as(Tensor x, io::OnnxType type);
/// For values that were only moved, and so need no rounding.
Value moved_as(Tensor x, io::OnnxType type);

}  // namespace spool::detail::onnx_operators
