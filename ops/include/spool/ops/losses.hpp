// Losses. Each takes the prediction, then the target, and is differentiable in every floating argument.
//
//     Tensor loss = cross_entropy(logits, labels, {.label_smoothing = 0.1});
#pragma once

#include <spool/tensor.hpp>

namespace spool {

/// What becomes of the losses of the single elements or samples. `batchmean` divides their sum by the size of the
/// first dimension.
enum class Reduction : std::uint8_t { none, mean, sum, batchmean };

/// The options of `mse_loss` and `l1_loss`.
struct LossOptions {
    Reduction reduction = Reduction::mean;  ///< How the single losses are combined.
};

/// The options of `huber_loss`.
struct HuberLossOptions {
    Reduction reduction = Reduction::mean;  ///< How the single losses are combined.
    double delta = 1;                       ///< The error at which the loss turns linear.
};

/// The options of `smooth_l1_loss`.
struct SmoothL1LossOptions {
    Reduction reduction = Reduction::mean;  ///< How the single losses are combined.
    double beta = 1;                        ///< The error at which the loss turns linear.
};

/// The squared error. Here, in the next three and in `kl_div`, either of `x` and `target` may broadcast to the other.
/// Shapes that would both grow, such as [n, 1] and [n], are an error.
Tensor mse_loss(const Tensor& x, const Tensor& target, const LossOptions& options = {});
/// The absolute error.
Tensor l1_loss(const Tensor& x, const Tensor& target, const LossOptions& options = {});
/// Half the squared error up to `delta`, and linear beyond.
Tensor huber_loss(const Tensor& x, const Tensor& target, const HuberLossOptions& options = {});
/// The Huber loss divided by its threshold, `beta`. At 0 it is `l1_loss`.
Tensor smooth_l1_loss(const Tensor& x, const Tensor& target, const SmoothL1LossOptions& options = {});

/// The options of `cross_entropy`.
struct CrossEntropyOptions {
    Tensor weight{};                        ///< One for each class. A mean over indices divides by their total weight.
    std::int64_t ignore_index = -100;       ///< Samples of this class do not count. If none counts, the loss is 0.
    Reduction reduction = Reduction::mean;  ///< How the single losses are combined.
    double label_smoothing = 0;             ///< The share of each target that is spread evenly over the classes.
};

/// The options of `nll_loss`.
struct NllLossOptions {
    Tensor weight{};                        ///< One for each class. A mean divides by the samples' total weight.
    std::int64_t ignore_index = -100;       ///< Samples of this class do not count.
    Reduction reduction = Reduction::mean;  ///< How the single losses are combined.
};

/// `x` holds logits, as [classes] or [batch, classes, ...]. `target` holds class indices, in that shape without the
/// classes, or probabilities in the shape of `x`.
Tensor cross_entropy(const Tensor& x, const Tensor& target, const CrossEntropyOptions& options = {});
/// The same for log-probabilities and class indices.
Tensor nll_loss(const Tensor& x, const Tensor& target, const NllLossOptions& options = {});

/// The options of `binary_cross_entropy`.
struct BinaryCrossEntropyOptions {
    Tensor weight{};                        ///< Broadcasts to the input.
    Reduction reduction = Reduction::mean;  ///< How the single losses are combined.
};

/// The options of `binary_cross_entropy_with_logits`.
struct BinaryCrossEntropyWithLogitsOptions {
    Tensor weight{};                        ///< Broadcasts to the input.
    Reduction reduction = Reduction::mean;  ///< How the single losses are combined.
    Tensor pos_weight{};                    ///< Scales the term of the positive class. Broadcasts to the input.
};

/// `x` holds probabilities, and `target` has its shape. Logarithms stop at -100, so the loss stays finite.
Tensor binary_cross_entropy(const Tensor& x, const Tensor& target, const BinaryCrossEntropyOptions& options = {});
/// The same for `sigmoid(x)`, and accurate for any `x`.
Tensor binary_cross_entropy_with_logits(const Tensor& x, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options = {});

/// The options of `kl_div`.
struct KlDivOptions {
    Reduction reduction = Reduction::mean;  ///< `batchmean` gives the divergence as mathematics defines it.
    bool log_target = false;                ///< Whether the target holds logarithms too.
};

/// `target * (log(target) - x)`, where `x` holds log-probabilities.
Tensor kl_div(const Tensor& x, const Tensor& target, const KlDivOptions& options = {});

/// The options of `ctc_loss`.
struct CtcLossOptions {
    std::int64_t blank = 0;                 ///< The class that stands for no label.
    Reduction reduction = Reduction::mean;  ///< The mean first divides each loss by its target's length.
    bool zero_infinity = false;             ///< Makes the loss 0, not infinite, where too few frames fit the target.
};

/// Connectionist temporal classification: minus the log-likelihood of each target, over all its alignments with the
/// frames. `log_probs` is [frames, batch, classes] or [frames, classes]. `targets` has a padded row for each sample, or
/// is all of them end to end. The lengths are `i64`, and nothing past them is read.
Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcLossOptions& options = {});

}  // namespace spool
