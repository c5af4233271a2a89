#include <spool/spool.hpp>

#include "support/folder.hpp"
#include "support/memory_limit.hpp"

using namespace spool;
using namespace spool::testing;

TEST_CASE("running out of memory throws, and leaves model and optimizer as they were" *
          doctest::skip(!can_cap_memory())) {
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

TEST_CASE("saving takes next to no memory, and loading only that of the result" * doctest::skip(!can_cap_memory())) {
    constexpr std::size_t little = 8 << 20;
    constexpr std::size_t once = 96 << 20;  // Large enough that the allocator keeps no such block.
    const SingleThreaded alone;
    const Folder folder;
    const auto path = folder / "file";
    const Tensor x = transpose(ones({3 << 20, 4}, DType::f64));
    const auto check = [&](const std::function<void()>& save, const std::function<void()>& load) {
        CHECK_FALSE(runs_out(little, save));
        CHECK_FALSE(runs_out(once + 2 * little, load));
        CHECK(runs_out(little, load));
    };
    check([&] { io::save_npy(path, x, {.fortran_order = true}); }, [&] { io::load_npy(path); });
    NamedTensors extra{{"x", x}};
    check([&] { training::save_checkpoint(path, {.extra = &extra}); }, [&] { training::load_checkpoint(path, {}); });
    CHECK(runs_out(little, [&] { io::read_file(path); }));
    CHECK(runs_out(little, [&] { io::read_csv(path); }));
    CHECK(runs_out(little, [&] { io::to_npy(x); }));
    CHECK(runs_out(little, [&] { training::to_checkpoint({.extra = &extra}); }));
    CHECK_FALSE(runs_out(little, [&] { io::save_safetensors(path, extra, {.precision = io::Precision::f16}); }));
}
