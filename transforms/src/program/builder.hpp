// One program in the making. The thread's tracer shows each op to all of its builders.
//
// A builder knows a value by its mark, and a constant, which it keeps alive, by its array. While a step is open,
// whatever runs is its kernel, and each array made meanwhile is hidden unless the op gives it as an output or a note.
// A hidden value that is used later, or a value that is touched outside a step, is noticed and never taken for a
// constant. So a program is either complete, or says that it is not.
#pragma once

#include <unordered_map>
#include <unordered_set>

#include "common.hpp"

namespace spool::detail {

class ProgramBuilder {
public:
    ProgramBuilder(const Marks& marks, const TraceOptions& options);

    /// `x` has a new mark.
    ValueId add_input(const Tensor& x) { return add_marked(x, Follows::input); }
    [[nodiscard]] const Program& program() const { return program_; }
    void add_slot(const Tensor& x);
    Program finish(const Tensors& results);

    void open(OpEvent& op);
    void look_inside(const OpEvent& op);
    /// Whether the op's outputs, which it may be about to record, or its notes, become values here.
    [[nodiscard]] bool wants_outputs(const OpEvent& op, std::span<const Tensor> outputs, bool records);
    [[nodiscard]] bool wants_notes(const OpEvent& op) const { return is_step(op) && look_ == Look::usual; }
    [[nodiscard]] bool knows(const Tensor& x) const { return entry_of(x) != 0; }
    [[nodiscard]] bool has_value(const Tensor& x) const { return entry_of(x) > 0; }
    /// Each of these has a new mark.
    void add_output(const Tensor& x);
    void add_note(const Tensor& x);
    void close(const OpEvent& op);
    void fail(const OpEvent& op);

    /// Whether an array that is made now belongs to a kernel.
    [[nodiscard]] bool hides() const { return step_depth_.has_value(); }
    void hide(Mark mark);
    /// Lets `to` stand for what `from` does.
    void pass_on(Mark from, Mark to);
    void access(const Array& array, Access access);
    void obstruct(std::string_view cause);

private:
    struct OpenOp {
        std::string_view within;
        /// Whether it is one of Spool's own ops, or a derivative. A read there is no branch of the function's.
        bool is_inner = false;
        bool built_in = false;
        bool has_followed_input = false;
        /// Whether no history leads from it to before the trace, but only to variables that were made since.
        bool is_local = true;
    };

    /// For each value, the place on the tape that it was made with, and the last step that may touch it.
    struct Origin {
        std::uint64_t node = 0;
        std::uint32_t output = 0;
        std::size_t allowed_in = 0;
    };

    [[nodiscard]] bool is_step(const OpEvent& op) const { return step_depth_ == op.depth; }
    /// A value's id if positive, and 0 for an unknown array. One that is hidden in step `i` has `-1 - i`.
    [[nodiscard]] std::int32_t entry_of(Mark mark) const;
    [[nodiscard]] std::int32_t entry_of(const Tensor& x) const;
    void set_entry(Mark mark, std::int32_t entry);
    [[nodiscard]] bool follows_inputs(std::int32_t entry) const;
    [[nodiscard]] bool is_local(const Tensor& x) const;

    ValueId add_value(const Tensor& x, Follows follows, std::optional<std::size_t> step = {});
    ValueId add_marked(const Tensor& x, Follows follows, std::optional<std::size_t> step = {});
    /// A value that no step can make again.
    ValueId add_opaque(const Tensor& x, std::string_view maker);
    void place_on_tape(ValueId id, const Tensor& x);
    Use use_of(const Tensor& x);
    void open_step(const OpEvent& op);
    void check_allowed(std::int32_t entry);

    const Marks& marks_;
    const TraceOptions& options_;
    const std::uint32_t first_mark_ = marks_.count();
    const std::uint64_t first_node_ = mark_tape();
    Program program_;
    PoolVector<std::int32_t> entries_;  // By mark.
    PoolVector<Origin> origins_{1};     // By value.
    std::unordered_map<const Array*, ValueId, std::hash<const Array*>, std::equal_to<>,
                       PoolAllocator<std::pair<const Array* const, ValueId>>>
        kept_;
    std::unordered_set<std::uint64_t, std::hash<std::uint64_t>, std::equal_to<>, PoolAllocator<std::uint64_t>>
        local_nodes_;
    PoolVector<OpenOp> open_;  // By depth.

    std::optional<int> step_depth_;  // That of the open step, which is the last of the program.
    Look look_ = Look::usual;
    Follows follows_ = Follows::nothing;
    PoolVector<ValueId> notes_;
    Generator generator_ = default_generator();  // As the last draw left it.
    bool has_drawn_ = false;
};

}  // namespace spool::detail
