#include <algorithm>
#include <spool/detail/require.hpp>
#include <spool/detail/state.hpp>
#include <spool/factories.hpp>
#include <spool/ops/compare.hpp>
#include <spool/training/data.hpp>

#include "data/epoch_batches.hpp"

namespace spool::training {

using detail::fail;

DataLoader::DataLoader(Dataset dataset, const DataLoaderOptions& options)
    : dataset_(std::move(dataset)), options_(options) {
    detail::require_positive("DataLoader", "batch_size", options.batch_size);
    detail::require_not_negative("DataLoader", "prefetch", options.prefetch);
    options_.batch_size = std::min(options.batch_size, dataset_.size() + 1);  // The same batches, and no overflow.
    if (!options_.seed)
        options_.seed =
            options.shuffle || options.transform ? randint(0, std::int64_t{1} << 62, {}).item<std::uint64_t>() : 0;
}

std::int64_t DataLoader::size() const {
    const std::int64_t whole = options_.batch_size * shards_;
    return dataset_.size() / whole + (!options_.drop_last && dataset_.size() % whole != 0 ? 1 : 0);
}

void DataLoader::drop_open_epoch() {
    if (std::exchange(position_, 0) > 0) ++epoch_;
}

DataLoader::Iterator DataLoader::begin() {
    if (!std::exchange(resuming_, false)) drop_open_epoch();
    Generator generator(*options_.seed, static_cast<std::uint64_t>(epoch_));
    Iterator first;
    first.loader_ = this;
    const Tensor order = options_.shuffle ? randperm(dataset_.size(), generator) : arange(dataset_.size());
    first.batches_ = std::make_shared<detail::EpochBatches>(
        detail::EpochPlan{dataset_, options_, order, epoch_, size(), shard_, shards_});
    return std::move(++first);
}

DataLoader::Iterator& DataLoader::Iterator::operator++() {
    DataLoader& loader = *loader_;
    batch_.clear();
    if (loader.position_ >= batches_->plan.batches) {
        ++loader.epoch_;
        loader.position_ = 0;
        loader_ = nullptr;
        batches_.reset();
        return *this;
    }
    batch_ = batches_->take(loader.position_);
    loader.batch_samples_ = batches_->plan.indices_at(loader.position_).numel();
    ++loader.position_;
    return *this;
}

void DataLoader::set_shard(std::int64_t index, std::int64_t count) {
    if (index < 0 || index >= count || count > 1 << 20) fail("DataLoader: there is no shard ", index, " of ", count);
    shard_ = index;
    shards_ = count;
}

Tensor DataLoader::layout() const {
    return tensor<std::int64_t>({dataset_.size(), options_.batch_size, options_.shuffle, options_.drop_last, shards_});
}

NamedTensors DataLoader::state() const {
    return {{"layout", layout()},
            {"seed", scalar(*options_.seed)},
            {"epoch", scalar(epoch_)},
            {"position", scalar(position_)}};
}

void DataLoader::load_state(const NamedTensors& state) {
    const detail::StateReader reader("DataLoader", state);
    if (const Tensor saved = reader.tensor_like("layout", layout()); !equal(saved, layout())) {
        fail("DataLoader: samples, batch_size, shuffle, drop_last and shards were saved as ",
             Shape(saved.to_vector<std::int64_t>()), " but are ", Shape(layout().to_vector<std::int64_t>()));
    }
    const auto seed = reader.tensor_like("seed", scalar(0)).item<std::uint64_t>();
    const std::int64_t epoch = reader.count("epoch");
    const std::int64_t position = reader.count("position");
    if (position > size()) fail("DataLoader: the saved position ", position, " is past the ", size(), " batches");
    options_.seed = seed;
    epoch_ = epoch;
    position_ = position;
    resuming_ = true;
}

}  // namespace spool::training
