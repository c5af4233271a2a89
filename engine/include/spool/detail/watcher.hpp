// Spool's own observers, which see more than ops: the tracer, forward mode, `recompute` and the audit.
#pragma once

#include <functional>
#include <memory>
#include <spool/observer.hpp>

namespace spool::detail {

struct Slot;

enum class TapeUse : std::uint8_t { grad, backward, hook, cell, rows };

/// It has a place in the thread's one list of observers, like any other.
class Watcher : public Observer {
public:
    Watcher() { watcher_ = this; }

    /// The thread's watchers, outermost first. Null after the last.
    static Watcher* at(std::size_t index);

    /// False if `on_end` reads no input. An op may then still take over an input's buffer.
    [[nodiscard]] virtual bool keeps_inputs() const { return true; }

    /// An op begins. Unlike in `on_begin`, the thread is in the op's own mode.
    virtual void on_open(OpEvent& /*op*/) {}
    /// The open op turns out to be a composition, or has a note: see `Op`.
    virtual void on_parts(const OpEvent& /*op*/) {}
    virtual void on_note(const OpEvent& /*op*/, Tensor& /*saved*/) {}
    /// An op is about to return `outputs`, and perhaps to record them. Equal tensors may take their places.
    virtual void on_results(const OpEvent& /*op*/, std::span<Tensor> /*outputs*/, bool /*records*/) {}
    /// An op ends without a result.
    virtual void on_failure(const OpEvent& /*op*/) noexcept {}
    /// An op has ended, and `node` is its node. Unlike in `on_end`, the ops that run here are observed and recorded.
    virtual void on_recorded(const OpEvent& /*op*/, Node& /*node*/) {}
    /// Elements are taken out of an array that has a mark.
    virtual void on_access(const Array& /*array*/, Access /*access*/) {}
    virtual void on_new_array(Array& /*array*/) {}
    /// The reader gets `shown`, which may be pointed at an equal tensor.
    virtual void on_slot_read(const std::shared_ptr<Slot>& /*slot*/, const Tensor*& /*shown*/) {}
    /// The code relies on something outside tensors, such as a module's mode. `holds` tells at any time if it still
    /// may.
    virtual void on_reliance(const std::function<bool()>& /*holds*/) {}
    /// The code does something that no program can repeat. The words say what.
    virtual void on_obstacle(std::string_view /*what*/) {}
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
