#include <cmath>

#include "cases.hpp"

namespace spool::testing::onnx {
namespace {

using Tensors = std::vector<Tensor>;
using X = const Tensor&;

/// Both inputs are [batch, steps, 4].
ExportCase of(const std::string& name, Tensors (*function)(X x, X y), std::int64_t least_opset = 11) {
    return {name, std::make_shared<nn::Module>(), [function](const Tensors& in) { return function(in[0], in[1]); },
            normal_inputs({{batch, steps, 4}, {batch, steps, 4}}), least_opset};
}

Tensor whole(X x) { return (x * 5).to(DType::i64); }

Tensors arithmetic(X x, X y) {
    const Tensor positive = abs(y) + 0.5;
    return {x + y,
            x - 2,
            x * y,
            x / positive,
            -x,
            square(x),
            sqrt(positive),
            rsqrt(positive),
            pow(x, 3),
            pow(positive, x),
            sign(x),
            reciprocal(positive),
            remainder(x, y),
            maximum(x, y),
            minimum(x, 0.5),
            clamp(x, -1, y),
            clamp(x, -1, 1),
            hypot(x, y),
            floor(x),
            ceil(x),
            round(x),
            trunc(x),
            x.detach(),
            clone(x),
            clip_values(x, 0.3)};
}

Tensors integers(X x, X y) {
    const Tensor a = whole(x);
    const Tensor b = abs(whole(y)) + 1;
    return {a + b, a * b, a / b, remainder(a, b), maximum(a, b), clamp(a, -1, 2), floor(a), sum(a, 1), relu(a), x * a};
}

Tensors logic(X x, X y) {
    const Tensor odd = where(x > 1, x / 0, log(x));
    return {x == y,
            whole(x) != 0,
            x < y,
            whole(x) <= 1,
            x > 0,
            x >= y,
            logical_and(x > 0, y > 0),
            logical_or(x > 0, whole(y)),
            logical_xor(x > 0, y > 0),
            logical_not(whole(x)),
            isnan(odd),
            isinf(odd),
            isfinite(odd),
            where(x > 0, y > 0, y < 1),
            masked_fill(x, y > 0, 2),
            (x > 0) + (y > 0),
            any(x > 1, 1),
            all(x > -1, {1, 2}, keepdim)};
}

Tensors functions(X x, X y) {
    const Tensor unit = sigmoid(x);
    return {exp(x),      expm1(x),        log(unit), log1p(unit),      log2(unit),
            log10(unit), logaddexp(x, y), sin(x),    cos(x),           tan(unit),
            asin(unit),  acos(unit),      atan(x),   atan2(x, y),      sinh(x),
            cosh(x),     tanh(x),         asinh(x),  acosh(unit + 1),  atanh(unit),
            erf(x),      erfc(x),         ndtr(x),   logit(unit, 0.2), xlogy(relu(y), unit)};
}

Tensors activations(X x, X /*y*/) {
    return {celu(x, 2),    log_sigmoid(x), softsign(x), threshold(x, 0.1, 3), hardshrink(x),
            softshrink(x), tanhshrink(x),  glu(x),      softmin(x, 1),        dropout(x, 0.5, false)};
}

Tensors reductions(X x, X y) {
    return {sum(x),
            sum(x, {0, -1}, keepdim),
            mean(x, 1),
            prod(x, 2),
            amax(x),
            amin(x, 1),
            logsumexp(x, 1),
            argmax(x),
            argmin(x, 1, keepdim),
            max(x, 1).values,
            min(x, -1).indices,
            var(x),
            stddev(x, {1, 2}, {.correction = 0}),
            vector_norm(x),
            vector_norm(x, 1, 1),
            vector_norm(x, 3, 2),
            vector_norm(x, INFINITY),
            vector_norm(relu(x), 0),
            cumsum(x, 1),
            sort(x, 1).values,
            argsort(x, 1, true),
            topk(x, 2).indices,
            normalize(x),
            cosine_similarity(x, y, 2),
            mse_loss(x, y),
            l1_loss(x, y)};
}

Tensors products(X x, X y) {
    return {matmul(x, transpose(y)), dot(flatten(x), flatten(y)), outer(flatten(x), select(select(y, 0, 0), 0, 0)),
            linear(x, select(y, 0, 0)), det(matmul(transpose(x), y))};
}

Tensors shapes(X x, X y) {
    return {flatten(x, 0, 1),
            unsqueeze(x, -1),
            squeeze(slice(x, 2, 0, 1), 2),
            permute(x, {2, 0, 1}),
            slice(x, 1, 1, -1, 2),
            narrow(x, 1, -2, 2),
            select(x, 1, -1),
            split(x, {1, 3}, 2)[1],
            chunk(x, 2, -1)[0],
            unbind(x, 2)[3],
            cat({x, whole(y)}, 1),
            stack({x, y}, -2),
            flip(x, {0, 1}),
            roll(x, {1, -7}, {1, 2}),
            roll(x, 3),
            repeat(x, {2, 1, 2, 1}),
            pad(x, {1, -1, 2, 0}, {.value = 3}),
            tril(x, 1),
            triu(x),
            slice_scatter(x, 7, 1, 1, std::nullopt, 2),
            select_scatter(x, select(y, 1, 0), 1, -1)};
}

/// Each uses a size of a free axis as a C++ number.
Tensors sizes(X x, X y) {
    const std::int64_t rows = x.size(0);
    const std::int64_t length = x.size(1);
    return {reshape(x, {rows, length, 2, 2}),
            reshape(x, {rows * length, 4}),
            reshape(x, {length * 2, 2, rows}),
            broadcast_to(select(x, 1, 0), {length, rows, 4}),
            select(x, 1, length - 1),
            slice(x, 1, 0, length - 2),
            slice(x, 1, length / 2),
            split(x, {1, length - 1}, 1)[1],
            pad(x, {0, 0, length, 0}),
            repeat(y, {1, rows, 1}),
            sum(x, 0) / rows,
            x / std::sqrt(length),
            x * (rows * length),
            cat({zeros({rows, 1, 4}), x}, 1),
            x * unsqueeze(arange(1, length + 1), 1),
            x * unsqueeze(linspace(0, 1, length), 1),
            matmul(tril(ones({length, length})) + eye(length), x),
            ones_like(x),
            interpolate(x, {.size = 2 * length})};
}

Tensors indexing(X x, X y) {
    const Tensor places = argsort(y, 2);
    return {index_select(x, 2, tensor({3, 0})),       gather(x, 2, places), scatter(x, 2, slice(places, 2, 0, 2), y),
            scatter(x, 2, slice(places, 2, 0, 1), 9), one_hot(places, 4),   embedding(eye(4), places)};
}

Tensors attention(X x, X y) {
    const Tensor heads = transpose(unflatten(x, 2, {4, 1}), 1, 2);
    const Tensor fewer = slice(heads, 1, 0, 2);
    return {scaled_dot_product_attention(x, y, y, {.is_causal = true, .scale = 0.3}),
            scaled_dot_product_attention(slice(x, 1, -1), y, y, {.causal_lower_right = true}),
            rotary_embedding(x, arange(x.size(1))),
            scaled_dot_product_attention(x, y, y, {.attn_mask = slice(x, 2, 0, 1) > 0}),
            scaled_dot_product_attention(heads, fewer, fewer, {.enable_gqa = true}),
            instance_norm(x),
            adaptive_max_pool1d(x, 3)};
}

Tensors newer(X x, X y) {
    const Tensor labels = argmax(y, 1);
    return {einsum("bti,btj->bij", {x, y}),
            cross_entropy(x, labels),
            nll_loss(x, labels, {.reduction = Reduction::none}),
            einsum("zaB,zaC", {x, y}),
            einsum("bTi", {x}),
            einsum("...i, ...i -> ...", {x, select(y, 0, 0)}),
            einsum("...i->i", {x}),
            einsum("bti,bti->bt", {slice(x, 1, 0, 1), y})};
}

Tensors losses(X x, X y) {
    using enum Reduction;
    const Tensor p = sigmoid(x);
    const Tensor q = softmax(y, 2);
    const Tensor scores = transpose(x, 1, 2);
    const Tensor labels = argmax(y, 2);
    const Tensor weight = tensor({1.F, 2.F, 0.5F, 3.F});
    const auto first = [](X all) { return select(select(all, 0, 0), 0, 0); };
    return {huber_loss(x, y, {none, 0.7}),
            smooth_l1_loss(x, y, {.beta = 2}),
            smooth_l1_loss(x, y, {sum, 0}),
            mse_loss(x, y, {batchmean}),
            binary_cross_entropy(p, q, {weight}),
            binary_cross_entropy(round(p), round(q)),
            binary_cross_entropy_with_logits(x * 30, q, {weight, none, weight + 1}),
            binary_cross_entropy_with_logits(x, q),
            kl_div(x, relu(y), {batchmean}),
            kl_div(x, y, {.log_target = true}),
            cross_entropy(scores, transpose(q, 1, 2), {.weight = weight, .label_smoothing = 0.1}),
            cross_entropy(scores, labels, {weight, 2, mean, 0.2}),
            cross_entropy(scores, labels, {.reduction = batchmean}),
            cross_entropy(first(x), first(labels)),
            nll_loss(scores, labels, {weight, 1})};
}

Tensors diagonals(X x, X y) {
    Tensor written = x;
    set_index(written, 2, tensor({3, -4}), slice(y, 2, 0, 2));
    set_index(written, 0, tensor({0}), 5);
    return {diagonal(x),
            diagonal(x, 1, 2, 1),
            diagonal(x, -7, 1, 2),
            diag_embed(x),
            diag_embed(x, -2, 3, 0),
            diag_embed(whole(x), 1),
            trace(select(x, 0, 0)),
            cumprod(x, 1),
            cumprod(whole(x), -1),
            written};
}

Tensors subscripts(X x, X y) {
    using namespace indexing;
    Tensor written = x;
    set_at(written, {Ellipsis, Slice(1, None, 2)}, y[{Ellipsis, Slice(2)}]);
    return {x[{Slice(), -1, None}], x[{Ellipsis, tensor({3, 0})}], written, (x > 0) & ~(y > 0)};
}

Tensors nearest(X x, X y) {
    const Tensor line = transpose(x, 1, 2);
    return {interpolate(line, {.scale_factor = 0.7}),
            interpolate(line, {.scale_factor = 1.1, .recompute_scale_factor = true}),
            interpolate(line, {.scale_factor = 3.3, .mode = InterpolateMode::nearest_exact}),
            interpolate(repeat(slice(y, 2, 0, 2), {1, 1, 7}), {.size = 46}), interpolate(whole(line), {.size = 5})};
}

Tensors warps(X x, X y) {
    const Tensor images = unsqueeze(x, 1);
    const Tensor grid = affine_grid(slice(slice(y, 1, 0, 2), 2, 0, 3), images.shape());
    return {grid,
            grid_sample(images, grid),
            grid_sample(images, grid, {GridSampleMode::nearest, GridPadding::border}),
            grid_sample(images, grid, {GridSampleMode::bicubic, GridPadding::reflection, true}),
            grid_sample(images, grid, {GridSampleMode::bicubic, GridPadding::border}),
            local_response_norm(transpose(x, 1, 2), 2, {.alpha = 0.5})};
}

Tensors sums_at_indices(X x, X y) {
    const Tensor places = clamp(whole(y), 0, 3);
    return {scatter_add(x, 2, places, y),
            scatter_reduce(x, 2, places, y, {.reduce = ScatterReduction::prod}),
            scatter_reduce(x, 2, places, y, {ScatterReduction::mean}),
            scatter_reduce(x, 2, places, y, {ScatterReduction::mean, false}),
            scatter_reduce(x, 2, places, y, {ScatterReduction::prod, false}),
            index_add(x, 2, tensor({1, 1, 0, -1}), y, 0.5),
            index_add(whole(x), 1, tensor({0}), 2)};
}

Tensors extremes_and_filters(X x, X y) {
    const Tensor places = clamp(whole(y), 0, 3);
    const Tensor images = unsqueeze(x, 1);
    return {scatter_reduce(x, 2, places, y, {ScatterReduction::amax}),
            scatter_reduce(x, 2, places, y, {ScatterReduction::amin, false}),
            interpolate(images, {.size = {3, 2}, .mode = InterpolateMode::bilinear, .antialias = true}),
            interpolate(images, {.size = {2, 3}, .mode = InterpolateMode::bicubic, .antialias = true})};
}

Tensors volume_warps(X x, X y) {
    const Tensor volumes = unsqueeze(unflatten(x, 2, {2, 2}), 1);
    return {grid_sample(volumes, affine_grid(repeat(slice(y, 1, 0, 1), {1, 3, 1}), volumes.shape(), true))};
}

Tensors spectra(X x, X y) {
    const fft::Complex z = fft::fft({x, y}, {.dim = 1, .norm = fft::Norm::ortho}), half = fft::rfft2(x);
    const fft::Complex back = fft::ifft({x, y}, {.n = 3, .dim = 0});
    const fft::StftOptions framing{.hop_length = 2, .window = fft::hann_window(6), .pad_mode = PadMode::constant};
    const fft::Complex frames = fft::stft(flatten(x, 1), 6, framing);
    return {z.real,
            z.imag,
            abs(half),
            back.imag,
            fft::irfft({x, y}),
            fft::irfft2(half * 2, {.s = {x.size(1), 4}}),
            fft::irfft(fft::rfft(x, {.dim = 1}), {x.size(1), 1}),
            fft::fftshift(x, 1),
            frames.real,
            fft::istft(frames, 6, framing),
            cross(narrow(x, 2, 0, 3), narrow(y, 2, 1, 3))};
}

Tensors patches(X x, X y) {
    const Tensor images = unsqueeze(x, 1);
    return {unfold(x, 2, 2, 1),
            unfold(images, {1, 2}, {.padding = 1}),
            pixel_shuffle(unsqueeze(transpose(x), 3), 2),
            repeat_interleave(x, 2, 1),
            meshgrid({flatten(x), y[0][0]})[0],
            nan_to_num(log(x)),
            cdist(x, reshape(linspace(-1, 1, 120), {30, 4})),
            cdist(x, reshape(linspace(-1, 1, 40), {10, 4}), 1),
            transpose(cdist(reshape(linspace(-1, 1, 20), {5, 4}), x, 1))};
}

Tensors fixed_steps(X x, X y) {
    const auto field = [&](X time, X state) { return sin(state) * y + time; };
    return {solvers::odeint(field, x, tensor({0.0, 0.3, 0.5}), {.method = solvers::Method::rk4})};
}

}  // namespace

std::vector<ExportCase> op_cases() {
    return {of("arithmetic", arithmetic),
            of("integers", integers),
            of("logic", logic),
            of("functions", functions),
            of("activations", activations),
            of("reductions", reductions),
            of("products", products),
            of("shapes", shapes),
            of("sizes", sizes),
            of("indexing", indexing),
            of("attention_ops", attention),
            of("opset12", newer, 12),
            of("losses", losses),
            of("subscripts", subscripts),
            of("diagonals", diagonals),
            of("nearest_ops", nearest),
            of("patches", patches),
            of("fixed_steps", fixed_steps),
            of("warps", warps, 16),
            of("opset16", sums_at_indices, 16),
            of("spectra", spectra, 17),
            of("opset18", extremes_and_filters, 18),
            of("opset20", volume_warps, 20)};
}

}  // namespace spool::testing::onnx
