// Lets a thread that works ahead of another fetch that one's random numbers, if it turns out to need any.
#pragma once

#include <functional>

namespace spool::detail {

/// Called once, by this thread's next `default_generator()`.
inline constinit thread_local const std::function<void()>* before_first_draw = nullptr;

}  // namespace spool::detail
