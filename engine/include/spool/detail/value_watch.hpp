// What a tracer needs beyond an observer.
#pragma once

#include <spool/tensor.hpp>

namespace spool::detail {

class ValueWatcher {
public:
    virtual ~ValueWatcher() = default;
    /// The program takes values out of `x`, and so may branch on them.
    virtual void on_read(const Tensor& x) = 0;
    /// An op is about to return `x`, which may be one of its inputs. The watcher may put an equal tensor in its place.
    virtual void on_result(Tensor& x) = 0;
};

inline constinit thread_local ValueWatcher* value_watcher = nullptr;

inline void report_read(const Tensor& x) {
    if (value_watcher) [[unlikely]] {
        value_watcher->on_read(x);
    }
}

}  // namespace spool::detail
