// Data sets, and their batches in a seeded order.
//
//     training::DataLoader loader({images, labels}, {.batch_size = 128, .shuffle = true});
//     for (const training::Batch& batch : loader) cross_entropy(net(batch[0]), batch[1]).backward();
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <optional>
#include <spool/named_tensors.hpp>
#include <spool/random.hpp>
#include <vector>

namespace spool::detail {
class EpochBatches;
}

namespace spool::training {

/// Tensors with one row for each sample, such as inputs and targets.
class Batch : public std::vector<Tensor> {
public:
    using vector::vector;
    Batch(std::vector<Tensor> tensors) : vector(std::move(tensors)) {}

    /// One of the tensors. Unlike a vector's, it throws past the end.
    const Tensor& operator[](std::size_t index) const { return at(checked(index)); }
    Tensor& operator[](std::size_t index) { return at(checked(index)); }

private:
    [[nodiscard]] std::size_t checked(std::size_t index) const;
};

/// Numbered samples. Copies and subsets share the data.
class Dataset {
public:
    /// Makes the batch for a vector of `i64` indices.
    using Fetch = std::function<Batch(const Tensor& indices)>;

    /// The rows of tensors whose first sizes agree. A batch is one gather from each.
    Dataset(std::vector<Tensor> tensors);
    Dataset(std::initializer_list<Tensor> tensors) : Dataset(std::vector(tensors)) {}
    /// A user's own data: `fetch` makes the batch for a vector of indices.
    Dataset(std::int64_t size, Fetch fetch);
    /// The same from a function that gives one sample's tensors, which are then stacked.
    static Dataset from_samples(std::int64_t size, std::function<std::vector<Tensor>(std::int64_t)> sample);

    /// The number of samples.
    [[nodiscard]] std::int64_t size() const { return size_; }
    /// The batch for a vector of indices.
    [[nodiscard]] Batch fetch(const Tensor& indices) const { return fetch_(indices); }
    /// Only these samples, numbered from 0.
    [[nodiscard]] Dataset subset(const Tensor& indices) const;
    /// Random parts that share no sample. The fractions add up to 1.
    [[nodiscard]] std::vector<Dataset> split(const std::vector<double>& fractions,
                                             Generator& generator = default_generator()) const;

private:
    std::int64_t size_ = 0;
    Fetch fetch_;
};

/// Makes another batch of the same samples, such as one of shifted images.
using BatchTransform = std::function<Batch(Batch batch, Generator& generator)>;

/// The options of `DataLoader`.
struct DataLoaderOptions {
    std::int64_t batch_size = 1;  ///< Samples in a batch.
    bool shuffle = false;         ///< Each epoch has an order of its own.
    bool drop_last = false;       ///< Leaves out a last batch that is short.
    /// By default drawn from the thread's generator when the loader is made.
    std::optional<std::uint64_t> seed{};
    /// Its generator follows from the seed, the epoch and the batch's place, and is the thread's default one meanwhile.
    BatchTransform transform{};
    /// How many batches another thread keeps ready. The data set's function and the transform then run on that thread.
    std::int64_t prefetch = 0;
    /// One for each sample. An epoch then draws as many samples as there are, with replacement, in proportion to these.
    Tensor sample_weights{};
};

/// Each loop over a loader is one epoch. After `load_state`, the next loop is the rest of the saved one.
class DataLoader {
public:
    /// Hands out the batches of one epoch.
    class Iterator {
    public:
        /// @{
        /// The usual members of an input iterator.
        using value_type = Batch;
        using difference_type = std::ptrdiff_t;

        const Batch& operator*() const { return batch_; }
        Iterator& operator++();
        void operator++(int) { ++*this; }
        bool operator==(std::default_sentinel_t /*end*/) const { return loader_ == nullptr; }
        /// @}

    private:
        friend class DataLoader;
        DataLoader* loader_ = nullptr;
        std::shared_ptr<detail::EpochBatches> batches_;
        Batch batch_;
    };

    explicit DataLoader(Dataset dataset, const DataLoaderOptions& options = {});

    /// Starts an epoch, or goes on with a loaded one.
    Iterator begin();
    /// Where the epoch ends.
    [[nodiscard]] std::default_sentinel_t end() const { return {}; }

    /// The data that it draws from.
    [[nodiscard]] const Dataset& dataset() const { return dataset_; }
    /// Batches in an epoch.
    [[nodiscard]] std::int64_t size() const;
    /// The epochs that have ended.
    [[nodiscard]] std::int64_t epoch() const { return epoch_; }
    /// The batches of this epoch that have been handed out.
    [[nodiscard]] std::int64_t position() const { return position_; }
    /// Samples in the latest batch.
    [[nodiscard]] std::int64_t batch_samples() const { return batch_samples_; }
    /// Moves on to the next epoch if one is under way, also after `load_state`.
    void drop_open_epoch();

    /// Makes this one of `count` loaders that share each batch of `count * batch_size` samples. They divide a short
    /// one as evenly as they can, so a share may have no rows.
    void set_shard(std::int64_t index, std::int64_t count);

    /// The seed, the epoch and the position.
    [[nodiscard]] NamedTensors state() const;
    /// The data's size and the options must be those that were saved.
    void load_state(const NamedTensors& state);

private:
    [[nodiscard]] Tensor layout() const;

    Dataset dataset_;
    DataLoaderOptions options_;
    std::int64_t shard_ = 0;
    std::int64_t shards_ = 1;
    std::int64_t epoch_ = 0;
    std::int64_t position_ = 0;
    std::int64_t batch_samples_ = 0;
    bool resuming_ = false;
};

}  // namespace spool::training
