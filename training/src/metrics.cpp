#include <spool/detail/fail.hpp>
#include <spool/ops.hpp>
#include <spool/training/metrics.hpp>

namespace spool::training {
namespace {

using detail::fail;

Tensor as_labels(std::string_view metric, const Tensor& predictions, const Tensor& labels) {
    const bool are_scores = is_floating(predictions.dtype());
    if (is_floating(labels.dtype()) || labels.dim() != 1 || predictions.dim() != (are_scores ? 2 : 1) ||
        predictions.size(0) != labels.size(0) || (are_scores && predictions.size(1) < 2)) {
        fail<ShapeError>(metric,
                         ": needs scores for two classes or more, or indices, and an integer label for each row, not ",
                         predictions.dtype(), " ", predictions.shape(), " and ", labels.dtype(), " ", labels.shape());
    }
    const Tensor truth = labels.to(DType::i64);
    const Tensor strays =
        are_scores ? masked_select(truth, logical_or(truth < 0, truth >= predictions.size(1))) : zeros({0});
    if (!strays.empty())
        fail<ShapeError>(metric, ": there is no class ", strays.at<std::int64_t>({0}), " among ", predictions.size(1));
    return truth;
}

Tensor chosen(const Tensor& predictions) {
    return is_floating(predictions.dtype()) ? argmax(predictions, 1) : predictions.to(DType::i64);
}

double share_of(const Tensor& hits) { return mean(hits.to(DType::f64)).item(); }

/// Both as f64 matrices with a row for each sample.
std::pair<Tensor, Tensor> as_columns(std::string_view metric, const Tensor& predictions, const Tensor& targets) {
    const auto matrix = [](const Tensor& x) { return x.dim() == 1 ? unsqueeze(x, 1) : x; };
    if (targets.dim() == 0 || matrix(predictions).shape() != matrix(targets).shape()) {
        fail<ShapeError>(metric, ": needs equal shapes with a row for each sample: ", predictions.shape(), " and ",
                         targets.shape());
    }
    const auto columns = [&](const Tensor& x) { return flatten(matrix(x.detach().to(DType::f64)), 1); };
    return {columns(predictions), columns(targets)};
}

}  // namespace

double accuracy(const Tensor& predictions, const Tensor& labels) {
    const Tensor truth = as_labels("accuracy", predictions, labels);
    return share_of(chosen(predictions) == truth);
}

double top_k_accuracy(const Tensor& scores, const Tensor& labels, std::int64_t k) {
    const Tensor truth = as_labels("top_k_accuracy", scores, labels);
    return share_of(any(topk(scores.detach(), k, 1).indices == unsqueeze(truth, 1), 1));
}

Tensor confusion_matrix(const Tensor& predictions, const Tensor& labels, std::optional<std::int64_t> classes) {
    const Tensor truth = as_labels("confusion_matrix", predictions, labels);
    const Tensor guess = chosen(predictions);
    const Tensor both = cat({truth, guess});
    const std::int64_t least = both.empty() ? 0 : amin(both).item<std::int64_t>();
    const std::int64_t greatest = both.empty() ? -1 : amax(both).item<std::int64_t>();
    const std::int64_t count =
        classes.value_or(is_floating(predictions.dtype()) ? predictions.size(1) : std::min(greatest, max_elements) + 1);
    if (least < 0 || greatest >= count) {
        fail<ShapeError>("confusion_matrix: there is no class ", least < 0 ? least : greatest, " among ", count);
    }
    const Tensor empty = zeros({count, count}, DType::i64);
    return reshape(index_add(flatten(empty), 0, truth * count + guess, 1), empty.shape());
}

double mean_absolute_error(const Tensor& predictions, const Tensor& targets) {
    const auto [guess, truth] = as_columns("mean_absolute_error", predictions, targets);
    return mean(abs(guess - truth)).item();
}

double r2_score(const Tensor& predictions, const Tensor& targets) {
    const auto [guess, truth] = as_columns("r2_score", predictions, targets);
    const Tensor missed = sum(square(guess - truth), 0);
    const Tensor spread = sum(square(truth - mean(truth, 0)), 0);
    const Tensor constant = all(truth == slice(truth, 0, 0, 1), 0);
    return mean(where(constant, missed == 0, 1 - missed / spread)).item();
}

}  // namespace spool::training
