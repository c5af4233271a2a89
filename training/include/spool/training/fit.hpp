// The usual training loop, made of the public pieces.
//
//     const auto loss = [&](const training::Batch& batch) { return cross_entropy(net(batch[0]), batch[1]); };
//     training::fit(net, optimizer, loader, loss, {.epochs = 10, .progress = &std::cerr});
#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <iosfwd>
#include <optional>
#include <spool/training/checkpoint.hpp>
#include <spool/training/evaluate.hpp>
#include <spool/training/replicas.hpp>
#include <spool/training/summary_writer.hpp>

namespace spool::training {

/// When `fit` ends a run that has stopped improving.
struct EarlyStoppingOptions {
    std::int64_t patience = 5;       ///< The run ends after this many epochs in a row without progress.
    double min_delta = 0;            ///< Progress is a change of more than this.
    std::string metric{};            ///< By default the validation loss or, without validation, the training loss.
    std::optional<bool> maximize{};  ///< Whether higher is better. A named metric needs it.
    bool restore_best = true;        ///< Unless it is interrupted, the run ends with the best epoch's weights.
};

/// What `on_batch` is told. Both counts start at 0.
struct BatchReport {
    std::int64_t epoch;  ///< In the run.
    std::int64_t batch;  ///< In the epoch.
    double loss;         ///< This batch's.
    bool stepped;        ///< Whether the optimizer took a step after it.
};

/// The options of `fit`.
struct FitOptions {
    std::int64_t epochs = 1;  ///< In all, with those of a resumed run.
    /// Evaluated after each epoch. A plateau schedule follows its loss or, without it, the training loss.
    const DataLoader* validation = nullptr;
    std::vector<Metric> metrics{};                         ///< Measured on the validation data.
    BatchFunction predict{};                               ///< As in `EvaluateOptions`.
    optim::Clipper* clipper = nullptr;                     ///< Applied before each step.
    std::int64_t accumulate = 1;                           ///< Batches in a step. An epoch's last step may have fewer.
    std::optional<EarlyStoppingOptions> early_stopping{};  ///< By default all epochs run.

    std::filesystem::path checkpoint{};  ///< Written after each epoch, and on a stop request.
    bool resume = false;                 ///< Goes on from the checkpoint, if that file exists.
    std::int64_t checkpoint_every = 0;   ///< If not 0, also written after so many batches.
    /// Read after each batch. A signal handler or a callback may set it.
    const std::atomic<bool>* stop = nullptr;

    std::function<void(const BatchReport&)> on_batch{};  ///< Called after each batch.
    std::function<void(const History&)> on_epoch{};      ///< Called after each epoch.
    std::ostream* progress = nullptr;                    ///< Gets a bar, and a line for each epoch.

    Replicas* replicas = nullptr;  ///< Callbacks run on every rank; only rank 0 validates, reports and saves.
    /// Throws if the first batch uses a parameter, a buffer or a sublayer that the model's tree does not list, or if
    /// the optimizer holds a parameter that the model has dropped.
    bool audit = true;
    std::string plateau_metric{};  ///< What a plateau schedule follows, in place of the loss.
    /// Weights each batch in a step, among ranks and in the losses. A batch that counts 0 is passed over.
    BatchCount count{};
    /// Gets each batch's loss, each step's rate and gradient norm, and each epoch's record.
    SummaryWriter* summary = nullptr;
    bool histograms = false;  ///< Whether it also gets a histogram of each trainable parameter after each epoch.
    optim::MovingAverage* moving_average = nullptr;  ///< Updated after each step, and kept in the checkpoint.
    /// Any other state of the run. The checkpoint keeps it, and resuming replaces it before the first batch.
    NamedTensors* extra = nullptr;
};

/// Trains `model` to minimize `loss` over the loader's batches.
///
/// A model in eval mode is switched to training for the run; in one that is training, parts in eval mode stay so.
/// A step whose gradient is not finite is skipped, counted in the history and reported on the progress stream. It
/// leaves the buffers as they were, and so does a batch that would make one infinite. An optimizer such as
/// L-BFGS evaluates a step's batches again as often as it needs, with the same random numbers.
History fit(nn::Module& model, optim::Optimizer& optimizer, DataLoader& loader, const BatchFunction& loss,
            const FitOptions& options = {});

}  // namespace spool::training
