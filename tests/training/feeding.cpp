// A loader's transform and its prefetching.
#include <sys/wait.h>
#include <unistd.h>

#include <set>
#include <spool/spool.hpp>
#include <thread>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using namespace spool::training;

namespace {

#ifdef SPOOL_SANITIZED
constexpr bool can_fork = false;  // The sanitizers' own locks are not safe in a child.
#else
constexpr bool can_fork = true;
#endif

/// It draws from the generator that it is given, and from the thread's.
Batch with_noise(Batch batch, Generator& generator) {
    batch[0] = batch[0] + rand_like(batch[0], generator) + rand_like(batch[0]);
    return batch;
}

Tensor rest_of_epoch(DataLoader& loader) {
    Tensors batches;
    for (const Batch& batch : loader) batches.push_back(batch[0]);
    return cat(batches);
}

DataLoader noisy_loader(std::int64_t prefetch) {
    return DataLoader({zeros({11})}, {.batch_size = 2, .seed = 5, .transform = with_noise, .prefetch = prefetch});
}

}  // namespace

TEST_CASE("a transform's draws follow from the batch's place, with and without prefetching") {
    DataLoader plain = noisy_loader(0);
    const Tensor first = rest_of_epoch(plain), second = rest_of_epoch(plain);
    CHECK(unique(cat({first, second})).numel() == 22);
    CHECK(default_generator() == Generator(0));
    for (const int prefetch : {0, 1, 3, 100}) {
        DataLoader loader = noisy_loader(prefetch), resumed = noisy_loader(3 - std::min(prefetch, 3));
        CHECK(equal(rest_of_epoch(loader), first));
        for (const Batch& batch : loader) {
            if (equal(batch[0], slice(second, 0, 2, 4))) break;
        }
        resumed.load_state(loader.state());
        CHECK(equal(rest_of_epoch(resumed), slice(second, 0, 4)));
    }

    DataLoader other_rank = noisy_loader(2), this_rank = noisy_loader(2);
    this_rank.set_shard(0, 2);
    other_rank.set_shard(1, 2);
    CHECK(unique(cat({rest_of_epoch(this_rank), rest_of_epoch(other_rank)})).numel() == 11);
}

TEST_CASE("prefetching works on another thread, stays within its count, and hands errors on in their turn") {
    std::atomic<int> fetched = 0;
    const Dataset data(20, [&, caller = std::this_thread::get_id()](const Tensor& indices) {
        ++fetched;
        if (indices.item() == 6) throw FileError("sample 6 is unreadable");
        return Batch{scalar(std::this_thread::get_id() != caller)};
    });
    DataLoader loader(data, {.prefetch = 2});
    const auto loop = [&] {
        for (const Batch& batch : loader) {
            CHECK(batch[0].item<bool>());
            while (fetched < std::min<int>(loader.position() + 2, 7)) std::this_thread::yield();
            CHECK(fetched <= loader.position() + 2);
        }
    };
    CHECK(fails_with(loop, {"sample 6"}));
    CHECK(loader.position() == 6);
    CHECK(fails_with([&] { return DataLoader(data, {.prefetch = -1}); }, {"prefetch", "-1"}));
}

TEST_CASE("a data set that draws from the thread's generator gives the same batches with prefetching") {
    const auto epoch = [](std::int64_t prefetch) {
        manual_seed(1);
        DataLoader loader({4, [](const Tensor& indices) { return Batch{randn(indices.shape())}; }},
                          {.prefetch = prefetch});
        return rest_of_epoch(loader);
    };
    CHECK(equal(epoch(2), epoch(0)));
}

TEST_CASE("the child of a fork goes on with a loop that prefetches" * doctest::skip(!can_fork)) {
    DataLoader loader({arange(9)}, {.prefetch = 1});
    pid_t child = -1;
    double total = 0;
    for (const Batch& batch : loader) {
        if (loader.position() == 2) child = fork();
        total += batch[0].item();
    }
    if (child == 0) _exit(total == 36 ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
}

TEST_CASE("crop and flip draw for each sample, and treat an image and its mask alike") {
    const Tensor image = reshape(arange(1, 7), {2, 3}).to(DType::u8);
    const Batch batch{broadcast_to(image, {200, 2, 2, 3}), broadcast_to(image, {200, 2, 3}), arange(200)};
    const Batch changed = compose({random_crop(3, 3, {.padding = 1, .fill = 9, .tensors = {0, 1}}),
                                   random_flip({.tensors = {0, 1}})})(batch, default_generator());
    CHECK(changed[0].dtype() == DType::u8);
    CHECK(equal(select(changed[0], 1, 1), changed[1]));
    CHECK(equal(changed[2], batch[2]));

    std::set<std::vector<int>> seen, possible;
    for (const Tensor& window : unbind(changed[1])) seen.insert(window.to_vector<int>());
    for (int place = 0; place < 6; ++place) {
        const Tensor window = narrow(narrow(pad(image, {1, 1, 1, 1}, {.value = 9}), 0, place / 3, 3), 1, place % 3, 3);
        possible.insert({window.to_vector<int>(), flip(window, 1).to_vector<int>()});
    }
    CHECK((seen == possible));

    CHECK(equal(random_flip({.p = 1, .dim = -2})(batch, default_generator())[0], flip(batch[0], 2)));
    CHECK(equal(random_flip({.p = 0})(batch, default_generator())[0], batch[0]));
    CHECK(fails_with([&] { random_crop(3, 3)(batch, default_generator()); },
                     {"random_crop", "[3, 3]", "[200, 2, 2, 3]"}));
    CHECK(fails_with([&] { random_flip({.tensors = {2}})(batch, default_generator()); }, {"random_flip", "[200]"}));
}

TEST_CASE("a reader that has state and draws is called once for each batch, with the loop's own numbers") {
    const auto epoch = [](std::int64_t prefetch) {
        manual_seed(3);
        int next = 0;
        const auto read = [&](const Tensor&) {
            return Batch{++next % 3 == 0 ? full({1}, next).to(DType::f32) : next + rand({1})};
        };
        DataLoader loader(Dataset(8, read), {.prefetch = prefetch});
        Tensors seen;
        for (const Batch& batch : loader) seen.push_back(batch[0] + rand({1}));
        return cat(seen);
    };
    CHECK(equal(epoch(3), epoch(0)));
}
