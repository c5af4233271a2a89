#include <algorithm>
#include <memory>
#include <mutex>
#include <ostream>
#include <set>
#include <spool/detail/value_watch.hpp>
#include <spool/grad_mode.hpp>
#include <spool/observer.hpp>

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
    for (Observer* observer : std::vector(observers)) (observer->*callback)(event);
}

}  // namespace

OpName::OpName(const std::string& text) {
    static std::mutex mutex;
    static auto* const names = new std::set<std::string>;  // Never freed: a static graph may still use one.
    const std::scoped_lock lock(mutex);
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

void detail::describe(OpEvent& event, const Tensor& input) { event.inputs.push_back(input); }

void detail::describe(OpEvent& event, const std::vector<Tensor>& inputs) {
    event.inputs.insert(event.inputs.end(), inputs.begin(), inputs.end());
}

void detail::report_recorded(OpName name, const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
    if (innermost && innermost->event_->name == std::string_view(name) && !innermost->event_->backward) {
        return innermost->report(outputs);
    }
    OpScope(name, inputs).report(outputs);
}

void OpScope::begin(OpEvent&& event) {
    event.name = name_;
    event.depth = innermost ? innermost->event_->depth + 1 : 0;
    notify(&Observer::on_begin, event);
    event.start = std::chrono::steady_clock::now();
    event_ = new OpEvent(std::move(event));
    outer_ = std::exchange(innermost, this);
}

void OpScope::finish(std::span<Tensor> outputs) {
    if (detail::value_watcher) {
        for (Tensor& output : outputs) detail::value_watcher->on_result(output);
    }
    report(outputs);
}

void OpScope::report(std::span<const Tensor> outputs) {
    OpEvent event = std::move(*event_);
    close();
    event.duration = std::chrono::steady_clock::now() - event.start;
    event.outputs.assign(outputs.begin(), outputs.end());
    notify(&Observer::on_end, event);
}

void OpScope::close() noexcept {
    delete std::exchange(event_, nullptr);
    innermost = outer_;
}

}  // namespace spool
