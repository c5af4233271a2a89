// The discrete Fourier transform on raw memory.
#pragma once

#include <spool/detail/composing.hpp>

namespace spool::detail {

/// Pads `in` with zeros to `n` along `dim`, and fills `out` with the first entries of its transform. Each side has a
/// real part and perhaps an imaginary one, contiguous and not empty.
using FourierKernel = void(const Tensors& in, const Tensors& out, Index dim, Index n, bool inverse, double scale);
FourierKernel& fourier_kernel(float);
FourierKernel& fourier_kernel(double);

}  // namespace spool::detail
