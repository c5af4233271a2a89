// Linear maps that work on one axis at a time, where each output weighs a run of neighbouring inputs. Average pooling
// and every mode of interpolation are such maps.
#pragma once

#include <functional>

#include "support/windows.hpp"

namespace spool::detail {

/// A banded matrix from the inputs along an axis to its outputs.
struct Bands {
    PoolVector<Interval> sources;  ///< For each output, the inputs that it reads. Neither bound ever falls.
    PoolVector<double> weights;    ///< Of those inputs, one output after another. If empty, all are 1.
};

/// Brings the last axes of a floating `x` to `sizes`, where `bands_of(a)` maps number `a` of them. Differentiable.
Tensor resample(const Tensor& x, const Dims& sizes, const std::function<Bands(std::int64_t)>& bands_of);

/// The mean of each of `sizes` windows that cover the last axes of a floating `x` evenly.
Tensor adaptive_means(const Tensor& x, const Dims& sizes);

}  // namespace spool::detail
