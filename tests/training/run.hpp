// A small run with every kind of state.
#pragma once

#include <spool/spool.hpp>

namespace spool::testing {

struct SmallRun {
    Tensor x = (manual_seed(1), randn({22, 3}));
    nn::Sequential net{nn::Linear(3, 4), nn::BatchNorm1d(4), nn::Dropout(0.2), nn::Linear(4, 1)};
    optim::AdamW optimizer{net.parameters(), {.lr = 0.05}};
    optim::AdaptiveClipByNorm clipper{0.5, 0.1};
    training::DataLoader loader{{x, sum(x, 1, keepdim)}, {.batch_size = 5, .shuffle = true}};
    std::atomic<bool> stop = false;

    SmallRun() { optimizer.set_schedule(optim::warmup_schedule(5, optim::cosine_schedule(9))); }

    Tensor loss(const training::Batch& batch) { return mse_loss(net(batch[0]), batch[1]); }

    /// Three epochs of five batches, in windows of two. It asks to stop after `batches` of them.
    training::History fit(const std::filesystem::path& checkpoint, int batches = -1,
                          training::Replicas* replicas = nullptr) {
        return training::fit(net, optimizer, loader, [this](const training::Batch& batch) { return loss(batch); },
                             {.epochs = 3,
                              .validation = &loader,
                              .metrics = {{"r2", training::r2_score}},
                              .clipper = &clipper,
                              .accumulate = 2,
                              .early_stopping = training::EarlyStoppingOptions{},
                              .checkpoint = checkpoint,
                              .resume = true,
                              .stop = &stop,
                              .on_batch = [&](const training::BatchReport& /*report*/) { stop = --batches == 0; },
                              .replicas = replicas});
    }
};

}  // namespace spool::testing
