#include <cmath>
#include <spool/detail/map.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/storage.hpp>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/math.hpp>
#include <spool/ops/sampling.hpp>
#include <spool/ops/sorting.hpp>
#include <spool/ops/views.hpp>

#include "random/kernels/dropout.hpp"
#include "support/fused.hpp"

namespace spool {

using namespace detail;

namespace {

/// Ends `op` with `x` times the mask. That is linear and elementwise, so it is its own derivative.
Tensor record_dropout(Op& op, Tensor& x, const DropoutMask& mask) {
    Overwrite buffers(x);
    apply_dropout(mask, buffers.input, buffers.output);
    const auto derivative = [mask](Tensor g) {
        if (!grad_enabled()) {
            Op back("dropout_backward", g);
            return record_dropout(back, g, mask);
        }
        Op making("dropout_mask");  // As a tensor, the mask can serve all the rows of a Jacobian.
        Tensor factors = ones_like(g);
        return std::move(g) * record_dropout(making, factors, mask);
    };
    return record(op, std::move(buffers.output), wrt(x, derivative));
}

/// The values as contiguous f64, without history.
Tensor as_doubles(const Op& op, const Tensor& x) {
    if (!is_bf16(x)) require_floating(op.name(), x);
    return packed(x.detach().to(DType::f64));
}

void require_choices(const Op& op, const Tensor& x) {
    if (x.dim() == 0 || x.size(-1) == 0) op.fail("needs a last dimension to choose along, not ", x.shape());
}

/// Checks that each row holds finite weights, none negative and at least `positive` above zero.
void check_weights(const Op& op, const Tensor& weights, std::int64_t positive) {
    const std::int64_t size = weights.size(-1);
    for (std::int64_t row = 0; row * size < weights.numel(); ++row) {
        std::int64_t found = 0;
        for (const double weight : std::span(raw<double>(weights) + row * size, static_cast<std::size_t>(size))) {
            if (!(weight >= 0) || std::isinf(weight))
                op.fail<Error>("a weight must be finite and not negative: ", weight);
            found += weight > 0 ? 1 : 0;
        }
        if (found < positive) op.fail<Error>("needs ", positive, " weights above zero, but row ", row, " has ", found);
    }
}

/// Finds uniform draws among each row's running sums. The weights are f64, and each row's greatest is 1.
Tensor draw_with_replacement(const Tensor& weights, std::int64_t count, Generator& generator) {
    Shape shape = weights.shape();
    const std::int64_t size = std::exchange(shape.back(), count);
    const Tensor bounds = cumsum(weights, -1);
    const Tensor draws = rand(shape, DType::f64, generator);
    Tensor indices = allocate(shape, DType::i64);
    for (std::int64_t i = 0; i < indices.numel(); ++i) {
        const double* const row = raw<double>(bounds) + i / count * size;
        const double point = raw<double>(draws)[i] * row[size - 1];
        raw_mut<std::int64_t>(indices)[i] = std::upper_bound(row, row + size - 1, point) - row;
    }
    return indices;
}

/// Each index arrives after an exponential wait at the rate of its weight, and the first ones are taken.
Tensor draw_without_replacement(const Tensor& weights, std::int64_t count, Generator& generator) {
    const auto log_wait = [](double weight, double draw) {
        return weight > 0 ? std::log(-std::log1p(-draw)) - std::log(weight) : HUGE_VAL;
    };
    return topk(map_same<double>(log_wait, weights, rand_like(weights, generator)), count, -1, false).indices;
}

}  // namespace

Tensor dropout(Tensor x, double p, bool training, Generator& generator) {
    if (is_bf16(x)) x = widen(x);
    Op op("dropout", x, attribute("p", p), attribute("training", training),
          elementwise_op<[](Call c) { return dropout(c[0], c["p"], c["training"]); }>);
    if (!(p >= 0 && p <= 1)) op.fail<Error>("the probability must be from 0 to 1, not ", p);
    if (!training || p == 0) return op.result(std::move(x));
    require_floating(op.name(), x);
    const Generator::Block key = generator.peek(0);
    generator.skip(1);
    const DropoutMask mask{.seed = std::uint64_t{key[0]} << 32 | key[1],
                           .stream = std::uint64_t{key[2]} << 32 | key[3],
                           .threshold = p < 1 ? static_cast<std::uint32_t>(p * 0x1p32) : 0,
                           .scale = p < 1 ? 1 / (1 - p) : 0};
    return record_dropout(op, x, mask);
}

Tensor uniform(const Shape& shape, double low, double high, DType dtype, Generator& generator) {
    Op op("uniform", attribute("shape", shape), attribute("low", low), attribute("high", high),
          attribute("dtype", dtype));
    if (!is_floating(dtype)) op.fail<Error>("needs f32 or f64, not ", dtype);
    if (!(low <= high) || !std::isfinite(high - low)) op.fail<Error>("needs a finite range, not ", low, " to ", high);
    Tensor draws = rand(shape, dtype, generator);
    return op.result(visit_float(dtype, [&]<class T>(T) {
        const T last = std::nextafter(static_cast<T>(high), static_cast<T>(low));  // Rounding must not reach `high`.
        return map_same<T>([=](T draw) { return std::min(static_cast<T>(low + (high - low) * draw), last); },
                           reuse(draws));
    }));
}

Tensor normal(const Shape& shape, double mean, double deviation, DType dtype, Generator& generator) {
    Op op("normal", attribute("shape", shape), attribute("mean", mean), attribute("std", deviation),
          attribute("dtype", dtype));
    if (!is_floating(dtype)) op.fail<Error>("needs f32 or f64, not ", dtype);
    if (!(deviation >= 0)) op.fail<Error>("the standard deviation cannot be ", deviation);
    return op.result(randn(shape, dtype, generator) * deviation + mean);
}

Tensor uniform(const Shape& shape, double low, double high, Generator& generator) {
    return uniform(shape, low, high, DType::f32, generator);
}

Tensor normal(const Shape& shape, double mean, double deviation, Generator& generator) {
    return normal(shape, mean, deviation, DType::f32, generator);
}

Tensor bernoulli(const Tensor& probabilities, Generator& generator) {
    Op op("bernoulli", probabilities);
    const Tensor chances = as_doubles(op, probabilities);
    for (const double p : chances.data<double>()) {
        if (!(p >= 0 && p <= 1)) op.fail<Error>("a probability must be from 0 to 1, not ", p);
    }
    return op.result(
        map_same<double>(std::less(), rand_like(chances, generator), chances).to(wider(probabilities.dtype())));
}

Tensor multinomial(const Tensor& weights, std::int64_t num_samples, bool replacement, Generator& generator) {
    Op op("multinomial", weights, attribute("num_samples", num_samples), attribute("replacement", replacement));
    require_choices(op, weights);
    if (num_samples < 1) op.fail<Error>("needs at least one sample, not ", num_samples);
    const Tensor rates = as_doubles(op, weights);
    check_weights(op, rates, replacement ? 1 : num_samples);
    if (!replacement && num_samples > 1) return op.result(draw_without_replacement(rates, num_samples, generator));
    return op.result(draw_with_replacement(rates / amax(rates, -1, keepdim), num_samples, generator));
}

Tensor categorical(const Tensor& logits, Generator& generator) {
    Op op("categorical", logits);
    require_choices(op, logits);
    const Tensor scores = as_doubles(op, logits);
    const Tensor greatest = amax(scores, -1, keepdim);
    for (const double score : greatest.data<double>()) {
        if (!std::isfinite(score)) op.fail<Error>("the greatest logit of each row must be finite, not ", score);
    }
    return op.result(squeeze(draw_with_replacement(exp(scores - greatest), 1, generator), -1));
}

}  // namespace spool
