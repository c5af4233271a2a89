#include "elementwise/kernels/formulas.hpp"

#include <spool/detail/polygamma.hpp>
#include <spool/factories.hpp>
#include <spool/ops/activations.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/math.hpp>
#include <spool/ops/piecewise.hpp>
#include <spool/ops/special.hpp>

#define HWY_TARGET_INCLUDE "elementwise/kernels/formulas.cpp"
#include "support/kernels/formula-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {
// Each part may use those above it.
// clang-format off
#include "elementwise/kernels/arithmetic-inl.hpp"
#include "elementwise/kernels/piecewise-inl.hpp"
#include "elementwise/kernels/exponentials-inl.hpp"
#include "elementwise/kernels/trigonometry-inl.hpp"
#include "elementwise/kernels/special-inl.hpp"
#include "elementwise/kernels/activations-inl.hpp"
// clang-format on
}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

namespace spool::detail {

SPOOL_FORMULA(Formulas, sub, value_only<Sub, 2>)
SPOOL_FORMULA(Formulas, neg, compiled<Neg>)
SPOOL_FORMULA(Formulas, div, compiled<Div, 2>)
SPOOL_FORMULA(Formulas, mul_div, compiled<MulDiv, 3>)
SPOOL_FORMULA(Formulas, remainder, compiled<Remainder, 2>)
SPOOL_FORMULA(Formulas, square, compiled<Square>)
SPOOL_FORMULA(Formulas, sqrt, compiled<Sqrt>)
SPOOL_FORMULA(Formulas, rsqrt, compiled<Rsqrt>)
SPOOL_FORMULA(Formulas, reciprocal, compiled<Reciprocal>)
SPOOL_FORMULA(Formulas, pow, compiled<Pow, 2>)
SPOOL_FORMULA(Formulas, small_power, compiled<SmallPower>)
SPOOL_FORMULA(Formulas, hypot, compiled<Hypot, 2>)
SPOOL_FORMULA(Formulas, abs, compiled<Abs>)
SPOOL_FORMULA(Formulas, sign, compiled<Sign>)
SPOOL_FORMULA(Formulas, floor, compiled<Floor>)
SPOOL_FORMULA(Formulas, ceil, compiled<Ceil>)
SPOOL_FORMULA(Formulas, trunc, compiled<Trunc>)
SPOOL_FORMULA(Formulas, round, compiled<Round>)
SPOOL_FORMULA(Formulas, maximum, compiled<Extreme<true>, 2>)
SPOOL_FORMULA(Formulas, minimum, compiled<Extreme<false>, 2>)
SPOOL_FORMULA(Formulas, clamp, compiled<Clamp>)
SPOOL_FORMULA(Formulas, relu, compiled<Relu>)
SPOOL_FORMULA(Formulas, relu_backward, compiled<ReluBackward, 2>)
SPOOL_FORMULA(Formulas, exp, compiled<Exp>)
SPOOL_FORMULA(Formulas, expm1, compiled<Expm1>)
SPOOL_FORMULA(Formulas, log, compiled<Log>)
SPOOL_FORMULA(Formulas, log1p, compiled<Log1p>)
SPOOL_FORMULA(Formulas, log2, compiled<Log2>)
SPOOL_FORMULA(Formulas, log10, compiled<Log10>)
SPOOL_FORMULA(Formulas, sigmoid, compiled<Sigmoid>)
SPOOL_FORMULA(Formulas, logistic, compiled<Logistic>)
SPOOL_FORMULA(Formulas, logaddexp, compiled<Logaddexp, 2>)
SPOOL_FORMULA(Formulas, logit, compiled<Logit>)
SPOOL_FORMULA(Formulas, xlogy, compiled<Xlogy, 2>)
SPOOL_FORMULA(Formulas, sinh, compiled<Sinh>)
SPOOL_FORMULA(Formulas, cosh, compiled<Cosh>)
SPOOL_FORMULA(Formulas, tanh, compiled<Tanh>)
SPOOL_FORMULA(Formulas, tanh_backward, compiled<TanhBackward, 2>)
SPOOL_FORMULA(Formulas, asinh, compiled<Asinh>)
SPOOL_FORMULA(Formulas, acosh, compiled<Acosh>)
SPOOL_FORMULA(Formulas, atanh, compiled<Atanh>)
SPOOL_FORMULA(Formulas, sin, compiled<Sin>)
SPOOL_FORMULA(Formulas, cos, compiled<Cos>)
SPOOL_FORMULA(Formulas, tan, compiled<Tan>)
SPOOL_FORMULA(Formulas, asin, compiled<Asin>)
SPOOL_FORMULA(Formulas, acos, compiled<Acos>)
SPOOL_FORMULA(Formulas, atan, compiled<Atan>)
SPOOL_FORMULA(Formulas, atan2, compiled<Atan2, 2>)
SPOOL_FORMULA(Formulas, erf, compiled<Erf>)
SPOOL_FORMULA(Formulas, erfc, compiled<Erfc>)
SPOOL_FORMULA(Formulas, ndtr, compiled<Ndtr>)
SPOOL_FORMULA(Formulas, erfinv, compiled<Erfinv>)
SPOOL_FORMULA(Formulas, lgamma, compiled<Lgamma>)
SPOOL_FORMULA(Formulas, polygamma, compiled<Polygamma>)
SPOOL_FORMULA(Formulas, gelu, compiled<Gelu>)
SPOOL_FORMULA(Formulas, gelu_by_tanh, compiled<GeluByTanh>)
SPOOL_FORMULA(Formulas, silu, compiled<Silu>)
SPOOL_FORMULA(Formulas, mish, compiled<Mish>)
SPOOL_FORMULA(Formulas, leaky_relu, compiled<LeakyRelu>)
SPOOL_FORMULA(Formulas, prelu, compiled<Prelu, 2>)
SPOOL_FORMULA(Formulas, elu, compiled<Elu>)
SPOOL_FORMULA(Formulas, softplus, compiled<Softplus>)
SPOOL_FORMULA(Formulas, log_sigmoid, compiled<LogSigmoid>)
SPOOL_FORMULA(Formulas, softsign, compiled<Softsign>)
SPOOL_FORMULA(Formulas, hardsigmoid, compiled<Hardsigmoid>)
SPOOL_FORMULA(Formulas, hardswish, compiled<Hardswish>)
SPOOL_FORMULA(Formulas, threshold, compiled<Threshold>)
SPOOL_FORMULA(Formulas, shrink, compiled<Shrink>)
SPOOL_FORMULA(Formulas, tanhshrink, compiled<Tanhshrink>)
SPOOL_FORMULA(Formulas, gate, compiled<Gate, 2>)

}  // namespace spool::detail
