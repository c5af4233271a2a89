// Lets a tracer see where a program takes values out of a tensor, and so may branch on them.
#pragma once

#include <spool/tensor.hpp>

namespace spool::detail {

class ValueWatcher {
public:
    virtual ~ValueWatcher() = default;
    virtual void on_read(const Tensor& x) = 0;
};

inline constinit thread_local ValueWatcher* value_watcher = nullptr;

inline void report_read(const Tensor& x) {
    if (value_watcher) [[unlikely]] {
        value_watcher->on_read(x);
    }
}

}  // namespace spool::detail
