// Linear maps that work on one axis at a time, where each output weighs a run of neighbouring inputs. Average pooling
// and every mode of interpolation are such maps.
#pragma once

#include "support/common.hpp"
#include "support/windows.hpp"

namespace spool::detail {

/// A banded matrix from the inputs along an axis to its outputs.
struct Bands {
    PoolVector<Interval> sources;  ///< For each output, the inputs that it reads. Neither bound ever falls.
    PoolVector<double> weights;    ///< Of those inputs, one output after another. If empty, all are 1.
};

/// Those of each axis. A node or a trace keeps them without a copy.
using SharedBands = std::shared_ptr<PoolVector<Bands>>;

inline SharedBands new_bands(Index rank) {
    return std::allocate_shared<PoolVector<Bands>>(PoolAllocator<Bands>(), rank);
}

/// Maps the last axes of `x`, which is not empty.
Tensor apply_bands(const Tensor& x, const SharedBands& axes);

/// Brings the last axes of a floating `x` to `sizes`. `add(bands, a, o)` adds output `o` of axis `a`. Differentiable.
template <class Add>
Tensor resample(const Tensor& x, const Dims& sizes, const Add& add) {
    const Shape shape = with_last_sizes(x.shape(), sizes);
    if (shape.numel() == 0) return unrelated_zeros(shape, x.dtype(), {x});
    const SharedBands axes = new_bands(sizes.rank());
    for (Index a = 0; a < sizes.rank(); ++a) {
        (*axes)[a].sources.reserve(static_cast<std::size_t>(sizes[a]));
        for (Index o = 0; o < sizes[a]; ++o) add((*axes)[a], a, o);
    }
    return apply_bands(x, axes);
}

/// The mean of each of `sizes` windows that cover the last axes of a floating `x` evenly.
Tensor adaptive_means(const Tensor& x, const Dims& sizes);

}  // namespace spool::detail
