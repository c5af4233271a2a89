// The variables that headers read. Were they inline, a user's `-fvisibility=hidden` would make a second set of them.
#include <spool/detail/fail.hpp>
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

/// A tensor that passed from one copy to the other would get wrong gradients, so such a program does not start.
[[gnu::constructor]] static void refuse_second_copy() {
    if (++copies_linked == 1) return;
    fail(
        "Spool is linked twice, and the copies share no mode, seed or tape; build it with BUILD_SHARED_LIBS=ON, or if "
        "they exchange no tensors, link with -Wl,--exclude-libs,libspool.a");
}

}  // namespace spool::detail
