// The threaded loop under every large kernel, and the locks for what threads share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>

namespace spool::detail {

/// Elements of light work that pay for waking one more thread.
inline constexpr std::int64_t parallel_grain = 32768;

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

/// The grain for items that each cost as much as `work` elements.
constexpr std::int64_t grain_for(std::int64_t work) {
    return ceil_div(parallel_grain, std::max<std::int64_t>(work, 1));
}

/// The threads that a loop started here may use: one inside another loop, or under `SingleThreaded`.
int available_threads();

using RangeFunction = void (*)(const void* body, std::int64_t begin, std::int64_t end);
void run_on_threads(std::int64_t count, std::int64_t grain, RangeFunction call, const void* body);

/// Calls `body(begin, end)` on ranges that cover [0, count), each of at least `grain` items. The cuts move with the
/// thread count, so an item's result must not depend on them: a reduction makes its items blocks of a fixed size.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t grain, const Body& body) {
    if (count < 2 * grain) {
        if (count > 0) body(std::int64_t{0}, count);
        return;
    }
    const RangeFunction call = [](const void* erased, std::int64_t begin, std::int64_t end) {
        (*static_cast<const Body*>(erased))(begin, end);
    };
    run_on_threads(count, grain, call, &body);
}

/// The same, with a call of `body(item)` for each item.
template <class Body>
void parallel_each(std::int64_t count, std::int64_t grain, const Body& body) {
    parallel_for(count, grain, [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t item = begin; item < end; ++item) body(item);
    });
}

/// Objects share a few locks, so a thread may hold only one at a time. A fork waits for them all, so a child
/// finds none held.
std::mutex& lock_for(const void* object);

}  // namespace spool::detail
