// A small run whose model starts with a sparse table.
#pragma once

#include <spool/spool.hpp>

namespace spool::testing {

struct TableRun {
    explicit TableRun(std::int64_t rows = 20, std::int64_t batch_size = 6)
        : net{nn::EmbeddingBag(rows, 2, {.sparse = true}), nn::Linear(2, 1)},
          loader({ids, sin(sum(ids, 1, keepdim).to(DType::f64))}, {.batch_size = batch_size, .shuffle = true}) {
        net.to(DType::f64);
    }

    Tensor table() { return net.parameters().at("0.weight"); }
    Tensor loss(const training::Batch& batch) { return mse_loss(net(batch[0]), batch[1]); }

    /// Two epochs in windows of two batches. It asks to stop after `batches` of them.
    void fit(const std::filesystem::path& checkpoint, int batches = -1, training::Replicas* replicas = nullptr) {
        std::atomic<bool> stop = false;
        optim::ClipByGlobalNorm clipper(0.5);
        training::fit(net, optimizer, loader, [this](const training::Batch& batch) { return loss(batch); },
                      {.epochs = 2,
                       .clipper = &clipper,
                       .accumulate = 2,
                       .checkpoint = checkpoint,
                       .resume = !checkpoint.empty(),
                       .stop = &stop,
                       .on_batch = [&](const training::BatchReport& /*report*/) { stop = --batches == 0; },
                       .replicas = replicas});
    }

    Tensor ids = (manual_seed(1), randint(0, 19, {25, 2}));
    nn::Sequential net;
    optim::SparseAdam optimizer{net.parameters(), {.lr = 0.05}};
    training::DataLoader loader;
};

}  // namespace spool::testing
