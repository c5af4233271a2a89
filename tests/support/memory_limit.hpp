// Running out of memory on purpose.
#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <spool/memory.hpp>

#include "support/checks.hpp"

namespace spool::testing {

#ifdef SPOOL_SANITIZED
inline constexpr bool can_cap_memory = false;  // Sanitizers reserve terabytes of addresses.
#else
inline constexpr bool can_cap_memory = true;
#endif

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
    while (char* const block = new (std::nothrow) char[1 << 20]) ballast.emplace_back(block);
    tight.rlim_cur += allowance;
    setrlimit(RLIMIT_AS, &tight);
    const std::string error = error_of(action);
    setrlimit(RLIMIT_AS, &usual);
    CHECK_MESSAGE((error.empty() || error.starts_with("out of memory")), error);
    return !error.empty();
}

}  // namespace spool::testing
