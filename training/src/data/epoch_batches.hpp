// The batches of one epoch. Each follows from its position alone, so it may be made early, and on another thread.
#pragma once

#include <memory>
#include <spool/training/data.hpp>

namespace spool::detail {

struct EpochPlan {
    [[nodiscard]] Tensor indices_at(std::int64_t position) const;
    /// `on_draw` is called if the data set asks for the thread's generator.
    [[nodiscard]] training::Batch batch_at(std::int64_t position, const std::function<void()>* on_draw = nullptr) const;

    training::Dataset dataset;
    training::DataLoaderOptions options;
    Tensor order;
    std::int64_t epoch, batches, shard, shards;
};

class EpochBatches {
public:
    explicit EpochBatches(EpochPlan given);
    EpochBatches(const EpochBatches&) = delete;
    EpochBatches& operator=(const EpochBatches&) = delete;
    ~EpochBatches();

    /// Throws what making that batch threw.
    training::Batch take(std::int64_t position);

    const EpochPlan plan;

private:
    class Prefetcher;

    void stop_prefetching();

    std::unique_ptr<Prefetcher> prefetcher_;
};

}  // namespace spool::detail
