// Spool's own observers, which see more than ops: the tracers, forward mode, `recompute` and the audit.
#pragma once

#include <memory>
#include <spool/observer.hpp>

namespace spool::detail {

struct Slot;

enum class TapeUse : std::uint8_t { grad, backward, hook };

/// It has a place in the thread's one list of observers, like any other.
class Watcher : public Observer {
public:
    Watcher() { watcher_ = this; }

    /// The thread's watchers, outermost first. Null after the last.
    static Watcher* at(std::size_t index);

    /// False if `on_end` reads no input. An op may then still take over an input's buffer.
    [[nodiscard]] virtual bool keeps_inputs() const { return true; }

    /// An op is about to return `x`, which may share its array with an input. An equal tensor may take its place.
    virtual void on_result(Tensor& /*x*/) {}
    /// An op has ended, and `node` is its node. Unlike in `on_end`, the ops that run here are observed and recorded.
    virtual void on_recorded(const OpEvent& /*op*/, Node& /*node*/) {}
    /// The program takes values out of `x`, and so may branch on them.
    virtual void on_read(const Tensor& /*x*/) {}
    /// The same for one of them.
    virtual void on_element_read(const Tensor& x) { on_read(x); }
    virtual void on_new_array(const Array& /*array*/) {}
    /// `x` was made from numbers alone, and no kernel will write to it.
    virtual void on_constant(const Tensor& /*x*/) {}
    virtual void on_slot_read(const std::shared_ptr<Slot>& /*slot*/) {}
    /// Called before the write.
    virtual void on_slot_write(const std::shared_ptr<Slot>& /*slot*/) {}
    virtual void on_tape_use(TapeUse /*use*/) {}
};

template <class... Parameters, class... Arguments>
void tell_watchers(void (Watcher::*callback)(Parameters...), Arguments&&... arguments) {
    if (!observed) [[likely]] {
        return;
    }
    for (std::size_t i = 0; Watcher* const watcher = Watcher::at(i); ++i) (watcher->*callback)(arguments...);
}

/// The innermost watcher of one kind, or null.
template <class Kind>
Kind* find_watcher() {
    Kind* found = nullptr;
    for (std::size_t i = 0; Watcher* const watcher = observed ? Watcher::at(i) : nullptr; ++i) {
        if (auto* const match = dynamic_cast<Kind*>(watcher)) found = match;
    }
    return found;
}

}  // namespace spool::detail
