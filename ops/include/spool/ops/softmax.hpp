// Scores to probabilities along one dimension, without overflow.
#pragma once

#include <spool/tensor.hpp>

namespace spool {

/// `exp(x)` divided by its sum along `dim`. Where every score is `-inf`, the probabilities and their gradient are
/// zeros.
Tensor softmax(Tensor x, std::int64_t dim);
/// The logarithm of `softmax`, accurate also where a probability is tiny.
Tensor log_softmax(Tensor x, std::int64_t dim);
/// `softmax(-x, dim)`.
Tensor softmin(Tensor x, std::int64_t dim);

}  // namespace spool
