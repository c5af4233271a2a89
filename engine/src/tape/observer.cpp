#include <set>

#include "tape/node.hpp"

namespace spool {
namespace {

thread_local std::vector<Observer*> observers;
constinit thread_local OpScope* innermost = nullptr;
/// Events that have ended. Their lists keep their memory for the next ones.
thread_local std::vector<std::unique_ptr<OpEvent>> spare_events;

struct Recycle {
    void operator()(OpEvent* event) const {
        std::unique_ptr<OpEvent> ended(event);
        event->attributes.clear();
        event->inputs.clear();
        event->outputs.clear();
        event->backward = event->tangent = false;
        event->start = {};
        event->duration = {};
        event->details = {};
        if (!observers.empty() && spare_events.size() < spare_events.capacity())
            spare_events.push_back(std::move(ended));
    }
};

using Event = std::unique_ptr<OpEvent, Recycle>;

Event new_event() {
    spare_events.reserve(16);
    if (spare_events.empty()) return Event(new OpEvent);
    Event event(spare_events.back().release());
    spare_events.pop_back();
    return event;
}

/// A watcher does not ask for the time, which takes as long to read as a small op takes to run.
std::chrono::steady_clock::time_point time_if_wanted() {
    return detail::Watcher::at(observers.size() - 1) ? std::chrono::steady_clock::time_point()
                                                     : std::chrono::steady_clock::now();
}

/// Runs one callback of each observer, with observing and recording switched off.
void notify(void (Observer::*callback)(const OpEvent&), const OpEvent& event) {
    const struct Resume {
        ~Resume() { detail::observed = !observers.empty(); }
    } resume;
    detail::observed = false;
    const NoGrad no_grad;
    // A callback may start or end an observer.
    for (Observer* observer : boost::container::small_vector<Observer*, 4>(observers.begin(), observers.end()))
        (observer->*callback)(event);
}

bool inputs_are_kept() {
    std::size_t count = 0;
    for (; const detail::Watcher* const watcher = detail::Watcher::at(count); ++count) {
        if (watcher->keeps_inputs()) return true;
    }
    return count < observers.size();
}

/// An event's own handle must not make an op copy what it would have written to in place. True if it let go.
bool lets_go_of(Tensor& input) {
    detail::Ref<detail::Array>& array = detail::TensorAccess::array_ref(input);
    if (!array || array->refs.count() != 2 || !array->contiguous || (array->base && !array->base->refs.is_one()))
        return false;
    array = {};
    return true;
}

}  // namespace

OpName::OpName(const std::string& text) {
    static auto* const names = new std::set<std::string>;  // Never freed: a static graph may still use one.
    const std::scoped_lock lock(detail::lock_for(names));
    text_ = *names->insert(text).first;
}

std::ostream& operator<<(std::ostream& out, OpName name) { return out << name.text_; }

Observer::Observer() {
    observers.push_back(this);
    detail::observed = true;
}

Observer::~Observer() {
    std::erase(observers, this);
    detail::observed = !observers.empty();
}

detail::Watcher* detail::Watcher::at(std::size_t index) {
    for (const Observer* observer : observers) {
        if (observer->watcher_ && index-- == 0) return observer->watcher_;
    }
    return nullptr;
}

void detail::describe(OpEvent& event, DerivativeOf derivative) {
    (derivative.tangent ? event.tangent : event.backward) = true;
    event.details.node = derivative.node.number;
    event.details.overwrites = derivative.node.overwrites && !derivative.tangent;
}

void detail::describe(OpEvent& event, BuiltIn mark) {
    event.details.built_in = true;
    event.details.definition = mark.definition;
    event.details.overwrites = mark.definition && mark.definition->effects.overwrites;
}

void detail::describe(OpEvent& event, const Tensor& input) { event.inputs.push_back(input); }

void detail::describe(OpEvent& event, std::span<const Tensor> inputs) {
    event.inputs.insert(event.inputs.end(), inputs.begin(), inputs.end());
}

void detail::add_attribute(OpEvent& event, std::string_view name, decltype(OpAttribute::value)&& value) {
    event.attributes.push_back({name, std::move(value)});
}

OpScope* detail::ScopeAccess::open_scope_of(const OpInfo& info) {
    const OpEvent* const open = innermost ? innermost->event_ : nullptr;
    const bool joins = open && !open->details.node && open->details.definition == info.definition &&
                       (info.definition || open->name == std::string_view(info.name));
    return joins ? innermost : nullptr;
}

void detail::ScopeAccess::prepare(OpScope& scope, std::span<Tensor> outputs, bool records) {
    if (scope.event_) tell_watchers(&Watcher::on_results, *scope.event_, outputs, records);
}

[[gnu::noinline]] void detail::ScopeAccess::report(OpScope& scope, std::span<Tensor> outputs, Node* node) {
    if (!scope.event_) return;
    const Event event(std::exchange(scope.event_, nullptr));
    innermost = scope.outer_;
    const auto end = time_if_wanted();
    if (event->start == decltype(end)()) event->start = end;  // The first plain observer began within this op.
    event->duration = end - event->start;
    event->outputs.assign(outputs.begin(), outputs.end());
    if (event->details.overwrites) TensorAccess::array_ref(event->inputs[0]) = TensorAccess::array_ref(outputs.back());
    notify(&Observer::on_end, *event);
    if (node) tell_watchers(&Watcher::on_recorded, *event, *node);
}

[[gnu::noinline]] void OpScope::begin(std::initializer_list<Argument> arguments) {
    Event event = new_event();
    for (const Argument& argument : arguments) argument.describe(*event, argument.value);
    for (const Tensor& input : event->inputs) {
        if (input.defined()) detail::note_use(detail::TensorAccess::array(input).mark);
    }
    if (!detail::observed) return;
    event->name = name_;
    event->depth = innermost ? innermost->event_->depth + 1 : 0;
    notify(&Observer::on_begin, *event);
    detail::tell_watchers(&detail::Watcher::on_open, *event);
    if (!inputs_are_kept()) event->inputs.clear();
    event->details.overwrites = event->details.overwrites && !event->inputs.empty() && lets_go_of(event->inputs[0]);
    event->start = time_if_wanted();
    event_ = event.release();
    outer_ = std::exchange(innermost, this);
}

[[gnu::noinline]] void OpScope::finish(std::span<Tensor> outputs) {
    for (Tensor& output : outputs) {
        const detail::Edge& edge = detail::TensorAccess::edge(output);
        if (edge && !detail::recorded_here_since(first_node_, *edge.node)) output = detail::alias(std::move(output));
    }
    if (!event_) return;
    detail::ScopeAccess::prepare(*this, outputs, false);
    detail::ScopeAccess::report(*this, outputs);
}

void detail::Op::tell_parts() const { tell_watchers(&Watcher::on_parts, *event_); }
void detail::Op::tell_note(Tensor& saved) const { tell_watchers(&Watcher::on_note, *event_, saved); }

void detail::Op::tell_outputs(std::initializer_list<Tensor*> outputs) {
    PoolVector<Tensor> listed;
    for (Tensor* const output : outputs) listed.push_back(std::move(*output));
    ScopeAccess::prepare(*this, listed, false);
    ScopeAccess::report(*this, listed);
    for (auto next = listed.begin(); Tensor* const output : outputs) *output = std::move(*next++);
}

void OpScope::close() noexcept {
    detail::tell_watchers(&detail::Watcher::on_failure, *event_);
    Recycle()(std::exchange(event_, nullptr));
    innermost = outer_;
}

}  // namespace spool
