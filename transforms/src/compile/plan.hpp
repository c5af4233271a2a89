// A recording as it is replayed: kernels and fused loops, over a few numbered places that hold tensors.
// Small values that no op reads need no tensor, and lie in one arena.
#pragma once

#include <numeric>

#include "compile/loop.hpp"

namespace spool::detail {

/// Beyond 64, several gradients or seeds share one.
constexpr std::uint64_t bit_for(std::size_t number) { return std::uint64_t{1} << number % 64; }

/// What an action reads.
struct Reading {
    ValueId place = 0;               ///< 0 for none.
    Tensor constant{};               ///< In place of that.
    std::optional<Layout> layout{};  ///< Within the place's elements, if it is not the tensor that lies there.
    DType dtype = DType::f32;        ///< A loop stores booleans as numbers.
};

/// One of the arrays of an action that works on raw memory.
struct Binding {
    void* constant = nullptr;
    ValueId place = 0;        ///< Without either, it lies in the arena.
    std::int64_t offset = 0;  ///< There, in bytes.
};

/// An op, or work on raw memory: a loop or a small product. The last action of a phase only reads the results.
struct Action {
    /// It takes the inputs' arrays and then the outputs'.
    std::function<void(void* const*)> on_arrays{};
    std::vector<Binding> arrays{};
    std::vector<ValueId> outputs{}, frees{};
    std::vector<Reading> inputs{};
    std::vector<ValueId> spendable{};          ///< The inputs that its first output may be written over.
    ValueId spent = 0;                         ///< The place of the one that is read here last, if it is a tensor.
    std::uint64_t serves = ~std::uint64_t{0};  ///< A bit for each gradient that needs it.
    TracedStep step{};
    std::string description{};
};

class Plan {
public:
    /// The arena, and then the places. After the forward phase, it holds what the backward phase reads.
    using Memory = PoolVector<Tensor>;

    explicit Plan(const Recording& recording);

    Tensors forward(Memory& memory, Tensors inputs) const;
    /// A gradient whose bit is not `wanted` may be undefined.
    Tensors backward(Memory& memory, Tensors seeds, std::uint64_t wanted) const;
    [[nodiscard]] std::string listing() const;

    struct Phase {
        std::vector<ValueId> inputs;
        std::vector<Action> actions;
    };

private:
    void find_what_serves();
    void plan_memory();
    Tensors run(const Phase& phase, Memory& memory, Tensors inputs, std::uint64_t wanted) const;

    std::array<Phase, 2> phases_;
    PoolVector<TracedValue> values_;
    ValueId places_ = 1;
    std::int64_t arena_bytes_ = 0;
};

/// How many elements of storage a strided input spans. A plan takes it as a vector of those.
inline std::int64_t span_of(const Shape& shape, const Strides& strides) {
    return 1 + std::transform_reduce(shape.begin(), shape.end(), strides.begin(), std::int64_t{0}, std::plus(),
                                     [](auto size, auto stride) { return (size - 1) * stride; });
}

// The passes that make a plan, in their order.

/// Drops each step that repeats an earlier one of its phase.
void share_repeated_steps(const PoolVector<TracedValue>& values, Recording::Phase& forward, Recording::Phase& backward);

/// Lets the backward phase compute again what takes a few instructions from values that are at hand anyway, and the
/// large values within a block of `recompute`.
void recompute_cheap_values(PoolVector<TracedValue>& values, const Recording::Phase& forward,
                            Recording::Phase& backward);

/// Gives the actions of both phases, whose places are still the numbers of values. It adds values of its own.
std::array<Plan::Phase, 2> fuse(PoolVector<TracedValue>& values, const Recording::Phase& forward,
                                const Recording::Phase& backward, const std::vector<InputKind>& kinds);

}  // namespace spool::detail
