// A child process has only the thread that forked, and must not wait for any other.
#include <pthread.h>

#include <array>
#include <cstdint>
#include <spool/detail/parallel.hpp>

#include "memory/node_pool.hpp"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace spool {
namespace {

struct alignas(64) SharedLock : std::mutex {};

constinit std::array<SharedLock, 47> shared_locks{};

void before_fork() {
#ifdef _OPENMP
    omp_pause_resource_all(omp_pause_soft);  // Ends this thread's team. Each process starts another when it needs one.
#endif
    for (std::mutex& lock : shared_locks) lock.lock();
    detail::hold_pools();
}

template <bool is_child>
void after_fork() {
    detail::release_pools(is_child);
    for (std::mutex& lock : shared_locks) lock.unlock();
}

[[maybe_unused]] const int fork_handlers = pthread_atfork(before_fork, after_fork<false>, after_fork<true>);

}  // namespace

std::mutex& detail::lock_for(const void* object) {
    return shared_locks[reinterpret_cast<std::uintptr_t>(object) % shared_locks.size()];
}

}  // namespace spool
