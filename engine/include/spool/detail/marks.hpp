// The mark by which the tracer knows a value. It lies in the value's array, so it travels with each copy, to any
// thread.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

namespace spool::detail {

/// It is set only while one thread has the array, and never cleared: a mark of a trace that has ended means nothing.
struct Mark {
    std::uint32_t trace = 0;
    std::uint32_t number = 0;

    explicit operator bool() const { return trace != 0; }
};

extern constinit std::atomic<int> tracing_threads;
inline bool is_any_thread_tracing() { return tracing_threads.load(std::memory_order_relaxed) != 0; }

/// Gives out the marks of one trace on this thread, and learns which of them other threads have met.
class Marks {
public:
    Marks();
    Marks(const Marks&) = delete;
    Marks& operator=(const Marks&) = delete;
    ~Marks();

    Mark take() { return {trace_, count_++}; }
    [[nodiscard]] std::uint32_t count() const { return count_; }
    [[nodiscard]] bool owns(Mark mark) const { return mark.trace == trace_; }
    [[nodiscard]] std::vector<Mark> used_elsewhere() const;

private:
    std::uint32_t trace_;
    std::uint32_t count_ = 0;
};

/// Tells the mark's owner, if that is another thread, that this one uses the value.
void note_use(Mark mark);

}  // namespace spool::detail
