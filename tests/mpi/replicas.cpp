// Every rank runs each test, under mpirun.
#include <mpi.h>

#include <spool/mpi.hpp>
#include <thread>

#include "support/checks.hpp"
#include "support/folder.hpp"
#include "training/run.hpp"
#include "training/table_run.hpp"

using namespace spool;
using namespace spool::testing;
using namespace spool::training;

namespace {

bool broadcast_fails = false;
bool is_funneled = false;

mpi::World& world() {
    static mpi::World all;
    return all;
}

bool is_same_on_all_ranks(const NamedTensors& state) {
    const io::Bytes own = io::to_safetensors(state);
    return world().broadcast(own, world().size() - 1) == own;
}

Tensor trained_mlp(std::int64_t batch_size, std::int64_t accumulate, Replicas* replicas) {
    manual_seed(2);
    const Tensor x = sample({25, 3});  // The last batch has one sample, so some rank gets none.
    manual_seed(replicas ? 3 + replicas->rank() : 3);
    nn::Sequential net{nn::Linear(3, 8), nn::Tanh(), nn::Linear(8, 1)};
    net.to(DType::f64);
    optim::SGD optimizer(net.parameters(), {.lr = 0.1, .momentum = 0.9});
    optim::ClipByGlobalNorm clipper(0.5);
    DataLoader loader({x, sum(x, 1, keepdim)}, {.batch_size = batch_size, .shuffle = true});
    const History history = fit(net, optimizer, loader, [&](const Batch& b) { return mse_loss(net(b[0]), b[1]); },
                                {.epochs = 3, .clipper = &clipper, .accumulate = accumulate, .replicas = replicas});
    return cat({net.parameters().to_flat(), tensor({history.epochs.back().loss})});
}

}  // namespace

// MPI lets a program stand in for any of its functions.
int MPI_Bcast(void* buffer, int count, MPI_Datatype datatype, int root, MPI_Comm comm) {
    return broadcast_fails ? MPI_ERR_OTHER : PMPI_Bcast(buffer, count, datatype, root, comm);
}

int MPI_Query_thread(int* provided) {
    *provided = MPI_THREAD_FUNNELED;
    return is_funneled ? MPI_SUCCESS : PMPI_Query_thread(provided);
}

TEST_CASE("a failure of MPI is an error, and so is a call from a thread that it does not allow") {
    world();
    broadcast_fails = is_funneled = true;
    CHECK(fails_with([] { world().broadcast({}, 0); }, {"MPI_ERR_OTHER"}));
    std::thread([] { CHECK(fails_with([] { world().sum(ones({1})); }, {"MPI_THREAD_SERIALIZED"})); }).join();
    broadcast_fails = is_funneled = false;
}

TEST_CASE("ranks match one process with their joint batch") {
    REQUIRE(world().size() > 1);
    for (const int accumulate : {1, 2})
        CHECK(close(trained_mlp(4, accumulate, &world()), trained_mlp(4 * world().size(), accumulate, nullptr), 1e-13));
}

TEST_CASE("ranks share the rows of a sparse table, and match one process") {
    TableRun shared(20, 4), alone(20, 4 * world().size());
    shared.fit({}, -1, &world());
    alone.fit({});
    CHECK(close(shared.table(), alone.table(), 1e-12));
    CHECK(is_same_on_all_ranks(shared.optimizer.state()));

    const Parameter table(zeros({100'000, 2}));
    const auto averaged = [&](bool sparse) {
        table.zero_grad();
        sum(embedding(table, tensor({world().rank(), 9}), std::nullopt, sparse)).backward();
        world().average_gradients({table}, 1);
        return table.value().cell().rows();
    };
    const std::int64_t before = memory_stats().allocated_bytes;
    CHECK(averaged(true).ids.numel() == world().size() + 1);
    CHECK(memory_stats().allocated_bytes - before < 100'000);
    const Tensor from_rows = table.grad();
    CHECK(close(averaged(world().rank() > 0).values, from_rows, 1e-6));
}

TEST_CASE("L-BFGS on ranks matches one process with their joint batch") {
    const auto trained = [](std::int64_t batch_size, Replicas* replicas) {
        TableRun run(20, batch_size);
        optim::LBFGS optimizer(run.net.parameters(), {.max_iter = 2});
        fit(run.net, optimizer, run.loader, [&](const Batch& b) { return run.loss(b); }, {.replicas = replicas});
        return run.table();
    };
    CHECK(close(trained(4, &world()), trained(4 * world().size(), nullptr), 1e-8));
}

TEST_CASE("with dropout and batch norm ranks hold the same state, and resume to the same bits") {
    const Folder folder;  // Only rank 0 uses its own.
    const auto prepare = [](SmallRun& run) {
        run.loader = DataLoader(run.loader.dataset(), {.batch_size = 3, .shuffle = true, .drop_last = true});
    };
    SmallRun unbroken;
    prepare(unbroken);
    unbroken.fit(folder / "unbroken", -1, &world());
    CHECK(is_same_on_all_ranks(unbroken.net.state()));
    CHECK(is_same_on_all_ranks(unbroken.optimizer.state()));
    CHECK(std::filesystem::exists(folder / "unbroken") == (world().rank() == 0));

    for (const int batches : {world().rank() == 1 ? 4 : -1, -1}) {  // One rank's request stops all.
        SmallRun run;
        prepare(run);
        const bool finished = run.fit(folder / "broken", batches, &world()).ending == Ending::finished;
        CHECK((io::to_safetensors(run.net.state()) == io::to_safetensors(unbroken.net.state())) == finished);
    }
}

TEST_CASE("a gradient that only one rank has is averaged by all samples") {
    nn::Linear layer(1, 1);
    if (world().rank() == 0) layer.weight.set_grad(full({1, 1}, 8));
    world().average_gradients(layer.parameters(), world().rank() == 0 ? 1 : 3);
    CHECK(layer.weight.grad().item() == doctest::Approx(8.0 / (3 * world().size() - 2)));
    CHECK_FALSE(layer.bias.has_grad());
}

TEST_CASE("a rank that fails ends the others' wait") {
    world();
    const std::string error = error_of([] {
        mpi::World job;
        if (job.rank() == 1) throw Error("no data");
        job.sum(ones({3}));
    });
    CHECK_MESSAGE((error == "no data" || error.find("rank 1") != std::string::npos), error);
}
