// Dropout, and draws from common distributions. `rand`, `randn`, `randint` and `randperm` are in <spool/random.hpp>.
// A draw has no history: for a gradient through one, write `mean + deviation * randn_like(mean)`.
#pragma once

#include <spool/random.hpp>

namespace spool {

/// In training, zeroes each element with probability `p` and divides the others by `1 - p`. Otherwise gives `x`.
Tensor dropout(Tensor x, double p = 0.5, bool training = true, Generator& generator = default_generator());

/// Uniform on [low, high).
Tensor uniform(const Shape& shape, double low, double high, DType dtype = DType::f32,
               Generator& generator = default_generator());
Tensor uniform(const Shape& shape, double low, double high, Generator& generator);

/// Gaussian, with this mean and standard deviation.
Tensor normal(const Shape& shape, double mean, double deviation, DType dtype = DType::f32,
              Generator& generator = default_generator());
Tensor normal(const Shape& shape, double mean, double deviation, Generator& generator);

/// 1 with each of the probabilities and otherwise 0, in their type.
Tensor bernoulli(const Tensor& probabilities, Generator& generator = default_generator());

/// Indices along the last dimension, drawn in proportion to `weights`. That dimension gets the size `num_samples`.
Tensor multinomial(const Tensor& weights, std::int64_t num_samples, bool replacement = false,
                   Generator& generator = default_generator());

/// One index along the last dimension, with the probabilities `softmax(logits)`. That dimension is dropped.
Tensor categorical(const Tensor& logits, Generator& generator = default_generator());

}  // namespace spool
