// How a primitive that ran on one sample runs on many. Its rule changes the call's inputs and attributes, and runs it.
//
// A rule gives each output and note with its elements in the right order, sample after sample, in whatever shape. It
// may decline by giving none, before it changes anything. The op's twin is then batched, or the op runs in a loop.
#pragma once

#include <spool/detail/definition.hpp>

namespace spool::detail {

/// A mapped input that holds the vectors of the standard basis from number `first` on. A product with it only selects.
struct Basis {
    Tensor vectors;
    std::int64_t first = 0;
};

/// A call whose mapped inputs have the samples along a new first dimension. There is at least one sample.
class BatchedCall : public Call {
public:
    /// An input or an output as one sample had it.
    struct Sample {
        const Shape* shape;
        bool mapped;
    };

    BatchedCall(OpEvent& call, std::int64_t count, std::span<const Sample> inputs, std::span<const Sample> outputs,
                const Basis& known)
        : Call(call), size(count), basis(known), call_(call), inputs_(inputs), outputs_(outputs) {}

    [[nodiscard]] bool is_mapped(int input) const { return inputs_[input].mapped; }
    [[nodiscard]] bool maps_only(int input) const;
    [[nodiscard]] const Shape& shape_of(int input) const { return *inputs_[input].shape; }
    [[nodiscard]] const Shape& output_shape(int output = 0) const { return *outputs_[output].shape; }
    [[nodiscard]] std::int64_t highest_rank() const;
    /// `shape` behind the samples, padded in between to `rank` dimensions of its own.
    [[nodiscard]] Shape batched(Shape shape, std::int64_t rank = 0) const;

    /// Gives an unmapped input the samples too, as a view.
    Tensor& spread(int input);
    void spread_all();
    /// Pads each sample of a mapped input to `rank` dimensions, so that it broadcasts as it did.
    Tensor& align(int input, std::int64_t rank);
    /// An attribute to change. Integers and enums are `std::int64_t`.
    decltype(OpAttribute::value)& attribute(std::string_view name);
    template <class T>
    T& attribute(std::string_view name) {
        return std::get<T>(attribute(name));
    }
    template <class T>
    void set_state(const T& state) {
        describe(call_, with_state(state));
    }
    /// Moves each attribute whose name starts with "dim" past the samples.
    void shift_dims();
    /// Calls the op on the inputs and attributes as they now are.
    Tensors run() { return call_.details.definition->run(call_); }

    const std::int64_t size;
    const Basis& basis;

private:
    OpEvent& call_;
    std::span<const Sample> inputs_;
    std::span<const Sample> outputs_;
};

/// The rule of each elementwise op.
Tensors broadcasting(BatchedCall& b);
/// For an op that only gives its input another shape.
Tensors reshaping(BatchedCall& b);

/// `x`, as a view, once for each sample.
Tensor repeated(const Tensor& x, std::int64_t size);
/// `reshape`, but no op at all if `x` has that shape.
Tensor shaped(Tensor x, const Shape& shape);

}  // namespace spool::detail
