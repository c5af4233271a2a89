#include <sys/resource.h>
#include <unistd.h>

#include <fstream>
#include <spool/spool.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

#ifdef SPOOL_SANITIZED
constexpr bool can_cap_memory = false;  // Sanitizers reserve terabytes of addresses.
#else
constexpr bool can_cap_memory = true;
#endif

/// Whether `action` throws `MemoryError` when the process may grow by only so many bytes.
bool runs_out(std::size_t allowance, const std::function<void()>& action) {
    release_cached_memory();
    std::size_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    rlimit usual{};
    getrlimit(RLIMIT_AS, &usual);
    const rlimit tight{pages * getpagesize() + allowance, usual.rlim_max};
    setrlimit(RLIMIT_AS, &tight);
    const std::string error = error_of(action);
    setrlimit(RLIMIT_AS, &usual);
    return error.starts_with("out of memory");
}

}  // namespace

TEST_CASE("running out of memory throws, and leaves model and optimizer as they were" *
          doctest::skip(!can_cap_memory)) {
    const SingleThreaded alone;
    nn::Sequential net{nn::Linear(4, 4), nn::Linear(4, 9'000'000, {.bias = false})};  // The large weight has 144 MB.
    optim::Adam optimizer(net.parameters());
    const Tensor loss = sum(net(ones({1, 4})));
    const Tensor small = clone(net.parameters().at("0.weight").value().detach());

    CHECK(runs_out(100 << 20, [&] { loss.backward({.retain_graph = true}); }));
    CHECK_FALSE(net.parameters().at("0.weight").has_grad());
    loss.backward();
    const io::Bytes state = io::to_safetensors(optimizer.state());
    CHECK(runs_out(200 << 20, [&] { optimizer.step(); }));
    CHECK(io::to_safetensors(optimizer.state()) == state);
    CHECK(equal(net.parameters().at("0.weight"), small));
    optimizer.step();
    CHECK_FALSE(equal(net.parameters().at("0.weight"), small));
}
