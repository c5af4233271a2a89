// Elementary functions on vectors, right for every input. Highway's own are only valid within a range.
#if defined(SPOOL_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_MATH_INL
#undef SPOOL_MATH_INL
#else
#define SPOOL_MATH_INL
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>
#include <limits>
#include <spool/detail/simd-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

template <class D>
HWY_INLINE hn::Vec<D> constant(D d, double value) {
    return hn::Set(d, static_cast<hn::TFromD<D>>(value));
}

template <class V>
HWY_INLINE V keep_nan(V x, V result) {
    return hn::IfThenElse(hn::Eq(x, x), result, x);
}

/// Replaces the lanes of `result` that are not `valid` by the C library's answer.
template <class D, class Exact>
HWY_INLINE hn::Vec<D> mend_lanes(D d, hn::Mask<D> valid, hn::Vec<D> x, hn::Vec<D> result, Exact exact) {
    if (HWY_LIKELY(hn::AllTrue(d, valid))) return result;
    HWY_ALIGN hn::TFromD<D> values[hn::MaxLanes(D())];
    hn::Store(x, d, values);
    for (auto& value : values) value = exact(value);
    return hn::IfThenElse(valid, result, hn::Load(d, values));
}

template <class D>
HWY_INLINE hn::Vec<D> vector_exp(D d, hn::Vec<D> x) {
    const auto bound = constant(d, sizeof(hn::TFromD<D>) == 4 ? 104 : 750);  // Past it lie only 0 and infinity.
    return keep_nan(x, hn::Exp(d, hn::Min(hn::Max(x, hn::Neg(bound)), bound)));
}

template <class D>
HWY_INLINE hn::Vec<D> vector_log(D d, hn::Vec<D> x) {
    using Limits = std::numeric_limits<hn::TFromD<D>>;
    const auto valid = hn::And(hn::Ge(x, hn::Set(d, Limits::min())), hn::Le(x, hn::Set(d, Limits::max())));
    const auto result = hn::Log(d, hn::IfThenElse(valid, x, constant(d, 1)));
    return mend_lanes(d, valid, x, result, [](auto v) { return std::log(v); });
}

template <class D>
HWY_INLINE hn::Vec<D> vector_tanh(D d, hn::Vec<D> x) {
    return keep_nan(x, hn::Tanh(d, x));
}

template <class D>
HWY_INLINE hn::Vec<D> vector_sigmoid(D d, hn::Vec<D> x) {
    const auto one = constant(d, 1);
    const auto small = vector_exp(d, hn::Neg(hn::Abs(x)));  // It cannot overflow.
    return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(d)), small, one), hn::Add(one, small));
}

/// Where Highway's argument reduction keeps its accuracy, also without fused multiply-adds.
template <class D>
HWY_INLINE hn::Mask<D> is_small_angle(D d, hn::Vec<D> x) {
    return hn::Le(hn::Abs(x), constant(d, sizeof(hn::TFromD<D>) == 4 ? 125 : 30000));
}

template <class D>
HWY_INLINE hn::Vec<D> vector_sin(D d, hn::Vec<D> x) {
    const auto valid = is_small_angle(d, x);
    const auto result =
        hn::IfThenElse(hn::Eq(x, hn::Zero(d)), x, hn::Sin(d, hn::IfThenElseZero(valid, x)));  // Keeps -0.
    return mend_lanes(d, valid, x, result, [](auto v) { return std::sin(v); });
}

template <class D>
HWY_INLINE hn::Vec<D> vector_cos(D d, hn::Vec<D> x) {
    const auto valid = is_small_angle(d, x);
    return mend_lanes(d, valid, x, hn::Cos(d, hn::IfThenElseZero(valid, x)), [](auto v) { return std::cos(v); });
}

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
