// Loaders, evaluation and metrics.
#include <spool/spool.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using namespace spool::training;
using doctest::Approx;

namespace {

Tensors epoch_of(DataLoader& loader) {
    Tensors firsts;
    for (const Batch& batch : loader) firsts.push_back(batch[0]);
    return firsts;
}

}  // namespace

TEST_CASE("each epoch has every sample once, in a seeded order of its own") {
    const DataLoaderOptions options{.batch_size = 4, .shuffle = true, .seed = 3};
    DataLoader loader({arange(10), arange(10) * 2}, options);
    DataLoader twin({arange(10)}, options);
    const Tensors first = epoch_of(loader);
    CHECK(first.back().numel() == 2);
    CHECK(equal(sort(cat(first)).values, arange(10)));
    CHECK(equal(cat(first), cat(epoch_of(twin))));
    CHECK_FALSE(equal(cat(first), cat(epoch_of(loader))));
    for (const Batch& batch : loader) CHECK(equal(batch[1], batch[0] * 2));

    DataLoader whole({arange(10)}, {.batch_size = 4, .drop_last = true});
    CHECK(whole.size() == 2);
    CHECK(equal(cat(epoch_of(whole)), arange(8)));
    CHECK(fails_with([&] { (void)(*whole.begin())[1].numel(); }, {"batch[1]"}));
    CHECK(fails_with([] { Dataset({ones({3}), ones({4})}); }, {"3", "4"}));
    CHECK(fails_with([] { DataLoader({ones({3})}, {.batch_size = 0}); }, {"batch_size"}));
}

TEST_CASE("a batch costs one gather") {
    DataLoader loader({zeros({1000, 1000})}, {.batch_size = 10, .shuffle = true});
    auto batches = loader.begin();
    const auto allocated = memory_stats().allocated_bytes;
    ++batches;
    CHECK(memory_stats().allocated_bytes - allocated < 50'000);
}

TEST_CASE("a user's data set splits into parts that share no sample") {
    const Dataset squares = Dataset::from_samples(11, [](std::int64_t i) { return Tensors{scalar(i * i)}; });
    Tensors seen;
    for (const Dataset& part : squares.split({0.7, 0.3})) seen.push_back(part.fetch(arange(part.size()))[0]);
    CHECK(seen[0].numel() == 8);
    CHECK(equal(sort(cat(seen)).values, arange(11) * arange(11)));
    CHECK_THROWS_AS((void)squares.split({0.5, 0.4}), Error);
}

TEST_CASE("evaluation weighs a short batch by its samples, in eval mode") {
    nn::Sequential net{nn::Dropout(0.9)};
    const Tensor x = tensor({1.F, 2.F, 6.F}, {3, 1});
    const Evaluation result =
        evaluate(net, DataLoader({x, zeros({3})}, {.batch_size = 2}), [&](const Batch& b) { return mean(net(b[0])); },
                 {.metrics = {{"error", mean_absolute_error}}});
    CHECK(result.loss == 3);
    CHECK(result.metrics.at("error") == 3);
    CHECK(equal(predict(net, x, 2), x));
    CHECK(net.is_training());
}

TEST_CASE("metrics have their closed forms") {
    const Tensor scores = tensor({3.F, 2.F, 1.F, 1.F, 2.F, 3.F, 1.F, 3.F, 2.F}, {3, 3});
    const Tensor labels = tensor({0, 1, 0});
    CHECK(accuracy(scores, labels) == Approx(1.0 / 3));
    CHECK(top_k_accuracy(scores, labels, 2) == Approx(2.0 / 3));
    CHECK(equal(confusion_matrix(scores, labels), tensor({1, 1, 0, 0, 0, 1, 0, 0, 0}, {3, 3})));
    CHECK(r2_score(tensor({1.F, 2.F, 4.F}, {3, 1}), tensor({1.F, 2.F, 3.F})) == Approx(0.5));
    CHECK(fails_with([&] { accuracy(scores, labels + 2); }, {"no class 3"}));
    CHECK_THROWS_AS(accuracy(scores, tensor({0, 1})), ShapeError);
    CHECK_THROWS_AS(mean_absolute_error(ones({3, 2}), ones({2})), ShapeError);
}

TEST_CASE("batches that are padded to different lengths cannot be joined, and the error says what to do") {
    nn::Identity model;
    const training::DataLoader loader(training::Dataset(2, [](const Tensor& indices) {
        return training::Batch{zeros({1, 2 + indices.item<int>(), 3}), zeros({1}, DType::i64)};
    }));
    const auto loss = [](const training::Batch& batch) { return sum(batch[0]); };
    CHECK(training::evaluate(model, loader, loss).loss == 0);
    CHECK_THROWS_WITH_AS(training::evaluate(model, loader, loss, {.metrics = {{"accuracy", training::accuracy}}}),
                         "evaluate: the predictions of two batches are [1, 2, 3] and [1, 3, 3], but must be rows of "
                         "one shape; give padded sequences a row for each step",
                         ShapeError);
    CHECK_THROWS_WITH_AS(training::predict(model, loader, loss),
                         doctest::Contains("predict: the outputs of two batches are [] and []"), ShapeError);
}

TEST_CASE("evaluate runs a model once for a batch, unless the loss's call is not the plain one") {
    int calls = 0;
    nn::Sequential net{nn::Linear(2, 1), nn::Dropout(0.5), nn::Lambda([&](const Tensor& x) { return ++calls, x; })};
    const HookHandle hook = net.register_forward_hook("", [](const Tensor&, const Tensor& y) { return y + 1; });
    const Tensor x = reshape(arange(10, DType::f32), {5, 2});
    const double expected = sum(predict(net, x)).item();
    const auto calls_for = [&](const BatchFunction& loss) {
        const Metric total{"total", [](const Tensor& predictions, const Tensor&) { return sum(predictions).item(); }};
        calls = 0;
        const Evaluation result = evaluate(net, DataLoader({x}, {.batch_size = 2}), loss, {.metrics = {total}});
        CHECK(result.metrics.at("total") == doctest::Approx(expected));
        return calls;
    };
    const auto plain = [&](const Batch& b) { return mean(relu(net(b[0]))); };
    CHECK(calls_for(plain) == 3);
    CHECK(calls_for([&](const Batch& b) { return mean(b[0]); }) == 3);
    CHECK(calls_for([&](const Batch& b) { return mean(net(b[0] * 2)); }) == 6);
    CHECK(calls_for([&](const Batch& b) { return plain(b) + plain(b); }) == 9);
    CHECK(calls_for([&](const Batch& b) {
              return nn::functional_call(net, {{"0.bias", tensor({100.F})}}, [&] { return plain(b); });
          }) == 6);
    CHECK(calls_for([&](const Batch& b) {
              const nn::ScopedMode training(net, true);
              return plain(b);
          }) == 6);
}
