// What a classifier needs from its loader: prepared images, and balanced classes.
#include <spool/spool.hpp>

#include "support/checks.hpp"

namespace spool::testing {

using namespace training;

TEST_CASE("resize averages what it shrinks, and normalize works by channel") {
    const Tensor stripes = broadcast_to(remainder(arange(16), 2) * 200, {1, 2, 4, 16}).to(DType::u8);
    const Batch small = resize(2, 4)({stripes, scalar(7)}, default_generator());
    CHECK(small[0].dtype() == DType::u8);
    CHECK(equal(slice(small[0], 3, 1, 3), full({1, 2, 2, 2}, 100)));
    CHECK(small[1].item() == 7);
    const BatchTransform scaling = normalize({0.2, 0.5}, {0.1, 2});
    const Tensor expected = tensor({8.F, -0.15F}, {1, 2, 1});
    CHECK(close(scaling({tensor({255, 51}, {1, 2, 1}).to(DType::u8)}, default_generator())[0], expected, 1e-6));
    CHECK(close(scaling({tensor({1.F, 0.2F}, {1, 2, 1})}, default_generator())[0], expected, 1e-6));
    CHECK(fails_with([&] { scaling({ones({2, 1, 3})}, default_generator()); }, {"normalize", "[2, 1, 3]"}));
    CHECK(fails_with([] { normalize({0.5}, {0.0}); }, {"normalize", "deviation"}));
    CHECK(fails_with([] { resize(2, 2)({ones({2, 3, 3})}, default_generator()); }, {"resize", "[2, 3, 3]"}));
    CHECK(fails_with([] { resize(0, 2); }, {"resize", "0"}));
}

TEST_CASE("a weighted loader draws in proportion, anew in each epoch, and resumes") {
    manual_seed(1);
    const Tensor labels = cat({zeros({900}), ones({90}), full({10}, 2)}).to(DType::i64);
    const DataLoaderOptions options{.batch_size = 500, .sample_weights = (labels < 2) / bincount(labels)[labels]};
    const auto epoch = [](DataLoader& loader) {
        Tensors parts;
        for (const Batch& batch : loader) parts.push_back(batch[0]);
        return cat(parts);
    };
    DataLoader loader({labels}, options), resumed({labels}, options);
    const Tensor first = epoch(loader);
    CHECK(first.numel() == 1000);
    CHECK(allclose(bincount(first), tensor({500, 500}), {.atol = 50}));
    resumed.load_state(loader.state());
    const Tensor second = epoch(loader);
    CHECK_FALSE(equal(second, first));
    CHECK(equal(epoch(resumed), second));
    CHECK(fails_with([&] { DataLoader({labels}, {.batch_size = 500, .shuffle = true}).load_state(loader.state()); },
                     {"weights"}));
    CHECK(fails_with([&] { DataLoader({labels}, {.sample_weights = ones({3})}); }, {"[1000]", "[3]"}));
    for (const Tensor& weights : {labels - 1, labels * 0, 1 / labels})
        CHECK(fails_with([&] { DataLoader({labels}, {.sample_weights = weights}); }, {"sample_weights"}));
}

}  // namespace spool::testing
