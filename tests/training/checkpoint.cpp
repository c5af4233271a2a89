#include <sstream>

#include "run.hpp"
#include "support/checks.hpp"
#include "support/folder.hpp"

using namespace spool;
using namespace spool::testing;
using namespace spool::training;

TEST_CASE("a run that stops after any batch resumes to the same bits") {
    const Folder folder;
    SmallRun unbroken;
    const std::string history = unbroken.fit(folder / "unbroken").to_csv();
    for (int batches = 1; batches < 15; ++batches) {
        INFO("after ", batches, " batches");
        const auto path = folder / std::to_string(batches);
        CHECK(SmallRun().fit(path, batches).ending == Ending::interrupted);
        SmallRun resumed;
        manual_seed(99);
        CHECK(resumed.fit(path).to_csv() == history);
        CHECK(io::read_file(path) == io::read_file(folder / "unbroken"));
        CHECK(io::to_safetensors(resumed.net.state()) == io::to_safetensors(unbroken.net.state()));
    }
}

TEST_CASE("a hand-written loop resumes in a warm-up with the rate and moments of the unbroken run") {
    const auto train = [](const io::Bytes& from, std::int64_t until) {
        SmallRun run;
        const RunState state{.model = &run.net, .optimizer = &run.optimizer, .loader = &run.loader};
        if (!from.empty()) from_checkpoint(from, state);
        while (true) {
            for (const Batch& batch : run.loader) {
                run.optimizer.step([&] { return run.loss(batch); });
                if (run.optimizer.steps() == until) return to_checkpoint(state);
            }
        }
    };
    CHECK(train(train({}, 3), 12) == train({}, 12));
    CHECK(train(train({}, 5), 12) == train({}, 12));
}

TEST_CASE("a checkpoint has what was frozen, and its loader still evaluates all the data") {
    SmallRun saved;
    saved.net.parameters().under("3").freeze();
    saved.loader.begin();
    SmallRun run;
    run.net.parameters().under("0").freeze();
    from_checkpoint(to_checkpoint({.optimizer = &saved.optimizer, .loader = &saved.loader}),
                    {.optimizer = &run.optimizer, .loader = &run.loader});
    CHECK(run.net.parameters().trainable_names() == saved.net.parameters().trainable_names());
    CHECK(predict(run.net, run.loader, [](const Batch& batch) { return batch[0]; }).size(0) == 22);
}

// Each file is `SmallRun().fit(path, 8)`.
TEST_CASE("a checkpoint of each version opens, and goes on as the unbroken run") {
    const Folder folder;
    std::string version;
    SUBCASE("version 1") { version = "1"; }
    SUBCASE("version 2") { version = "2"; }
    SUBCASE("version 3") { version = "3"; }
    std::filesystem::copy("data/checkpoint_v" + version + ".safetensors", folder / "old");
    SmallRun resumed;
    resumed.fit(folder / "old", 1);
    CHECK(resumed.optimizer.steps() == 5);
    resumed.fit(folder / "old");
    SmallRun unbroken;
    unbroken.fit(folder / "new");
    CHECK(close(resumed.net.at<nn::Linear>("3").weight, unbroken.net.at<nn::Linear>("3").weight, 1e-4));
}

TEST_CASE("a checkpoint of another model or format is refused by name, and nothing changes") {
    SmallRun run;
    const RunState state{.model = &run.net, .optimizer = &run.optimizer, .loader = &run.loader};
    const io::Bytes start = to_checkpoint(state);
    run.optimizer.step([&] { return sum(square(run.net(run.x))); });
    nn::Sequential other{nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Tanh(), nn::Linear(4, 1)};
    DataLoader shorter({ones({3})});
    const io::Bytes before = to_checkpoint(state);

    CHECK(fails_with([&] { from_checkpoint(start, {.model = &other}); }, {"Dropout", "Tanh"}));
    CHECK(fails_with([&] { from_checkpoint(io::to_safetensors(run.net.state()), state); }, {"checkpoint"}));
    CHECK(fails_with([&] { from_checkpoint(start, {.model = &run.net, .clipper = &run.clipper}); }, {"clipper"}));
    CHECK_THROWS_AS(from_checkpoint(start, {.model = &run.net, .optimizer = &run.optimizer, .loader = &shorter}),
                    FileError);

    io::Metadata newer = io::safetensors_metadata(start);
    newer.at("version") = "4";
    CHECK(fails_with(
        [&] { from_checkpoint(io::to_safetensors(io::from_safetensors(start), {.metadata = newer}), state); },
        {"version", "4"}));
    CHECK(to_checkpoint(state) == before);
}

TEST_CASE("a resume with other options says which differ, and which it uses") {
    using Lines = std::vector<std::string>;
    const Folder folder;
    SmallRun().fit(folder / "same", 3);
    std::filesystem::copy(folder / "same", folder / "other");
    std::filesystem::copy("data/checkpoint_v1.safetensors", folder / "old");
    CHECK(SmallRun().fit(folder / "same").changed_options.empty());

    const auto resumed = [&](const char* file, const optim::AdamWOptions& options) {
        SmallRun run;
        optim::AdamW optimizer(run.net.parameters(), options);
        std::ostringstream progress;
        const History history = fit(run.net, optimizer, run.loader, [&](const Batch& b) { return run.loss(b); },
                                    {.epochs = 2, .checkpoint = folder / file, .resume = true, .progress = &progress});
        for (const std::string& line : history.changed_options) CHECK(progress.str().find(line) != std::string::npos);
        return history.changed_options;
    };
    CHECK(fails_with([&] { resumed("other", {.amsgrad = true}); }, {"amsgrad is 0 in the checkpoint and 1 here"}));
    const Lines lr{"lr is 0.05 in the checkpoint and 0.0001 here; using 0.05"};
    CHECK(resumed("old", {.lr = 1e-4}) == lr);
    CHECK(resumed("other", {.lr = 1e-4, .betas = {0.9, 0.95}}) ==
          Lines{lr[0], "betas.second is 0.999 in the checkpoint and 0.95 here; using 0.95",
                "accumulate is 2 in the checkpoint and 1 here; using 1",
                "the schedule's latest rate is 0.01 in the checkpoint and 0.05 here; using 0.05"});
}

TEST_CASE("a resume inside a window loses no batch, though it accumulates no longer") {
    const Folder folder;
    nn::Linear net(1, 1, {.bias = false});
    net.weight.set_value(zeros({1, 1}));
    optim::SGD optimizer(net.parameters(), {.lr = 1});
    DataLoader loader({tensor({2.F, 6.F}, {2, 1})}, {.batch_size = 1});
    const auto loss = [&](const Batch& b) { return sum(net(b[0])); };
    const std::atomic<bool> stop = true;
    fit(net, optimizer, loader, loss, {.accumulate = 2, .checkpoint = folder / "run", .stop = &stop});
    fit(net, optimizer, loader, loss, {.checkpoint = folder / "run", .resume = true});
    CHECK(net.weight.item() == -4);
}

TEST_CASE("each flipped bit of a checkpoint is refused") {
    nn::Linear net(2, 1);
    const RunState state{.model = &net};
    const io::Bytes whole = to_checkpoint(state);
    int accepted = 0;
    for (std::size_t bit = 0; bit < 8 * whole.size(); ++bit) {
        io::Bytes damaged = whole;
        damaged[bit / 8] ^= std::byte{1} << bit % 8;
        try {
            from_checkpoint(damaged, state);
            ++accepted;
        } catch (const FileError&) {
        }
    }
    CHECK(accepted == 0);

    const Folder folder;
    io::Bytes damaged = whole;
    damaged.back() ^= std::byte{1};
    io::write_file(folder / "run", damaged);
    CHECK(fails_with([&] { load_checkpoint(folder / "run", state); }, {"run", "damaged", "checksum"}));
    CHECK(to_checkpoint(state) == whole);
}

TEST_CASE("fit updates a moving average after each step, and resumes it and the extra state") {
    const Folder folder;
    const auto train = [&](const char* file, std::int64_t epochs) {
        SmallRun run;
        optim::MovingAverage average(run.net.parameters(), 0.5);
        const Parameter bias = run.net.parameters().at("3.bias");
        NamedTensors extra{{"average", bias.value().detach()}};
        const auto by_hand = [&](const BatchReport& report) {
            if (report.stepped) extra.set("average", (extra.at("average") + bias.value().detach()) / 2);
        };
        fit(run.net, run.optimizer, run.loader, [&](const Batch& batch) { return run.loss(batch); },
            {.epochs = epochs,
             .accumulate = 2,
             .checkpoint = folder / file,
             .resume = true,
             .on_batch = by_hand,
             .moving_average = &average,
             .extra = &extra});
        CHECK(close(average.state().at("3.bias"), extra.at("average"), 1e-6));
        return io::to_safetensors(average.state());
    };
    train("broken", 1);
    CHECK(train("broken", 3) == train("unbroken", 3));

    SmallRun().fit(folder / "plain", 1);
    CHECK(fails_with([&] { train("plain", 2); }, {"holds no moving_average"}));
}

TEST_CASE("a checkpoint restores the scale of its adapters, and says so") {
    const auto adapted = [](double alpha) {
        nn::Sequential net{nn::Linear(3, 3)};
        nn::add_lora(net, {.rank = 2, .alpha = alpha});
        return net;
    };
    nn::Sequential saved = adapted(32), resumed = adapted(8);
    nn::init::normal(saved.parameters().at("0.lora_B.weight"));
    std::vector<std::string> changes;
    from_checkpoint(to_checkpoint({.model = &saved}), {.model = &resumed, .changed_options = &changes});
    CHECK(equal(resumed(ones({3})), saved(ones({3}))));
    CHECK(changes ==
          std::vector<std::string>{"LoRA's alpha / rank at \"0\" is 16 in the checkpoint and 4 here; using 16"});
}

TEST_CASE("fit refuses an optimizer from before the model changed, but not one that holds more") {
    SmallRun run;
    const auto train = [&](optim::Optimizer& optimizer) {
        fit(run.net, optimizer, run.loader, [&](const Batch& batch) { return run.loss(batch); });
    };
    ParameterRegistry more = run.net.parameters();
    const Parameter temperature(ones({1}));
    more.add("temperature", temperature);
    optim::SGD generous(more, {.lr = 0.01});
    CHECK_NOTHROW(train(generous));

    nn::add_lora(run.net);
    run.net.parameters().unfreeze();
    optim::SGD with_adapters(run.net.parameters(), {.lr = 0.01});
    nn::merge_lora(run.net);
    CHECK(fails_with([&] { train(with_adapters); }, {"optimizer", "0.lora_A.weight"}));

    const Parameter old_bias = run.net.at<nn::Linear>("3").bias;
    run.net.at<nn::Linear>("3").bias = Parameter(zeros({1}));
    CHECK(fails_with([&] { train(run.optimizer); }, {"optimizer", "3.bias"}));
}
