// A recording as it is replayed: kernels and fused loops, over a few numbered places that hold tensors.
#pragma once

#include "compile/loop.hpp"

namespace spool::detail {

/// What an action reads.
struct Reading {
    ValueId place = 0;               ///< 0 holds nothing.
    Tensor constant{};               ///< In place of that.
    std::optional<Layout> layout{};  ///< Within the place's elements, if it is not the tensor that lies there.
    DType dtype = DType::f32;        ///< A loop stores booleans as numbers.
};

/// A kernel or a loop. The last action of a phase is neither, and reads the results.
struct Action {
    std::vector<Reading> inputs{};
    std::vector<ValueId> outputs{}, frees{};
    TracedStep step{};
    std::optional<Loop> loop{};
    std::string description{};
};

class Plan {
public:
    /// After the forward phase, it holds what the backward phase reads.
    using Memory = PoolVector<Tensor>;

    explicit Plan(const Recording& recording);

    Tensors forward(Memory& memory, const Tensors& inputs) const { return memory.resize(places_), run(phases_[0], memory, inputs); }
    Tensors backward(Memory& memory, Tensors seeds) const { return run(phases_[1], memory, std::move(seeds)); }
    [[nodiscard]] std::string listing() const;

    struct Phase {
        std::vector<ValueId> inputs;
        std::vector<Action> actions;
    };

private:
    void plan_memory(std::size_t values);
    static Tensors run(const Phase& phase, Memory& memory, Tensors inputs);

    std::array<Phase, 2> phases_;
    ValueId places_ = 1;
};

/// Gives the actions of both phases, whose places are still the numbers of values. It adds values of its own.
std::array<Plan::Phase, 2> fuse(PoolVector<TracedValue>& values, const Recording::Phase& forward, const Recording::Phase& backward);

}  // namespace spool::detail
