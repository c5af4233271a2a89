// One call of a function and its backward pass, as a program, with all that must hold for that to serve another call.
//
// `compile` is a short series of passes over it. Read this file first, and then these, in transforms/src/compile/:
//
//     simplify.cpp   shares repeated steps, and lets the backward pass recompute cheap values
//     fusion.cpp     folds views into their readers, and gathers steps into loops
//     forms.cpp      says which elements a step reads, and numbers.cpp what it computes from them
//     loop.cpp       turns a loop into machine code, and runs it
//     plan.cpp       plans the memory, and replays
//     compile.cpp    chooses among the recordings, and puts a replay on the tape
#pragma once

#include <spool/compile.hpp>

#include "common.hpp"

namespace spool::detail {

using Steps = PoolVector<TracedStep>;

/// What a recording relies on of one input.
struct InputKind {
    explicit InputKind(const Tensor& x);
    bool operator==(const InputKind&) const = default;

    std::optional<std::pair<Shape, DType>> value;
    Strides strides;  ///< None if it is contiguous.
    bool requires_grad, is_leaf;
};

class Recording {
public:
    /// Calls the function as a plain call would. `results` get what it gave, with their histories.
    Recording(const CompiledCalls::Body& body, const Tensors& arguments, Tensors& results);

    /// The arguments, and then the present values of the slots.
    [[nodiscard]] Tensors inputs_of(Tensors arguments) const;
    /// Whether the call is one of the kind that was recorded.
    [[nodiscard]] bool fits(const Tensors& inputs) const;
    /// Starts to watch the captured tensors. The results must be gone by then.
    void watch_captures();
    /// Whether a captured tensor or parameter has been written to, assigned to or dropped.
    [[nodiscard]] bool is_stale() const;
    /// Whether that may have happened since the last time that this was asked, to one that has other owners too.
    [[nodiscard]] bool was_disturbed() const;
    /// Whether both are the same program. The inputs serve to try the steps that have a state besides attributes.
    [[nodiscard]] bool equals(const Recording& other, const Tensors& inputs) const;
    /// Runs the forward steps as ops, which record as they did, and gives the results. The gradients for some seeds may
    /// follow.
    [[nodiscard]] Tensors interpret(const Tensors& inputs, bool with_gradients = false) const;

    /// Whether something still holds a tensor of the call, as a captured variable does that the function assigns to.
    [[nodiscard]] bool has_leaked() const { return token_.use_count() > 1; }

    bool met_error = false;
    /// If not empty, why the function must run plainly, and what to change.
    std::string obstacle;
    /// The generator and the buffers as the call found them.
    SideState before;
    PoolVector<TracedValue> values;
    /// From the inputs to the results and the buffers' new values, and from the results' gradients to the inputs'.
    struct Phase {
        std::vector<ValueId> inputs, results;
        Steps steps;
    } forward, backward;
    /// For each input of the backward phase the result that it is the gradient of, and for each result the input.
    std::vector<std::size_t> seeded, differentiated;
    std::vector<std::shared_ptr<Slot>> written;
    std::vector<InputKind> kinds;
    std::vector<std::size_t> twins;  ///< For each input, the first one with its place on the tape.

private:
    class Recorder;
    struct Capture;
    struct SlotUse {
        std::shared_ptr<Slot> slot;
        long claims = 0;
        bool reassigned = false;
    };

    void take_over(Program& program, const std::vector<bool>& used, const Recorder& recorder);

    bool records_ = grad_enabled(), is_nested_, takes_gradients_ = false;
    std::shared_ptr<void> token_ = std::make_shared<bool>();  // Each traced array has a copy.
    std::vector<SlotUse> slots_;
    std::vector<std::function<bool()>> reliances_;
    std::vector<std::shared_ptr<Capture>> captures_;
};

/// Runs a step's op on the inputs that `call` holds.
Tensors run_step(const TracedStep& step, OpEvent& call);
/// Whether two steps do the same to their inputs, as far as a program shows.
bool do_the_same(const TracedStep& a, const TracedStep& b);
bool have_same_bits(const Tensor& a, const Tensor& b);

}  // namespace spool::detail
