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
// Each part may use those above it.
// clang-format off
#include "support/kernels/formula-inl.hpp"
#include "elementwise/kernels/arithmetic-inl.hpp"
#include "elementwise/kernels/piecewise-inl.hpp"
#include "elementwise/kernels/exponentials-inl.hpp"
#include "elementwise/kernels/trigonometry-inl.hpp"
#include "elementwise/kernels/special-inl.hpp"
#include "elementwise/kernels/activations-inl.hpp"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

constexpr Formulas all_formulas{
    .sub = value_kernel<Sub, 2>,
    .neg = compiled<Neg>,
    .div = compiled<Div, 2>,
    .mul_div = compiled<MulDiv, 3>,
    .remainder = compiled<Remainder, 2>,
    .square = compiled<Square>,
    .sqrt = compiled<Sqrt>,
    .rsqrt = compiled<Rsqrt>,
    .reciprocal = compiled<Reciprocal>,
    .pow = compiled<Pow, 2>,
    .small_power = compiled<SmallPower>,
    .hypot = compiled<Hypot, 2>,
    .abs = compiled<Abs>,
    .sign = compiled<Sign>,
    .floor = compiled<Floor>,
    .ceil = compiled<Ceil>,
    .trunc = compiled<Trunc>,
    .round = compiled<Round>,
    .maximum = compiled<Extreme<true>, 2>,
    .minimum = compiled<Extreme<false>, 2>,
    .clamp = compiled<Clamp>,
    .relu = compiled<Relu>,
    .relu_backward = compiled<ReluBackward, 2>,
    .exp = compiled<Exp>,
    .expm1 = compiled<Expm1>,
    .log = compiled<Log>,
    .log1p = compiled<Log1p>,
    .log2 = compiled<Log2>,
    .log10 = compiled<Log10>,
    .sigmoid = compiled<Sigmoid>,
    .logistic = compiled<Logistic>,
    .logaddexp = compiled<Logaddexp, 2>,
    .logit = compiled<Logit>,
    .xlogy = compiled<Xlogy, 2>,
    .sinh = compiled<Sinh>,
    .cosh = compiled<Cosh>,
    .tanh = compiled<Tanh>,
    .tanh_backward = compiled<TanhBackward, 2>,
    .asinh = compiled<Asinh>,
    .acosh = compiled<Acosh>,
    .atanh = compiled<Atanh>,
    .sin = compiled<Sin>,
    .cos = compiled<Cos>,
    .tan = compiled<Tan>,
    .asin = compiled<Asin>,
    .acos = compiled<Acos>,
    .atan = compiled<Atan>,
    .atan2 = compiled<Atan2, 2>,
    .erf = compiled<Erf>,
    .erfc = compiled<Erfc>,
    .ndtr = compiled<Ndtr>,
    .erfinv = compiled<Erfinv>,
    .lgamma = compiled<Lgamma>,
    .polygamma = compiled<Polygamma>,
    .gelu = compiled<Gelu>,
    .gelu_by_tanh = compiled<GeluByTanh>,
    .silu = compiled<Silu>,
    .mish = compiled<Mish>,
    .leaky_relu = compiled<LeakyRelu>,
    .prelu = compiled<Prelu, 2>,
    .elu = compiled<Elu>,
    .softplus = compiled<Softplus>,
    .log_sigmoid = compiled<LogSigmoid>,
    .softsign = compiled<Softsign>,
    .hardsigmoid = compiled<Hardsigmoid>,
    .hardswish = compiled<Hardswish>,
    .threshold = compiled<Threshold>,
    .shrink = compiled<Shrink>,
    .tanhshrink = compiled<Tanhshrink>,
    .gate = compiled<Gate, 2>,
};

const Formulas* formula_table() { return &all_formulas; }

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail {

HWY_EXPORT(formula_table);
const Formulas& formulas() { return *HWY_DYNAMIC_DISPATCH(formula_table)(); }
Formula formula(FormulaName name) { return {&(formulas().*name), &(HWY_STATIC_DISPATCH(formula_table)()->*name)}; }

}  // namespace spool::detail
#endif
