#include <algorithm>
#include <memory>
#include <ostream>
#include <set>
#include <spool/detail/locks.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/watcher.hpp>
#include <spool/grad_mode.hpp>

#include "tape/node.hpp"
#include "tape/scope.hpp"

namespace spool {
namespace {

thread_local std::vector<Observer*> observers;
constinit thread_local OpScope* innermost = nullptr;

/// Runs one callback of each observer, with observing and recording switched off.
void notify(void (Observer::*callback)(const OpEvent&), const OpEvent& event) {
    struct Pause {
        Pause() { detail::observed = false; }
        Pause(const Pause&) = delete;
        Pause& operator=(const Pause&) = delete;
        ~Pause() { detail::observed = !observers.empty(); }
    };
    const Pause pause;
    const NoGrad no_grad;
    // A callback may start or end an observer.
    for (Observer* observer : detail::PoolVector<Observer*>(observers.begin(), observers.end()))
        (observer->*callback)(event);
}

bool inputs_are_kept() {
    std::size_t count = 0;
    for (; const detail::Watcher* const watcher = detail::Watcher::at(count); ++count) {
        if (watcher->keeps_inputs()) return true;
    }
    return count < observers.size();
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
}

void detail::describe(OpEvent& event, BuiltIn /*mark*/) { event.details.built_in = true; }
void detail::describe(OpEvent& event, Rules rules) { event.details.rules = rules; }
void detail::describe(OpEvent& event, const Tensor& input) { event.inputs.push_back(input); }

void detail::describe(OpEvent& event, const std::vector<Tensor>& inputs) {
    event.inputs.insert(event.inputs.end(), inputs.begin(), inputs.end());
}

void detail::add_attribute(OpEvent& event, std::string_view name, decltype(OpAttribute::value)&& value) {
    event.attributes.push_back({name, std::move(value)});
}

OpScope* detail::ScopeAccess::open_scope_named(OpName name) {
    const bool joins =
        innermost && !innermost->event_->details.node && innermost->event_->name == std::string_view(name);
    return joins ? innermost : nullptr;
}

[[gnu::noinline]] void detail::ScopeAccess::report(OpScope& scope, std::span<Tensor> outputs, Node* node) {
    if (!scope.event_) return;
    if (!scope.event_->details.node) {
        for (Tensor& output : outputs) tell_watchers(&Watcher::on_result, output);
    }
    OpEvent event = std::move(*scope.event_);
    scope.close();
    event.duration = std::chrono::steady_clock::now() - event.start;
    event.outputs.assign(outputs.begin(), outputs.end());
    notify(&Observer::on_end, event);
    if (node) tell_watchers(&Watcher::on_recorded, event, *node);
}

[[gnu::noinline]] void OpScope::begin(std::initializer_list<Argument> arguments) {
    auto event = std::make_unique<OpEvent>();
    event->inputs.reserve(arguments.size());
    for (const Argument& argument : arguments) argument.describe(*event, argument.value);
    event->name = name_;
    event->depth = innermost ? innermost->event_->depth + 1 : 0;
    notify(&Observer::on_begin, *event);
    if (!inputs_are_kept()) event->inputs.clear();
    event->start = std::chrono::steady_clock::now();
    event_ = event.release();
    outer_ = std::exchange(innermost, this);
}

[[gnu::noinline]] void OpScope::finish(std::span<Tensor> outputs) {
    for (Tensor& output : outputs) {
        const detail::Edge& edge = detail::TensorAccess::edge(output);
        if (edge && !detail::recorded_here_since(first_node_, *edge.node)) output = detail::alias(std::move(output));
    }
    if (event_) detail::ScopeAccess::report(*this, outputs);
}

void OpScope::close() noexcept {
    delete std::exchange(event_, nullptr);
    innermost = outer_;
}

}  // namespace spool
