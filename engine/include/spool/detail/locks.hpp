// The locks for what threads share. A fork waits for them all, so a child finds none held.
#pragma once

#include <mutex>

namespace spool::detail {

/// Objects share a few locks, so a thread may hold only one at a time.
std::mutex& lock_for(const void* object);

}  // namespace spool::detail
