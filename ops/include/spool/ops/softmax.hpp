// Scores to probabilities along one dimension, without overflow.
#pragma once

#include <spool/tensor.hpp>

namespace spool {

/// Where every score is `-inf`, the probabilities and their gradient are zeros.
Tensor softmax(Tensor x, std::int64_t dim);
Tensor log_softmax(Tensor x, std::int64_t dim);
/// `softmax(-x, dim)`.
Tensor softmin(Tensor x, std::int64_t dim);

}  // namespace spool
