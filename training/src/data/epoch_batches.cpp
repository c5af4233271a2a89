#include "data/epoch_batches.hpp"

#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <spool/detail/first_draw.hpp>
#include <spool/detail/nesting.hpp>
#include <spool/grad_mode.hpp>
#include <spool/ops/slices.hpp>
#include <spool/threads.hpp>
#include <thread>

namespace spool::detail {

using training::Batch;

Tensor EpochPlan::indices_at(std::int64_t position) const {
    const std::int64_t whole = options.batch_size * shards;
    const std::int64_t start = position * whole;
    const std::int64_t count = std::min(whole, order.numel() - start);
    const auto bound = [&](std::int64_t share) { return start + (count * share + shards - 1) / shards; };
    return slice(order, 0, bound(shard), bound(shard + 1));
}

Batch EpochPlan::batch_at(std::int64_t position, const std::function<void()>* on_draw) const {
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

/// A thread that stays some batches ahead of the loop.
class EpochBatches::Prefetcher {
public:
    struct Made {
        Batch batch;
        std::exception_ptr error;
    };

    Prefetcher(const EpochPlan& plan, std::int64_t first)
        : next(first), thread_([this, &plan, first, records = grad_enabled()] { work(plan, first, records); }) {}

    ~Prefetcher() {
        change([this] { stops_ = true; });
        thread_.join();
    }

    Made take() {
        change([this] { lent_ = &default_generator(); });
        wait_until([this] { return !ready_.empty(); });
        Made made;
        change([&] {
            lent_ = nullptr;

            made = std::move(ready_.front());
            ready_.pop_front();
        });
        ++next;
        return made;
    }

    const pid_t process = getpid();
    std::int64_t next;

private:
    void work(const EpochPlan& plan, std::int64_t first, bool records) {
        const SingleThreaded alone;  // The kernels' threads are busy with the model.
        const GradMode mode(records);
        for (std::int64_t position = first; position < plan.batches; ++position) {
            bool stops = false;
            wait_until([&] { return (stops = stops_) || std::ssize(ready_) < plan.options.prefetch; });
            if (stops) return;
            Made made;
            // A data set that draws must get the numbers that the loop's thread has when it asks for this batch.
            Generator* borrowed = nullptr;
            const std::function<void()> borrow = [&] {
                wait_until([&] { return (borrowed = ready_.empty() ? lent_ : nullptr) || stops_; });
                if (borrowed) default_generator() = *borrowed;
            };
            try {
                made.batch = plan.batch_at(position, &borrow);
            } catch (...) {
                made.error = std::current_exception();
            }
            if (borrowed) *borrowed = default_generator();
            const bool is_last = made.error != nullptr;
            change([&] { ready_.push_back(std::move(made)); });
            if (is_last) return;
        }
    }

    template <class Condition>
    void wait_until(const Condition& holds) {
        std::unique_lock lock(mutex_);
        changed_.wait(lock, holds);
    }

    template <class Action>
    void change(const Action& action) {
        const std::scoped_lock lock(mutex_);
        action();
        changed_.notify_all();
    }

    std::mutex mutex_;
    std::condition_variable changed_;
    std::deque<Made> ready_;
    Generator* lent_ = nullptr;  // The loop's, while it waits for a batch.
    bool stops_ = false;

    std::thread thread_;
};

EpochBatches::EpochBatches(EpochPlan given) : plan(std::move(given)) {}

EpochBatches::~EpochBatches() { stop_prefetching(); }

void EpochBatches::stop_prefetching() {
    // The child of a fork has no such thread to wait for, and its lock may be held for good.
    if (prefetcher_ && prefetcher_->process != getpid()) std::ignore = prefetcher_.release();
    prefetcher_.reset();
}

Batch EpochBatches::take(std::int64_t position) {
    if (plan.options.prefetch == 0) return plan.batch_at(position);
    if (!prefetcher_ || prefetcher_->next != position || prefetcher_->process != getpid()) {
        stop_prefetching();
        prefetcher_ = std::make_unique<Prefetcher>(plan, position);
    }
    Prefetcher::Made made = prefetcher_->take();
    if (made.error) {
        stop_prefetching();
        std::rethrow_exception(made.error);
    }
    return std::move(made.batch);
}

}  // namespace spool::detail
