#include <sstream>

#include "run.hpp"
#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using namespace spool::training;

namespace {

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

/// The weights after a few steps from one seed.
Tensor trained(const std::function<nn::Sequential()>& make, const Shape& input) {
    manual_seed(4);
    nn::Sequential net = make();
    DataLoader loader({randn(input), randint(0, 5, {input[0]})}, {.batch_size = input[0] / 2, .shuffle = true});
    optim::AdamW optimizer(net.parameters());
    optim::ClipByGlobalNorm clipper(1);
    fit(net, optimizer, loader, [&](const Batch& b) { return cross_entropy(net(b[0]), b[1]); }, {.clipper = &clipper});
    return net.parameters().to_flat();
}

}  // namespace

TEST_CASE("fit with accumulation takes the steps of a plain loop over doubled batches") {
    nn::Linear net(3, 1);
    net.to(DType::f64);
    nn::Linear twin = nn::deep_copy(net);
    const Tensor x = sample({11, 3});
    optim::Adam optimizer(net.parameters(), {.lr = 0.1});
    DataLoader loader({x}, {.batch_size = 2});
    fit(net, optimizer, loader, [&](const Batch& b) { return mean(square(net(b[0]))); },
        {.epochs = 2, .accumulate = 2});

    optim::Adam plain(twin.parameters(), {.lr = 0.1});
    for (int epoch = 0; epoch < 2; ++epoch) {
        for (const Tensor& rows : split(x, 4)) plain.step([&] { return mean(square(twin(rows))); });
    }
    CHECK(close(net.parameters().to_flat(), twin.parameters().to_flat(), 1e-12));
}

TEST_CASE("fit skips a step whose gradient is not finite, and says so") {
    for (const bool clips : {false, true}) {
        SmallRun run;
        run.x.set({7, 0}, INFINITY);
        DataLoader loader({run.x, zeros({22, 1})}, {.batch_size = 5});
        std::ostringstream progress;
        const History history = fit(run.net, run.optimizer, loader, [&](const Batch& b) { return run.loss(b); },
                                    {.clipper = clips ? &run.clipper : nullptr, .progress = &progress});
        CHECK(history.epochs[0].skipped_steps == 1);
        CHECK(run.optimizer.steps() == 4);
        CHECK(has(progress.str(), "batch 2: skipped"));
        CHECK_FALSE(has(progress.str(), "\r"));
        for (const auto& [name, value] : run.net.state()) CHECK(all(isfinite(value)).item<bool>());
    }
}

TEST_CASE("early stopping ends the run, and restores the best weights") {
    nn::Linear net(1, 1, {.bias = false});
    net.weight.set_value(zeros({1, 1}));
    optim::SGD optimizer(net.parameters(), {.lr = 1});
    DataLoader loader({ones({1, 1}), full({1, 1}, 100)});
    const DataLoader validation({ones({1, 1}), full({1, 1}, 3)});
    int epochs = 0;
    const History history = fit(net, optimizer, loader, [&](const Batch& b) { return l1_loss(net(b[0]), b[1]); },
                                {.epochs = 50,
                                 .validation = &validation,
                                 .early_stopping = {{.patience = 2}},
                                 .on_epoch = [&](const History& /*so_far*/) { ++epochs; }});
    CHECK(epochs == 5);
    CHECK(history.ending == Ending::stopped_early);
    CHECK(history.best_epoch == 2);
    CHECK(net.weight.value().item() == 3);
}

TEST_CASE("fit throws if its first batch uses something unlisted") {
    SmallRun run;
    const Parameter stray(ones({1}));
    const auto loss = [&](const Batch& b) { return run.loss(b) * stray; };
    CHECK(fails_with([&] { fit(run.net, run.optimizer, run.loader, loss); }, {"does not list"}));
    CHECK(run.optimizer.steps() == 0);
    CHECK(fit(run.net, run.optimizer, run.loader, loss, {.audit = false}).epochs.size() == 1);
}

TEST_CASE("fit leaves a part in eval mode, and trains on after a callback has evaluated") {
    for (const bool holds_still : {false, true}) {
        SmallRun run;
        holds_still ? run.net[1].eval() : run.net.eval();
        fit(run.net, run.optimizer, run.loader, [&](const Batch& b) { return run.loss(b); },
            {.epochs = 3, .on_epoch = [&](const History& /*so_far*/) { run.net.eval(); }});
        CHECK(run.net.state().at("1.num_batches_tracked").item() == (holds_still ? 0 : 15));
        CHECK(run.net.is_training() == holds_still);
    }
}

TEST_CASE("a metric that is watched needs its direction") {
    SmallRun run;
    const auto fit_with = [&](const std::optional<EarlyStoppingOptions>& stopping, const std::string& plateau_metric) {
        double rising = 0;
        const Metric metric{"rising", [&](const Tensor& /*guess*/, const Tensor& /*truth*/) { return ++rising; }};
        return fit(run.net, run.optimizer, run.loader, [&](const Batch& b) { return run.loss(b); },
                   {.epochs = 4,
                    .validation = &run.loader,
                    .metrics = {metric},
                    .early_stopping = stopping,
                    .plateau_metric = plateau_metric});
    };
    CHECK(fails_with([&] { fit_with({{.metric = "rising"}}, ""); }, {"maximize"}));
    run.optimizer.set_schedule(optim::plateau_schedule({.maximize = true, .patience = 0}));
    CHECK(fails_with([&] { fit_with({}, ""); }, {"plateau_metric"}));
    CHECK(fit_with({{.metric = "rising", .maximize = true}}, "rising").best_epoch == 3);
    CHECK(run.optimizer.lr() == 0.05);
}

TEST_CASE("fit refuses the optimizer of another model") {
    SmallRun run;
    SmallRun other;
    const auto loss = [&](const Batch& b) { return run.loss(b); };
    CHECK(fails_with([&] { fit(run.net, other.optimizer, run.loader, loss); }, {"another model"}));
}

TEST_CASE("a history reads back from its CSV, and its names stay text") {
    const std::string name = "=a,\"<b>&";
    const History history{{{.loss = 0.1, .metrics = {{name, 0.5}}}, {.loss = 1.0 / 3, .metrics = {{name, NAN}}}}};
    const io::Table table = io::parse_csv(history.to_csv());
    CHECK(equal(table.numbers({"epoch", "loss"}, DType::f64), tensor({1.0, 0.1, 2.0, 1.0 / 3}, {2, 2})));
    CHECK(table.find("'" + name));
    const std::string svg = history.to_svg("<script>");
    CHECK(has(svg, "&lt;b&gt;&amp;"));
    CHECK_FALSE(has(svg, "<script>"));
    CHECK_FALSE(has(svg, "nan"));
}

TEST_CASE("a CNN and a transformer train to the same bits on 1, 2 and 7 threads, and on AVX2 and AVX-512") {
    using namespace nn;
    const auto cnn = [] {
        return Sequential{Conv2d(3, 32, 3, {.padding = 1}),
                          BatchNorm2d(32),
                          ReLU(),
                          MaxPool2d(2),
                          Conv2d(32, 32, 3),
                          Dropout(),
                          Flatten(),
                          Linear(32 * 36, 5)};
    };
    const auto transformer = [] {
        return Sequential{
            TransformerEncoderLayer(64, 4, {.dim_feedforward = 128, .activation = "gelu", .batch_first = true}),
            Flatten(), Linear(64 * 48, 5)};
    };
    check_reproducible([&] { return trained(cnn, {32, 3, 16, 16}); });
    check_reproducible([&] { return trained(transformer, {32, 48, 64}); });
}

TEST_CASE("a steady step takes nothing from the system, and copies no weight") {
    SmallRun run;
    const Batch batch{run.x, zeros({22, 1})};
    MemoryStats warm;
    for (int step = 0; step < 1000; ++step) {
        if (step == 10) warm = memory_stats();
        const Tensor loss = run.loss(batch);
        loss.backward();
        run.optimizer.step();
        run.optimizer.zero_grad();
    }
    CHECK(memory_stats().system_allocations == warm.system_allocations);
    CHECK(memory_stats().copies_on_write == warm.copies_on_write);
    CHECK(memory_stats().live_bytes == warm.live_bytes);
}

TEST_CASE("a skipped step leaves the buffers as they were, and no input makes them infinite") {
    for (const int accumulate : {1, 2}) {
        SmallRun run;
        DataLoader loader({slice(run.x, 0, 0, 5 * accumulate)}, {.batch_size = 5});
        const io::Bytes before = io::to_safetensors(run.net.state());
        const auto steep = [&](const Batch& b) { return sqrt(sum(run.net(b[0])) * 0); };  // Finite, but not its slope.
        CHECK(fit(run.net, run.optimizer, loader, steep, {.accumulate = accumulate}).epochs[0].skipped_steps == 1);
        CHECK(io::to_safetensors(run.net.state()) == before);
    }

    struct Squares : nn::Linear {
        Parameter seen = Parameter::buffer(scalar(0.F));
        Squares() : Linear(1, 1) {}
        void members(nn::Members& add) override {
            Linear::members(add);
            add("seen", seen);
        }
    } net;
    optim::SGD optimizer(net.parameters());
    DataLoader loader({tensor({2.F, 1e30F, 3.F}, {3, 1})}, {.batch_size = 1});
    fit(net, optimizer, loader, [&](const Batch& b) {
        net.seen.set_value(net.seen + sum(square(b[0])));
        return sum(net(tanh(b[0])));
    });
    CHECK(net.seen.item() == 13);
}

TEST_CASE("batches that are weighted by their tokens give the step and the losses of one batch") {
    const Tensor x = sample({8, 3, 2});
    Tensor labels = randint(0, 4, {8, 3});
    for (const Position& padding : {Position{0, 1}, {0, 2}, {1, 2}, {7, 0}}) labels.set(padding, -100);
    set_slice(labels, 0, 2, 4, -100);
    const auto train = [&](std::int64_t accumulate) {
        manual_seed(1);
        nn::Linear net(2, 4);
        net.to(DType::f64);
        optim::SGD optimizer(net.parameters(), {.lr = 1});
        DataLoader loader({x, labels}, {.batch_size = 8 / accumulate});
        const auto loss = [&](const Batch& b) { return cross_entropy(flatten(net(b[0]), 0, 1), flatten(b[1])); };
        const auto tokens = [](const Batch& b) { return sum(b[1] >= 0).item(); };
        const Epoch epoch =
            fit(net, optimizer, loader, loss, {.validation = &loader, .accumulate = accumulate, .count = tokens})
                .epochs[0];
        CHECK(fails_with([&] { evaluate(net, loader, loss, {.count = [](const Batch&) { return -1; }}); }, {"count"}));
        fit(net, optimizer, loader, loss, {.count = [](const Batch&) { return 0; }});
        CHECK(optimizer.steps() == 1);
        return cat({net.parameters().to_flat(), tensor({epoch.loss, *epoch.validation_loss})});
    };
    CHECK(close(train(4), train(1), 1e-12));
}
