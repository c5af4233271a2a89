// `fit` with L-BFGS, and with gradients in rows.
#include "support/checks.hpp"
#include "support/folder.hpp"
#include "training/run.hpp"
#include "training/table_run.hpp"

using namespace spool;
using namespace spool::testing;
using namespace spool::training;

TEST_CASE("fit takes the L-BFGS step of a whole window of batches") {
    const Tensor x = sample({10, 3}), y = sample({10, 1});
    const auto trained = [&](const std::function<void(nn::Linear&, optim::LBFGS&)>& train) {
        manual_seed(1);
        nn::Linear net(3, 1);
        net.to(DType::f64);
        optim::LBFGS optimizer(net.parameters(), {.max_iter = 2});
        train(net, optimizer);
        return net.parameters().to_flat();
    };
    const auto by_fit = [&](std::int64_t epochs) {
        return trained([&](nn::Linear& net, optim::LBFGS& optimizer) {
            DataLoader loader({x, y}, {.batch_size = 4});
            fit(net, optimizer, loader, [&](const Batch& b) { return mse_loss(net(b[0]), b[1]); },
                {.epochs = epochs, .accumulate = 3});
        });
    };
    CHECK(close(by_fit(1), trained([&](nn::Linear& net, optim::LBFGS& optimizer) {
                    optimizer.step([&] { return mse_loss(net(x), y); });
                })));
    CHECK(close(by_fit(10), flatten(lstsq(pad(x, {0, 1}, {.value = 1}), y).solution), 1e-3));
}

TEST_CASE("L-BFGS in fit sees one function in a step, and resumes to the same bits") {
    const Folder folder;
    const auto finish = [&](const char* file, int batches) {
        SmallRun run;
        optim::LBFGS optimizer(run.net.parameters(), {.max_iter = 3});
        std::map<double, Tensor> draws;
        const auto loss = [&](const Batch& batch) {
            const Tensor draw = rand({});
            const double key = static_cast<double>(optimizer.steps()) * 1000 + sum(batch[0]).item();
            CHECK(equal(draws.try_emplace(key, draw).first->second, draw));
            return run.loss(batch);
        };
        fit(run.net, optimizer, run.loader, loss,
            {.epochs = 2,
             .accumulate = 2,
             .checkpoint = folder / file,
             .resume = true,
             .stop = &run.stop,
             .on_batch = [&](const BatchReport& /*report*/) { run.stop = run.stop || --batches == 0; }});
        return run.net.state();
    };
    CHECK(finish("broken", 3).at("1.num_batches_tracked").item() == 4);
    const NamedTensors unbroken = finish("unbroken", -1);
    CHECK(unbroken.at("1.num_batches_tracked").item() == 10);
    CHECK(io::to_safetensors(finish("broken", -1)) == io::to_safetensors(unbroken));
}

TEST_CASE("L-BFGS in fit skips a loss that is not finite, and takes no clipper") {
    SmallRun run;
    optim::LBFGS optimizer(run.net.parameters(), {.max_iter = 1});
    const auto loss = [&](const Batch& batch) { return run.loss(batch) + (batch[0].size(0) == 2 ? infinity : 0); };
    CHECK(fit(run.net, optimizer, run.loader, loss).epochs[0].skipped_steps == 1);
    CHECK(fails_with([&] { fit(run.net, optimizer, run.loader, loss, {.clipper = &run.clipper}); },
                     {"LBFGS", "clipper"}));
}

TEST_CASE("a run on a sparse table resumes to the same bits from an open window") {
    const Folder folder;
    TableRun unbroken;
    const Tensor unused = clone(unbroken.table()[-1].detach());
    unbroken.fit(folder / "unbroken");
    CHECK(equal(unbroken.table()[-1], unused));

    TableRun().fit(folder / "broken", 3);
    CHECK(io::load_safetensors(folder / "broken").contains("accumulator.ids.0.weight"));
    TableRun resumed;
    resumed.fit(folder / "broken");
    CHECK(equal(resumed.table(), unbroken.table()));

    std::filesystem::copy("data/checkpoint_v2_rows.safetensors", folder / "kept");
    TableRun from_file;
    from_file.fit(folder / "kept", 1);
    CHECK(from_file.optimizer.steps() == 2);
    from_file.fit(folder / "kept");
    CHECK(close(from_file.table(), unbroken.table(), 1e-9));
}

TEST_CASE("fit allocates no table for a step on rows") {
    TableRun run(100'000);
    std::vector<std::int64_t> allocated;
    fit(run.net, run.optimizer, run.loader, [&](const Batch& batch) { return run.loss(batch); },
        {.accumulate = 2,
         .on_batch = [&](const BatchReport& /*report*/) { allocated.push_back(memory_stats().allocated_bytes); }});
    CHECK(allocated.back() - allocated[1] < 200'000);
}
