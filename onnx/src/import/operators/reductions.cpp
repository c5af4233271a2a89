// Reductions, running sums and products, and products of matrices.
#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

using Reducer = Tensor (*)(const Tensor& x, const Dims& axes, bool keep);

/// The result has the type of the input.
template <Reducer Reduce>
Tensor reduction(const Call& call) {
    const Tensor& x = call[0];
    const Dims axes = wrap_axes(call.optional_list("axes", 1).value_or(Dims()), x.dim());
    // Over no axis, each element is a set of its own: it is still squared, say.
    if (axes.empty() && call.flag("noop_with_empty_axes")) return Reduce(unsqueeze(x, -1), -1, false).to(x.dtype());
    return Reduce(x, axes, call.flag("keepdims", true)).to(x.dtype());
}

Tensor sum_of_magnitudes(const Tensor& x, const Dims& axes, bool keep) { return sum(abs(x), axes, keep); }
Tensor sum_of_squares(const Tensor& x, const Dims& axes, bool keep) { return sum(square(x), axes, keep); }
Tensor length(const Tensor& x, const Dims& axes, bool keep) {
    return is_floating(x.dtype()) ? vector_norm(x, 2, axes, keep) : sqrt(sum_of_squares(as_real(x), axes, keep));
}
Tensor log_of_sum(const Tensor& x, const Dims& axes, bool keep) { return log(sum(as_real(x), axes, keep)); }
Tensor log_of_exponentials(const Tensor& x, const Dims& axes, bool keep) { return logsumexp(as_real(x), axes, keep); }

Tensor average(const Tensor& x, const Dims& axes, bool keep) {
    if (is_floating(x.dtype())) return mean(x, axes, keep);
    const Tensor total = sum(x, axes, keep);
    return total.empty() ? total : quotient(total, scalar(x.numel() / total.numel()));
}

/// The value that loses to every other, and so is the extreme of an empty set.
Scalar loser(DType dtype, bool greatest_wins) {
    using Limits = std::numeric_limits<std::int64_t>;
    if (is_floating(dtype)) return (greatest_wins ? -1 : 1) * std::numeric_limits<double>::infinity();
    if (dtype == DType::i64) return greatest_wins ? Limits::min() : Limits::max();
    return greatest_wins ? 0 : 255;
}

template <bool Greatest>
Tensor extreme(const Tensor& x, const Dims& axes, bool keep) {
    if (x.empty()) return sum(x, axes, keep) + loser(x.dtype(), Greatest);
    return Greatest ? amax(x, axes, keep) : amin(x, axes, keep);
}

template <Tensor (*Accumulate)(const Tensor&, std::int64_t), int Neutral>
Tensor running(const Call& call) {
    const std::int64_t axis = wrap_axis(call.integer_in(1), call[0].dim());
    const bool reverse = call.flag("reverse");
    Tensor x = reverse ? flip(call[0], axis) : call[0];
    if (call.flag("exclusive") && !x.empty()) x = pad(x, margins_along(axis, x.dim(), 1, -1), {.value = Neutral});
    x = Accumulate(x, axis).to(x.dtype());
    return reverse ? flip(x, axis) : x;
}

Tensor general_product(const Call& call) {
    if (call[0].dim() != 2 || call[1].dim() != 2) {
        fail<ShapeError>("needs two matrices, not ", call[0].shape(), " and ", call[1].shape());
    }
    const Tensor a = call.flag("transA") ? transpose(call[0]) : call[0];
    const bool is_weight = call.flag("transB");
    const double alpha = call.real("alpha", 1);
    const double beta = call.real("beta", 1);
    const bool has_bias = call.has(2) && beta != 0;
    if (alpha == 1 && beta == 1 && has_bias && call[2].shape() == Shape{call[1].size(is_weight ? 0 : 1)}) {
        return linear(a, is_weight ? call[1] : transpose(call[1]), call[2]);
    }
    const auto scaled = [](const Tensor& x, double factor) { return factor == 1 ? x : as_real(x) * factor; };
    const Tensor product = is_weight ? linear(a, call[1]) : matmul(a, call[1]);
    Tensor y = scaled(product, alpha);
    if (has_bias) y = y + scaled(fitting("C", call[2], y.shape()), beta);
    return is_floating(product.dtype()) ? y : y.to(product.dtype());
}

}  // namespace

Family reduction_family() {
    return {
        {"ReduceSum", {with_grad, no_grad}, reduction<sum>},
        {"ReduceMean", {with_grad, no_grad}, reduction<average>},
        {"ReduceProd", {with_grad, no_grad}, reduction<prod>},
        {"ReduceMax", {with_grad, no_grad}, reduction<extreme<true>>},
        {"ReduceMin", {with_grad, no_grad}, reduction<extreme<false>>},
        {"ReduceL1", {with_grad, no_grad}, reduction<sum_of_magnitudes>},
        {"ReduceL2", {with_grad, no_grad}, reduction<length>},
        {"ReduceSumSquare", {with_grad, no_grad}, reduction<sum_of_squares>},
        {"ReduceLogSum", {with_grad, no_grad}, reduction<log_of_sum>},
        {"ReduceLogSumExp", {with_grad, no_grad}, reduction<log_of_exponentials>},
        {"CumSum", {with_grad, no_grad}, running<cumsum, 0>},
        {"CumProd", {with_grad, no_grad}, running<cumprod, 1>},

        {"MatMul", {with_grad, with_grad}, [](const Call& c) { return matmul(c[0], c[1]); }},
        {"Gemm", {with_grad, with_grad, with_grad}, general_product},
        {"Einsum",
         {many_with_grad},
         [](const Call& c) { return einsum(c.node.attribute<std::string>("equation"), c.variadic()); }},
        {"Det", {with_grad}, [](const Call& c) { return det(c[0]); }},
    };
}

}  // namespace spool::detail::onnx_operators
