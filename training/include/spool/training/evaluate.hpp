// Running a model over data in eval mode, with nothing recorded. The mode holds for the calling thread alone, so any
// number of threads may do this at once, whichever mode the model is in.
//
//     const double score = training::accuracy(training::predict(net, images), labels);
#pragma once

#include <functional>
#include <map>
#include <spool/nn/module.hpp>
#include <spool/training/data.hpp>
#include <string>
#include <vector>

namespace spool::training {

/// Gives a batch's loss, as the mean over its samples, or a model's output for it.
using BatchFunction = std::function<Tensor(const Batch&)>;

/// Gives what a batch's loss is the mean over, if not its samples: its tokens without padding, say. It may be 0.
using BatchCount = std::function<double(const Batch&)>;

/// A named measure, such as `{"accuracy", training::accuracy}`. It sees all predictions at once, and each batch's last
/// tensor as targets.
struct Metric {
    std::string name;  ///< Its key in results and histories.
    /// Gives one number for all samples.
    std::function<double(const Tensor& predictions, const Tensor& targets)> measure;
};

/// The options of `evaluate`.
struct EvaluateOptions {
    std::vector<Metric> metrics{};  ///< What to measure besides the loss.
    /// The predictions for the metrics. By default the model, if it is a layer, on the batch's first tensor. Where the
    /// loss makes that call once, its output serves the metrics too.
    BatchFunction predict{};
    BatchCount count{};  ///< Weights each batch's loss. By default its samples.
};

/// What `evaluate` gives.
struct Evaluation {
    double loss = 0;                        ///< The mean over samples, or over what `count` counts.
    std::map<std::string, double> metrics;  ///< By name.
};

/// The mean loss and the metrics, from one pass over a copy of `loader`.
Evaluation evaluate(nn::Module& model, DataLoader loader, const BatchFunction& loss,
                    const EvaluateOptions& options = {});

/// The outputs for all rows of `inputs`, in their order.
Tensor predict(nn::Layer& model, const Tensor& inputs, std::int64_t batch_size = 256);
/// The same for any module, in the loader's order.
Tensor predict(nn::Module& model, DataLoader loader, const BatchFunction& output);

}  // namespace spool::training
