#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <spool/detail/first_draw.hpp>
#include <spool/training/data.hpp>
#include <thread>

#include "common.hpp"

namespace spool {
namespace detail {

using training::Batch;

/// The batches of one epoch. Each follows from its position alone, so it may be made early, and on another thread.
struct EpochPlan {
    [[nodiscard]] Tensor indices_at(std::int64_t position) const {
        const std::int64_t whole = options.batch_size * shards;
        const std::int64_t start = position * whole;
        const std::int64_t count = std::min(whole, order.numel() - start);
        const auto bound = [&](std::int64_t share) { return start + (count * share + shards - 1) / shards; };
        return slice(order, 0, bound(shard), bound(shard + 1));
    }

    /// `on_draw` is called if the data set asks for the thread's generator.
    [[nodiscard]] Batch batch_at(std::int64_t position, const std::function<void()>* on_draw = nullptr) const {
        const Tensor indices = indices_at(position);
        Batch batch = [&] {
            const Replace<const std::function<void()>*> watching(before_first_draw, on_draw);
            return dataset.fetch(indices);
        }();

        if (!options.transform || indices.empty()) return batch;
        // The epoch's order comes from the stream with its number, and the batches' seeds from the complement.
        const Generator seeds(*options.seed, ~static_cast<std::uint64_t>(epoch));
        const Generator::Block bits = seeds.peek(static_cast<std::uint64_t>(position * shards + shard));
        const Generator own(std::uint64_t{bits[0]} << 32 | bits[1], std::uint64_t{bits[2]} << 32 | bits[3]);
        const Replace<Generator> for_this_batch(default_generator(), own);
        return options.transform(std::move(batch), default_generator());
    }

    training::Dataset dataset;
    training::DataLoaderOptions options;
    Tensor order;
    std::int64_t epoch, batches, shard, shards;
};

/// A thread that stays some batches ahead of the loop.
class Prefetcher {
public:
    Prefetcher(const EpochPlan& plan, std::int64_t first)
        : next(first), thread_(&Prefetcher::work, this, std::cref(plan), first, grad_enabled()) {}

    ~Prefetcher() {
        const std::scoped_lock lock(mutex_);
        stops_ = true;
        changed_.notify_all();
    }

    /// Throws what making the batch threw, and has no next one then.
    Batch take() {
        std::unique_lock lock(mutex_);
        lent_ = &default_generator();
        changed_.notify_all();
        changed_.wait(lock, [this] { return !ready_.empty(); });
        lent_ = nullptr;
        Made made = std::move(ready_.front());
        ready_.pop_front();
        changed_.notify_all();
        next = made.error ? -1 : next + 1;
        if (made.error) std::rethrow_exception(made.error);
        return std::move(made.batch);
    }

    const pid_t process = getpid();
    std::int64_t next;

private:
    struct Made {
        Batch batch;
        std::exception_ptr error;
    };

    void work(const EpochPlan& plan, std::int64_t first, bool records) {
        const SingleThreaded alone;  // The kernels' threads are busy with the model.
        const GradMode mode(records);
        for (std::int64_t position = first; position < plan.batches; ++position) {
            Made made;
            // A data set that draws must get the numbers that the loop's thread has when it asks for this batch.
            Generator* borrowed = nullptr;
            const std::function<void()> borrow = [&] {
                std::unique_lock lock(mutex_);
                changed_.wait(lock, [&] { return (borrowed = ready_.empty() ? lent_ : nullptr) || stops_; });
                if (borrowed) default_generator() = *borrowed;
            };
            try {
                made.batch = plan.batch_at(position, &borrow);
            } catch (...) {
                made.error = std::current_exception();
            }
            if (borrowed) *borrowed = default_generator();
            std::unique_lock lock(mutex_);
            ready_.push_back(std::move(made));
            changed_.notify_all();
            if (ready_.back().error) return;
            changed_.wait(lock, [&] { return stops_ || std::ssize(ready_) < plan.options.prefetch; });
            if (stops_) return;
        }
    }

    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<Made> ready_;
    Generator* lent_ = nullptr;  // The loop's, while it waits for a batch.
    bool stops_ = false;
    std::jthread thread_;  // Last, so that it is joined while the others live.
};

class EpochBatches {
public:
    explicit EpochBatches(EpochPlan given) : plan(std::move(given)) {}

    Batch take(std::int64_t position) {
        if (plan.options.prefetch == 0) return plan.batch_at(position);
        if (prefetcher_ && (prefetcher_->next != position || prefetcher_->process != getpid())) prefetcher_.reset();
        if (!prefetcher_) prefetcher_.reset(new Prefetcher(plan, position));
        return prefetcher_->take();
    }

    const EpochPlan plan;

private:
    /// The child of a fork has no such thread to wait for, and its lock may be held for good.
    static void stop(Prefetcher* prefetcher) {
        if (prefetcher->process == getpid()) delete prefetcher;
    }

    std::unique_ptr<Prefetcher, decltype(&stop)> prefetcher_{nullptr, stop};
};

}  // namespace detail

namespace training {

using detail::fail;

DataLoader::DataLoader(Dataset dataset, const DataLoaderOptions& options)
    : dataset_(std::move(dataset)), options_(options) {
    detail::require_positive("DataLoader", "batch_size", options.batch_size);
    detail::require_not_negative("DataLoader", "prefetch", options.prefetch);
    if (const Tensor& weights = options.sample_weights; weights.defined()) {
        if (weights.shape() != Shape{dataset_.size()})
            fail<ShapeError>("DataLoader: needs sample_weights of [", dataset_.size(), "], not ", weights.shape());
        if (!all((weights >= 0) & isfinite(weights)).item<bool>() || !any(weights).item<bool>())
            fail("DataLoader: sample_weights must be finite and at least 0, and not all 0");
        options_.sample_weights = weights.detach().to(DType::f64);
        options_.shuffle = true;
    }
    options_.batch_size = std::min(options.batch_size, dataset_.size() + 1);  // The same batches, and no overflow.
    if (!options_.seed)
        options_.seed =
            options_.shuffle || options.transform ? randint(0, std::int64_t{1} << 62, {}).item<std::uint64_t>() : 0;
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
    const Tensor order = options_.sample_weights.defined()
                             ? multinomial(options_.sample_weights, dataset_.size(), true, generator)
                         : options_.shuffle ? randperm(dataset_.size(), generator)
                                            : arange(dataset_.size());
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
    const std::int64_t order = options_.sample_weights.defined() ? 2 : options_.shuffle;
    return tensor<std::int64_t>({dataset_.size(), options_.batch_size, order, options_.drop_last, shards_});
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
        fail("DataLoader: samples, batch_size, shuffle (2 with weights), drop_last and shards were saved as ",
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

}  // namespace training
}  // namespace spool
