// Running out of memory on purpose.
#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <spool/memory.hpp>

#include "support/checks.hpp"

namespace spool::testing {

/// Sanitizers reserve terabytes of addresses, and QEMU accepts a limit without applying it.
inline bool can_cap_memory() {
#ifdef SPOOL_SANITIZED
    return false;
#else
    rlimit usual{};
    getrlimit(RLIMIT_AS, &usual);
    const rlimit lower{usual.rlim_cur - 1, usual.rlim_max};
    setrlimit(RLIMIT_AS, &lower);
    rlimit applied{};
    getrlimit(RLIMIT_AS, &applied);
    setrlimit(RLIMIT_AS, &usual);
    return applied.rlim_cur == lower.rlim_cur;
#endif
}

/// Whether `action` throws `MemoryError` when the process may grow by only so many bytes.
inline bool runs_out(std::size_t allowance, const std::function<void()>& action) {
    release_cached_memory();
    std::vector<std::unique_ptr<char[]>> ballast;
    ballast.reserve(1 << 14);
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    rlimit usual{};
    getrlimit(RLIMIT_AS, &usual);
    rlimit tight{pages * getpagesize(), usual.rlim_max};
    // What earlier tests have freed is still mapped, and would add to the allowance.
    setrlimit(RLIMIT_AS, &tight);
    while (ballast.size() < ballast.capacity()) {
        char* const block = new (std::nothrow) char[1 << 20];
        if (block == nullptr) break;
        ballast.emplace_back(block);
    }
    tight.rlim_cur += allowance;
    setrlimit(RLIMIT_AS, &tight);
    const std::string error = error_of(action);
    setrlimit(RLIMIT_AS, &usual);
    CHECK_MESSAGE((error.empty() || error.starts_with("out of memory")), error);
    return !error.empty();
}

}  // namespace spool::testing
