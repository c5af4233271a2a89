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

// The file is `SmallRun().fit(path, 8)`.
TEST_CASE("a version 1 checkpoint opens, and goes on as the unbroken run") {
    const Folder folder;
    std::filesystem::copy("data/checkpoint_v1.safetensors", folder / "old");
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
    newer.at("version") = "2";
    CHECK(fails_with(
        [&] { from_checkpoint(io::to_safetensors(io::from_safetensors(start), {.metadata = newer}), state); },
        {"version", "2"}));
    CHECK(to_checkpoint(state) == before);
}
