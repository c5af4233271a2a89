// Normalization by the neighbouring channels.
#include <spool/ops/normalization.hpp>

#include "support/common.hpp"

namespace spool {

using namespace detail;

Tensor local_response_norm(const Tensor& x, std::int64_t size, const LocalResponseNormOptions& options) {
    Op op("local_response_norm", x, attribute("size", size), attribute("alpha", options.alpha),
          attribute("beta", options.beta), attribute("k", options.k));
    if (x.dim() < 2) op.fail("needs [batch, channels, ...], not ", x.shape());
    if (size < 1) op.fail<Error>("the size must be positive, not ", size);
    if (!is_floating(wider(x.dtype()))) op.fail<Error>("needs floats, not ", x.dtype());
    const std::int64_t channels = x.size(1);
    const std::int64_t before = std::min(size / 2, channels);
    const std::int64_t after = std::min((size - 1) / 2, channels);
    const Tensor squares = pad(square(x), margins_along(1, x.dim(), before, after));
    Tensor sums = narrow(squares, 1, 0, channels);
    for (std::int64_t shift = 1; shift <= before + after; ++shift)
        sums = std::move(sums) + narrow(squares, 1, shift, channels);
    return op.result(x * pow(std::move(sums) * (options.alpha / static_cast<double>(size)) + options.k, -options.beta));
}

}  // namespace spool
