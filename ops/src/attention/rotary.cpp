#include <spool/ops/attention.hpp>

#include "support/common.hpp"

namespace spool {

using namespace detail;

Tensor rotary_embedding(const Tensor& x, const Tensor& positions, const RotaryOptions& options) {
    if (is_bf16(x)) return rotary_embedding(widen(x), positions, options);
    Op op("rotary_embedding", x, positions, options.frequencies, attribute("base", options.base),
          attribute("interleaved", options.interleaved));
    require_floating(op.name(), x);
    if (x.dim() == 0 || x.size(-1) % 2 != 0) op.fail("needs a last dimension of even size, not ", x.shape());
    if (const Shape rows(x.shape().begin(), x.shape().end() - 1); !broadcasts_to(positions.shape(), rows)) {
        op.fail("positions of ", positions.shape(), " do not broadcast to ", rows, ", for an input of ", x.shape());
    }
    const std::int64_t pairs = x.size(-1) / 2;
    Tensor frequencies = options.frequencies;
    if (!frequencies.defined()) {
        if (!(options.base > 0 && std::isfinite(options.base)))
            op.fail<Error>("the base must be positive and finite, not ", options.base);
        frequencies = exp(arange(pairs, DType::f64) * (-std::log(options.base) / static_cast<double>(pairs)));
    } else if (frequencies.shape() != Shape{pairs}) {
        op.fail("an input of ", x.shape(), " needs frequencies of [", pairs, "], not ", frequencies.shape());
    }

    // In f32, the angle of a far position would lose several digits.
    const Tensor angles = unsqueeze(positions, -1) * as_type(frequencies, DType::f64);
    const Tensor cosines = as_type(cos(angles), x.dtype());
    const Tensor sines = as_type(sin(angles), x.dtype());
    const std::int64_t side = options.interleaved ? -1 : -2;
    const auto for_both = [&](const Tensor& first, const Tensor& second) {
        return flatten(stack({first, second}, side), -2);
    };
    const Tensor partners =
        flatten(flip(unflatten(x, -1, options.interleaved ? Shape{pairs, 2} : Shape{2, pairs}), side), -2);
    return op.result(x * for_both(cosines, cosines) + partners * for_both(-sines, sines));
}

}  // namespace spool
