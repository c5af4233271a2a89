#include <spool/detail/map.hpp>
#include <spool/ops/sampling.hpp>
#include <spool/ops/sorting.hpp>

#include "random/kernels/dropout.hpp"
#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

/// The 128 bits that decide a mask, for each place of `shape`.
Tensor draw_keys(const Shape& shape, Generator& generator) {
    static constexpr Definition definition =
        general_op<[](Call c) { return draw_keys(c["shape"].as<Shape>(), default_generator()); }>(
            "dropout_key", prefixing, {.draws = true});
    Op op(definition, attribute("shape", shape));
    Tensor keys = allocate({shape.numel(), 2}, DType::i64);
    for (std::int64_t i = 0; i < keys.numel(); i += 2, generator.skip(1)) {
        const Generator::Block key = generator.peek(0);
        raw_mut<std::uint64_t>(keys)[i] = std::uint64_t{key[0]} << 32 | key[1];
        raw_mut<std::uint64_t>(keys)[i + 1] = std::uint64_t{key[2]} << 32 | key[3];
    }
    return op.result(std::move(keys));
}

/// `x` times a mask. Each of `keys` serves an equal run of its elements. That is linear and elementwise, so it is its
/// own derivative.
Tensor masked(Tensor x, const Tensor& keys, double p) {
    static constexpr Definition definition = linear_op<masked>("dropout_mask", [](BatchedCall& b) {
        if (b.is_mapped(1)) return spreading(b);
        return as_outputs(std::move(b[0]) * masked(ones(b.shape_of(0), b[0].dtype()), b[1], b["p"]));
    });
    Op op(definition, x, keys, attribute("p", p));
    const Tensor words = packed(keys);
    const std::int64_t runs = words.numel() / 2;
    const std::int64_t length = x.numel() / runs;
    Overwrite buffers(x);
    for (std::int64_t i = 0; i < runs; ++i) {
        const auto run_of = [&](const Tensor& all) { return runs == 1 ? all : view(all, {length}, {1}, i * length); };
        const DropoutMask mask{.seed = raw<std::uint64_t>(words)[2 * i],
                               .stream = raw<std::uint64_t>(words)[2 * i + 1],
                               .threshold = p < 1 ? static_cast<std::uint32_t>(p * 0x1p32) : 0,
                               .scale = p < 1 ? 1 / (1 - p) : 0};
        dropout_kernel()(mask, run_of(buffers.input), run_of(buffers.output));
    }
    return record(op.as("dropout"), std::move(buffers.output),
                  wrt(x, [keys, p](Tensor g) { return masked(std::move(g), keys, p); }));
}

/// The values as f64, without history.
Tensor as_doubles(const Op& op, const Tensor& x) {
    if (!is_bf16(x)) require_floating(op.name(), x);
    return x.detach().to(DType::f64);
}

void require_choices(const Op& op, const Tensor& x) {
    if (x.dim() == 0 || x.size(-1) == 0) op.fail("needs a last dimension to choose along, not ", x.shape());
}

/// Finds uniform draws among each row's running sums. The weights are f64, and each row's greatest is 1.
Tensor draw_with_replacement(const Tensor& weights, std::int64_t count, Generator& generator) {
    Shape shape = weights.shape();
    shape.back() = count;
    const Tensor sums = cumsum(weights, -1);
    return searchsorted(slice(sums, -1, 0, -1), rand(shape, DType::f64, generator) * slice(sums, -1, -1), true);
}

/// Each index arrives after an exponential wait at the rate of its weight, and the first ones are taken.
Tensor draw_without_replacement(const Tensor& weights, std::int64_t count, Generator& generator) {
    const Tensor log_waits = log(-log1p(-rand_like(weights, generator))) - log(weights);
    return topk(where(weights > 0, log_waits, HUGE_VAL), count, -1, false).indices;
}

Tensor stretched_draws(Tensor draws, double low, double high) {
    static constexpr Definition definition = elementwise_op<stretched_draws>("stretch");
    Op op(definition, draws, attribute("low", low), attribute("high", high));
    return op.result(visit_float(draws.dtype(), [&]<class T>(T) {
        const T last = std::nextafter(static_cast<T>(high), static_cast<T>(low));  // Rounding must not reach `high`.
        return map_same<T>([=](T draw) { return std::min(static_cast<T>(low + (high - low) * draw), last); },
                           reuse(draws));
    }));
}

}  // namespace

const Definition detail::dropout_op{"dropout"};

Tensor dropout(Tensor x, double p, bool training, Generator& generator) {
    if (is_bf16(x)) x = widen(x);
    Op op(dropout_op, x, attribute("p", p), attribute("training", training));
    if (!(p >= 0 && p <= 1)) op.fail<Error>("the probability must be from 0 to 1, not ", p);
    if (!training || p == 0) return op.result(std::move(x));
    require_floating(op.name(), x);
    return op.result(masked(std::move(x), draw_keys({}, generator), p));
}

Tensor uniform(const Shape& shape, double low, double high, DType dtype, Generator& generator) {
    Op op("uniform", attribute("shape", shape), attribute("low", low), attribute("high", high),
          attribute("dtype", dtype));
    if (!is_floating(dtype)) op.fail<Error>("needs f32 or f64, not ", dtype);
    if (!(low <= high) || !std::isfinite(high - low)) op.fail<Error>("needs a finite range, not ", low, " to ", high);
    return op.result(stretched_draws(rand(shape, dtype, generator), low, high));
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
    require_all(op.name(), logical_and(chances >= 0, chances <= 1), "a probability must be from 0 to 1", chances);
    return op.result((rand_like(chances, generator) < chances).to(wider(probabilities.dtype())));
}

Tensor multinomial(const Tensor& weights, std::int64_t num_samples, bool replacement, Generator& generator) {
    Op op("multinomial", weights, attribute("num_samples", num_samples), attribute("replacement", replacement));
    require_choices(op, weights);
    if (num_samples < 1) op.fail<Error>("needs at least one sample, not ", num_samples);
    const Tensor rates = as_doubles(op, weights);
    require_all(op.name(), logical_and(rates >= 0, rates < HUGE_VAL), "a weight must be finite and not negative",
                rates);
    const std::int64_t needed = replacement ? 1 : num_samples;
    const Tensor positive = sum(rates > 0, -1);
    require_all(op.name(), positive >= needed, text("each row needs ", needed, " weights above zero"), positive);
    if (!replacement && num_samples > 1) return op.result(draw_without_replacement(rates, num_samples, generator));
    return op.result(draw_with_replacement(rates / amax(rates, -1, keepdim), num_samples, generator));
}

Tensor categorical(const Tensor& logits, Generator& generator) {
    Op op("categorical", logits);
    require_choices(op, logits);
    const Tensor scores = as_doubles(op, logits);
    const Tensor greatest = amax(scores, -1, keepdim);
    require_all(op.name(), isfinite(greatest), "the greatest logit of each row must be finite", greatest);
    return op.result(squeeze(draw_with_replacement(exp(scores - greatest), 1, generator), -1));
}

}  // namespace spool
