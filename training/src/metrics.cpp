#include <spool/training/metrics.hpp>

#include "common.hpp"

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

/// For each class. It is NaN for one that does not occur.
Tensor f1_by_class(std::string_view metric, const Tensor& predictions, const Tensor& labels) {
    const Tensor counts = confusion_matrix(predictions, as_labels(metric, predictions, labels)).to(DType::f64);
    return 2 * diagonal(counts) / (sum(counts, 0) + sum(counts, 1));
}

/// The chance that a member of the class scores higher than another sample. A tie counts half.
double area_for(std::int64_t label, const Tensor& scores, const Tensor& labels) {
    const Tensor own = masked_select(scores, labels == label),
                 others = sort(masked_select(scores, labels != label)).values;
    if (own.empty() || others.empty()) fail("roc_auc_score: needs samples with and without the label ", label);
    if (any(isnan(scores)).item<bool>()) return std::nan("");
    return share_of(searchsorted(others, own) + searchsorted(others, own, true)) / 2 /
           static_cast<double>(others.numel());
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

double f1_score(const Tensor& predictions, const Tensor& labels) {
    const Tensor scores = nan_to_num(f1_by_class("f1_score", predictions, labels));
    if (scores.numel() > 2) fail("f1_score: is for two classes, not ", scores.numel(), "; use macro_f1_score");
    return scores.numel() == 2 ? scores.at({1}) : 0;
}

double macro_f1_score(const Tensor& predictions, const Tensor& labels) {
    const Tensor scores = f1_by_class("macro_f1_score", predictions, labels);
    return mean(masked_select(scores, isfinite(scores))).item();
}

double roc_auc_score(const Tensor& scores, const Tensor& labels) {
    if (scores.dim() > 0 && scores.numel() == scores.size(0)) {
        const auto [column, truth] = as_columns("roc_auc_score", scores, labels);
        if (!all((truth == 0) | (truth == 1)).item<bool>())
            fail("roc_auc_score: one score a sample needs labels of 0 and 1");
        return area_for(1, column, truth);
    }
    Tensor chances = scores.detach().to(DType::f64);
    const Tensor truth = as_labels("roc_auc_score", chances, labels);
    if (!all((chances >= 0) & (chances <= 1)).item<bool>()) chances = log_softmax(chances, 1);
    double total = 0;
    for (std::int64_t label = 0; label < chances.size(1); ++label)
        total += area_for(label, select(chances, 1, label), truth);
    return total / static_cast<double>(chances.size(1));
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
