#include "elementwise/kernels/elementwise.hpp"

#include <spool/detail/simd_targets.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "elementwise/kernels/elementwise.cpp"
#include <hwy/foreach_target.h>

#include "support/kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

struct Sub {
    static HWY_INLINE auto apply(auto /*d*/, auto a, auto b) { return hn::Sub(a, b); }
};
struct Div {
    static HWY_INLINE auto apply(auto /*d*/, auto a, auto b) { return hn::Div(a, b); }
};
struct Neg {
    static HWY_INLINE auto apply(auto /*d*/, auto x) { return hn::Neg(x); }
};
struct Square {
    static HWY_INLINE auto apply(auto /*d*/, auto x) { return hn::Mul(x, x); }
};
struct Sqrt {
    static HWY_INLINE auto apply(auto /*d*/, auto x) { return hn::Sqrt(x); }
};
struct Relu {
    static HWY_INLINE auto apply(auto d, auto x) { return hn::IfThenZeroElse(hn::Le(x, hn::Zero(d)), x); }
};
struct Exp {
    static HWY_INLINE auto apply(auto d, auto x) { return vector_exp(d, x); }
};
struct Log {
    static HWY_INLINE auto apply(auto d, auto x) { return vector_log(d, x); }
};
struct Sin {
    static HWY_INLINE auto apply(auto d, auto x) { return vector_sin(d, x); }
};
struct Cos {
    static HWY_INLINE auto apply(auto d, auto x) { return vector_cos(d, x); }
};
struct Tanh {
    static HWY_INLINE auto apply(auto d, auto x) { return vector_tanh(d, x); }
};
struct Sigmoid {
    static HWY_INLINE auto apply(auto d, auto x) { return vector_sigmoid(d, x); }
};
struct ReluBackward {
    static HWY_INLINE auto apply(auto d, auto g, auto y) { return hn::IfThenZeroElse(hn::Le(y, hn::Zero(d)), g); }
};
struct SinBackward {
    static HWY_INLINE auto apply(auto d, auto g, auto x) { return hn::Mul(g, vector_cos(d, x)); }
};
struct CosBackward {
    static HWY_INLINE auto apply(auto d, auto g, auto x) { return hn::Mul(g, hn::Neg(vector_sin(d, x))); }
};
struct TanhBackward {
    static HWY_INLINE auto apply(auto d, auto g, auto y) { return hn::Mul(g, hn::NegMulAdd(y, y, constant(d, 1))); }
};
struct SigmoidBackward {
    static HWY_INLINE auto apply(auto d, auto g, auto y) { return hn::Mul(hn::Mul(g, y), hn::Sub(constant(d, 1), y)); }
};
struct MinusTwiceProduct {
    static HWY_INLINE auto apply(auto d, auto a, auto b, auto c) {
        return hn::Mul(hn::Mul(a, b), hn::Mul(c, constant(d, -2)));
    }
};

constexpr ElementwiseKernels kernels{
    .sub = map_kernel<Sub, 2>,
    .div = map_kernel<Div, 2>,
    .neg = map_kernel<Neg, 1>,
    .square = map_kernel<Square, 1>,
    .sqrt = map_kernel<Sqrt, 1>,
    .relu = map_kernel<Relu, 1>,
    .exp = map_kernel<Exp, 1>,
    .log = map_kernel<Log, 1>,
    .sin = map_kernel<Sin, 1>,
    .cos = map_kernel<Cos, 1>,
    .tanh = map_kernel<Tanh, 1>,
    .sigmoid = map_kernel<Sigmoid, 1>,
    .sin_backward = map_kernel<SinBackward, 2>,
    .cos_backward = map_kernel<CosBackward, 2>,
    .relu_backward = map_kernel<ReluBackward, 2>,
    .tanh_backward = map_kernel<TanhBackward, 2>,
    .sigmoid_backward = map_kernel<SigmoidBackward, 2>,
    .minus_twice_product = map_kernel<MinusTwiceProduct, 3>,
};

const ElementwiseKernels* table() { return &kernels; }

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail {

HWY_EXPORT(table);
const ElementwiseKernels& elementwise_kernels() { return *HWY_DYNAMIC_DISPATCH(table)(); }

}  // namespace spool::detail
#endif
