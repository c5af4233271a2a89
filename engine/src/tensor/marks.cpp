#include <set>

#include "common.hpp"

namespace spool::detail {
namespace {

constinit thread_local std::uint32_t own_trace = 0;

struct LiveTraces {
    std::uint32_t last = 0;
    std::map<std::uint32_t, std::set<std::uint32_t>> used_elsewhere;
};

LiveTraces& live_traces() {
    static auto* const traces = new LiveTraces;  // Never freed: a thread may trace while the program ends.
    return *traces;
}

template <class Function>
auto with_live_traces(const Function& function) {
    const std::scoped_lock lock(lock_for(&live_traces()));
    return function(live_traces());
}

}  // namespace

Marks::Marks()
    : trace_(with_live_traces([](LiveTraces& traces) {
          if (++traces.last == 0) ++traces.last;
          return traces.used_elsewhere.try_emplace(traces.last).first->first;
      })) {
    own_trace = trace_;
    ++tracing_threads;
}

Marks::~Marks() {
    --tracing_threads;
    own_trace = 0;
    with_live_traces([this](LiveTraces& traces) { traces.used_elsewhere.erase(trace_); });
}

std::vector<Mark> Marks::used_elsewhere() const {
    return with_live_traces([this](LiveTraces& traces) {
        std::vector<Mark> marks;
        for (const std::uint32_t number : traces.used_elsewhere.at(trace_)) marks.push_back({trace_, number});
        return marks;
    });
}

void note_use(Mark mark) {
    if (!mark || mark.trace == own_trace || !is_any_thread_tracing()) return;
    with_live_traces([mark](LiveTraces& traces) {
        const auto owner = traces.used_elsewhere.find(mark.trace);
        if (owner != traces.used_elsewhere.end()) owner->second.insert(mark.number);
    });
}

void note_access(const Array& array, Access access) {
    if (access != Access::kernel) note_use(array.mark);  // A kernel may spread its work over threads.
    tell_watchers(&Watcher::on_access, array, access);
}

}  // namespace spool::detail
