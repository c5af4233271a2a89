// What a function did, as a list of steps between numbered values. This is the program of `sum(exp(x) * w.detach())`:
//
//     value                          step
//     1  f32 [3]   input
//     2  f32 [3]   from step 0       0  exp(1)                     -> 2
//     3  f32 [3]   constant, kept
//     4  f32 [3]   from step 1       1  mul(2, 3 without history)  -> 4
//     5  f32 []    from step 2       2  sum(4; dims = [])          -> 5, the result
//
// A step is one call of a primitive, and points at its definition. Compositions leave only the steps inside them, and a
// backward pass leaves steps like any other code. No tensor is kept but the constants.
//
// `vmap`, Jacobians, `compile` and ONNX export are passes over a program. Read this file first, then `tracer.cpp` in
// transforms/src/program/ for how one is made, and `batching.cpp` there for a pass.
#pragma once

#include <functional>
#include <spool/detail/definition.hpp>

namespace spool::detail {

/// 0 stands for an absent tensor. The inputs follow, in their order, and then the slots.
using ValueId = std::uint32_t;

/// The most changeable thing that a value depends on. Random numbers count as an input.
enum class Follows : std::uint8_t { nothing, slot, input };

struct TracedValue {
    Shape shape{};
    DType dtype = DType::f32;
    Follows follows = Follows::nothing;
    std::optional<std::size_t> step{};  ///< The one that made it.
    Tensor constant{};                  ///< Its elements and its history, if it is a constant.
};

struct Use {
    ValueId value = 0;
    bool keeps_history = false;

    friend bool operator==(const Use&, const Use&) = default;
};

struct TracedStep {
    std::string_view name{};
    std::string_view within{};  ///< The op that the program called: this one, or the outermost composition around it.
    const Definition* definition = nullptr;  ///< Null for an op that `record` alone made.
    std::vector<OpAttribute> attributes{};
    std::shared_ptr<const void> state{}, formula{};
    boost::container::small_vector<Use, 3> inputs{};
    boost::container::small_vector<ValueId, 4> outputs{};  ///< The notes come last.
    std::uint64_t block = 0;                               ///< If it ran inside `recompute`, a number for that call.
    bool records = false;                                  ///< The thread's mode.
    bool repeatable = false;                               ///< Whether its definition can run it again.
};

/// The function took elements of a value that follows its inputs, and may have branched on them.
struct Read {
    ValueId value;
    std::size_t next_step;
    std::int64_t picked;  ///< How many it took one by one, or 0 if it took all at once.
};

struct Program {
    PoolVector<TracedValue> values{1};
    PoolVector<TracedStep> steps;
    PoolVector<Use> results;
    PoolVector<Read> reads;
    /// An op that `record` alone made, after a read. Such an op reads its inputs to compute its value.
    std::string_view reading_op;
    /// If not empty, what the function did that no step shows, so that the steps are of no use.
    std::string obstacle;
};

/// How an op enters a program.
enum class Look : std::uint8_t {
    usual,  ///< A primitive as one step, and anything else as the steps inside it.
    whole,  ///< As one step, whatever it is, and without its notes.
    away,   ///< Its output is taken for its input.
};

struct TraceOptions {
    /// Whether a draw is a step, or gives a constant.
    bool follows_draws = true;
    /// Whether an op on constants is a step too. If not, its output is simply a further constant.
    bool follows_constants = false;
    /// The inputs only have the right shapes, so ops reject none of their values.
    bool stand_ins = false;
    Look (*look)(const OpEvent& op) = nullptr;
    /// Values of parameters and buffers, which are numbered after the inputs.
    std::span<const Tensor> slots{};
};

struct Traced {
    Program program;
    Tensors results;
};

/// Calls `function(inputs)`, and lists what it does with those inputs that are `followed`. Traces nest.
Traced trace(const std::function<Tensors(const Tensors&)>& function, Tensors inputs, const std::vector<bool>& followed,
             const TraceOptions& options = {});

bool is_tracing();
/// The `block` of the steps that this thread traces now.
inline constinit thread_local std::uint64_t traced_block = 0;

// These are for the function of the thread's outermost trace, while it runs.
/// Makes `x` a further input, under a new mark.
ValueId follow(Tensor& x);
bool is_followed(const Tensor& x);
const Program& program_so_far();

/// Whether a step is a check, a draw to keep, or the source of a `needed` value. If so, its inputs become needed.
bool pass_needs(const TracedStep& step, std::vector<bool>& needed, bool keeps_draws = false);

/// Clears `repeatable` in the steps that nothing needs, and says for each value whether something does. A step that is
/// needed and cannot run again is an obstacle.
std::vector<bool> mark_dead_steps(Program& program, bool keeps_draws);

}  // namespace spool::detail
