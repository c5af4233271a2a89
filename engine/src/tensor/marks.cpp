#include <set>

#include "common.hpp"

namespace spool::detail {
namespace {

constinit thread_local std::uint32_t own_trace = 0;

/// Under `lock_for` it: the last trace's number, and for each live trace, the marks that other threads have met.
struct Traces {
    std::uint32_t last = 0;
    std::map<std::uint32_t, std::set<std::uint32_t>> live;
};

Traces& traces() {
    static auto* const all = new Traces;  // Never freed: a thread may trace while the program ends.
    return *all;
}

}  // namespace

Marks::Marks() {
    const std::scoped_lock lock(lock_for(&traces()));
    own_trace = trace_ = traces().last = std::max(traces().last + 1, 1U);
    traces().live.try_emplace(trace_);
    ++tracing_threads;
}

Marks::~Marks() {
    --tracing_threads;
    own_trace = 0;
    const std::scoped_lock lock(lock_for(&traces()));
    traces().live.erase(trace_);
}

std::vector<Mark> Marks::used_elsewhere() const {
    const std::scoped_lock lock(lock_for(&traces()));
    std::vector<Mark> marks;
    for (const std::uint32_t number : traces().live.at(trace_)) marks.push_back({trace_, number});
    return marks;
}

void note_use(Mark mark) {
    if (!mark || mark.trace == own_trace || !is_any_thread_tracing()) return;
    const std::scoped_lock lock(lock_for(&traces()));
    if (traces().live.contains(mark.trace)) traces().live[mark.trace].insert(mark.number);
}

void note_access(const Array& array, Access access) {
    if (access != Access::kernel) note_use(array.mark);  // A kernel may spread its work over threads.
    tell_watchers(&Watcher::on_access, array, access);
}

}  // namespace spool::detail
