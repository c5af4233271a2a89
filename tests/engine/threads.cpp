#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <set>
#include <spool/detail/cpu_quota.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/spool.hpp>
#include <thread>

#include "support/checks.hpp"
#include "support/folder.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

#ifdef SPOOL_SANITIZED
constexpr bool can_fork_with_threads = false;  // The sanitizers' own locks are not safe in a child.
#else
constexpr bool can_fork_with_threads = true;
#endif

void on_four_threads(const std::function<void(int)>& work) {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 4; ++i) threads.emplace_back(work, i);
}

}  // namespace

TEST_CASE("the tightest CPU quota above a process counts") {
    const Folder root;
    std::filesystem::create_directories(root / "a/b");
    std::filesystem::create_directories(root / "cpu/old");
    const auto quota = [&](const char* membership) {
        std::ofstream(root / "membership") << membership;
        return detail::cpu_quota(root / "membership", root.path());
    };
    std::ofstream(root / "a/b/cpu.max") << "max 100000\n";
    CHECK_FALSE(quota("0::/a/b\n"));
    std::ofstream(root / "a/cpu.max") << "350000 100000\n";
    CHECK(quota("0::/a/b\n") == 3);
    std::ofstream(root / "cpu/old/cpu.cfs_quota_us") << "50000\n";
    std::ofstream(root / "cpu/old/cpu.cfs_period_us") << "100000\n";
    CHECK(quota("4:cpu:/old\n") == 1);
}

TEST_CASE("set_num_threads is obeyed as given, and a thread can keep kernels on itself") {
    const int before = num_threads();
    set_num_threads(7);
    CHECK(num_threads() == 7);
    CHECK_THROWS_AS(set_num_threads(0), Error);
    {
        const SingleThreaded alone;
        std::set<std::thread::id> workers;
        detail::parallel_for(1000, 1, [&](std::int64_t, std::int64_t) { workers.insert(std::this_thread::get_id()); });
        CHECK(workers == std::set{std::this_thread::get_id()});
    }
    set_num_threads(before);
}

TEST_CASE("threads add to one cell, each with a mode of its own") {
    const Tensor w = variable(ones({64}));
    on_four_threads([&](int thread) {
        const GradMode mode(thread != 0);
        for (int i = 0; i < 200; ++i) {
            const Tensor loss = sum(square(w));
            if (loss.requires_grad()) loss.backward();
        }
    });
    CHECK(equal(w.grad(), full({64}, 3 * 200 * 2)));
}

TEST_CASE("a graph moves between threads, and is freed on any") {
    const auto live = memory_stats().live_bytes;
    {
        const Tensor x = variable(full({300}, 2));
        Tensors losses(4);
        on_four_threads([&](int i) { losses[i] = sum(pow(x, 3)); });
        on_four_threads([&](int i) { std::exchange(losses[3 - i], Tensor()).backward(); });
        CHECK(equal(x.grad(), full({300}, 48)));
    }
    CHECK(memory_stats().live_bytes == live);
}

TEST_CASE("threads run one model in eval mode, and read a snapshot while it trains") {
    nn::Sequential net{nn::Conv1d(4, 16, 3), nn::BatchNorm1d(16), nn::Dropout(), nn::LSTM(62, 16),
                       nn::TransformerEncoderLayer(16, 2, {.dim_feedforward = 32})};
    net.eval();
    const Tensor x = randn({16, 4, 64});
    Tensors outputs(4);
    on_four_threads([&](int i) { outputs[i] = net(x); });
    for (const Tensor& output : outputs) CHECK(equal(output, net(x)));

    const NamedTensors snapshot = net.state();
    const io::Bytes before = io::to_safetensors(snapshot);
    std::vector<io::Bytes> seen(4, before);
    optim::Adam optimizer(net.parameters());
    on_four_threads([&](int i) {
        if (i == 0) optimizer.step([&] { return sum(square(net(x))); });
        seen[i] = io::to_safetensors(snapshot);
    });
    CHECK(std::ranges::count(seen, before) == 4);
    CHECK(io::to_safetensors(net.state()) != before);
}

TEST_CASE("threads predict and evaluate with a model that is left in training mode") {
    std::atomic<int> others_saw_eval = 0;
    nn::Sequential net{nn::Linear(4, 4), nn::BatchNorm1d(4), nn::Dropout()};
    net.push_back(nn::Lambda([&](const Tensor& x) {
        const std::jthread other([&] { others_saw_eval += !net.is_training(); });
        return x;
    }));
    const Tensor x = randn({32, 4});
    const io::Bytes before = io::to_safetensors(net.state());
    const Tensor expected = training::predict(net, x, 4);
    std::atomic<int> wrong = 0;
    on_four_threads([&](int /*thread*/) {
        wrong += !equal(training::predict(net, x, 4), expected);
        const auto loss = [&](const training::Batch& batch) { return mean(net(batch[0])); };
        wrong += std::abs(training::evaluate(net, training::DataLoader({x}), loss).loss - mean(expected).item()) > 1e-5;
    });
    CHECK(wrong == 0);
    CHECK(others_saw_eval == 0);
    CHECK(io::to_safetensors(net.state()) == before);
}

TEST_CASE("a child computes on threads, whatever the parent's threads held at the fork" *
          doctest::skip(!can_fork_with_threads)) {
    const int before = num_threads();
    set_num_threads(2);
    const Tensor w = variable(ones({200'000}));
    const auto work = [&] {
        sum(w * 2).backward();
        (void)OpName(std::to_string(memory_stats().copies_on_write));
        return sum(w.detach() + 1).item() == 400'000;
    };
    const std::jthread busy([&](const std::stop_token& stop) {
        const SingleThreaded alone;
        while (!stop.stop_requested()) work();
    });
    for (int i = 0; i < 20; ++i) {
        REQUIRE(work());
        const pid_t child = fork();
        if (child == 0) {
            alarm(20);
            bool is_right = work();
            std::thread([&] { is_right &= work(); }).join();
            _exit(is_right ? 0 : 1);
        }
        int status = -1;
        waitpid(child, &status, 0);
        REQUIRE(status == 0);
    }
    set_num_threads(before);
}
