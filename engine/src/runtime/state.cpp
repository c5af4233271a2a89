// The variables that headers read. Were they inline, a user's `-fvisibility=hidden` would make a second set of them.
#include <cstdio>
#include <spool/detail/nesting.hpp>
#include <spool/grad_mode.hpp>
#include <spool/observer.hpp>
#include <spool/parameter.hpp>

namespace spool::detail {

constinit thread_local bool recording = true, observed = false, skips_init = false;
constinit thread_local std::uint64_t next_number = 0;
constinit thread_local Nesting nesting;
constinit std::atomic<int> tracing_threads{0};

/// The one name that the static library shows, so that two copies of it which are linked together notice each other.
[[gnu::weak, gnu::visibility("default")]] int copies_linked = 0;

[[gnu::constructor]] static void warn_of_second_copy() {
    if (++copies_linked != 2) return;
    std::fputs("Spool is linked twice, and the copies share no mode, seed or tape. Use BUILD_SHARED_LIBS=ON.\n",
               stderr);
}

}  // namespace spool::detail
