// Measures of predictions against targets. A class is predicted by scores of [samples, classes], or by its index.
#pragma once

#include <cstdint>
#include <optional>
#include <spool/tensor.hpp>

namespace spool::training {

/// The share of samples whose class was predicted.
double accuracy(const Tensor& predictions, const Tensor& labels);
/// The share of samples whose label has one of the `k` highest scores.
double top_k_accuracy(const Tensor& scores, const Tensor& labels, std::int64_t k);
/// Counts in `i64`, with a row for each true class and a column for each predicted one.
Tensor confusion_matrix(const Tensor& predictions, const Tensor& labels, std::optional<std::int64_t> classes = {});
/// The harmonic mean of the precision and the recall of class 1 of two, or 0 if that class does not occur.
double f1_score(const Tensor& predictions, const Tensor& labels);
/// The mean of that score over all classes that are true or predicted for a sample.
double macro_f1_score(const Tensor& predictions, const Tensor& labels);
/// The area under the ROC curve, for one score a sample and labels of 0 and 1. With scores for several classes it is
/// the mean over each class against the rest, after a softmax unless they all lie from 0 to 1. Each class needs a
/// sample.
double roc_auc_score(const Tensor& scores, const Tensor& labels);

/// The mean of `|prediction - target|`. The shapes are equal, except that [samples, 1] may meet [samples].
double mean_absolute_error(const Tensor& predictions, const Tensor& targets);
/// The share of the variance that is explained, as the mean over the targets' columns. A constant column scores 1 if it
/// is met exactly, and otherwise 0. The shapes are as for `mean_absolute_error`.
double r2_score(const Tensor& predictions, const Tensor& targets);

}  // namespace spool::training
