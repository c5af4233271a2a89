#include "support/kernels/softmax.hpp"

#include <spool/detail/simd_targets.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "support/kernels/softmax.cpp"
#include <hwy/foreach_target.h>

#include "support/kernels/decay-inl.hpp"
#include "support/kernels/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

/// What to take off the scores before `exp`. It is finite even if all are `-inf`, which then give zeros.
template <class T>
HWY_INLINE T shift_of(const T* x, std::int64_t size) {
    return std::max(max_of_row(x, size), std::numeric_limits<T>::lowest());
}

template <class T>
LogSumExp<T> log_sum_exp(const T* x, std::int64_t size) {
    const T shift = shift_of(x, size);
    const double total =
        sum_row<T>(size, [=](auto part) HWY_ATTR { return exp_nonpositive<T>(hn::Sub(part.load(x), splat(shift))); });
    return {shift, std::log(static_cast<T>(total))};
}

template <class T>
HWY_INLINE Vec<T> log_probability(Vec<T> x, LogSumExp<T> total) {
    return hn::Sub(hn::Sub(x, splat(total.shift)), splat(total.rest));
}

template <class T>
void scaled_softmax(const T* x, T* y, std::int64_t size, LogSumExp<T> total, T factor) {
    for_vectors<T>(size, [=](auto part) HWY_ATTR {
        part.store(hn::Mul(exp_nonpositive<T>(log_probability(part.load(x), total)), splat(factor)), y);
    });
}

template <class T>
void softmax_rows(const T* x, T* y, std::int64_t rows, std::int64_t size, bool logarithm) {
    for (; rows > 0; --rows, x += size, y += size) {
        if (logarithm) {
            const LogSumExp<T> total = log_sum_exp(x, size);
            for_vectors<T>(size, [=](auto part) HWY_ATTR { part.store(log_probability(part.load(x), total), y); });
            continue;
        }
        const T shift = shift_of(x, size);
        const double total = sum_row<T>(size, [=](auto part) HWY_ATTR {
            const Vec<T> weight = exp_nonpositive<T>(hn::Sub(part.load(x), splat(shift)));
            part.store(weight, y);
            return weight;
        });
        const T factor = total == 0 ? 0 : static_cast<T>(1 / total);
        for_vectors<T>(size, [=](auto part) HWY_ATTR { part.store(hn::Mul(part.load(y), splat(factor)), y); });
    }
}

template <class T>
void softmax_columns(const T* x, T* y, std::int64_t columns, std::int64_t size, std::int64_t stride, bool logarithm) {
    const Tag<T> d;
    const std::int64_t end = size * stride;
    for_vectors<T>(columns, [=](auto part) HWY_ATTR {
        Vec<T> shift = splat(std::numeric_limits<T>::lowest());
        for (std::int64_t at = 0; at < end; at += stride) shift = hn::Max(shift, part.load(x + at));
        Vec<T> total = hn::Zero(d);
        Vec<T> excess = hn::Zero(d);  // Compensated summation keeps a long column accurate.
        for (std::int64_t at = 0; at < end; at += stride) {
            const Vec<T> shifted = hn::Sub(part.load(x + at), shift);
            const Vec<T> weight = exp_nonpositive<T>(shifted);
            part.store(logarithm ? shifted : weight, y + at);
            const Vec<T> term = hn::Sub(weight, excess);
            const Vec<T> next = hn::Add(total, term);
            excess = hn::Sub(hn::Sub(next, total), term);
            total = next;
        }
        const Vec<T> offset = logarithm ? vector_log(d, total) : hn::Zero(d);
        const Vec<T> factor = logarithm ? splat<T>(1) : reciprocal_or_zero<T>(total);
        for (std::int64_t at = 0; at < end; at += stride) {
            part.store(hn::MulSub(part.load(y + at), factor, offset), y + at);
        }
    });
}

template <class T>
void softmax_rows_backward(const T* g, const T* y, T* dx, std::int64_t rows, std::int64_t size, bool logarithm) {
    for (; rows > 0; --rows, g += size, y += size, dx += size) {
        if (logarithm) {
            const auto total = static_cast<T>(sum_row<T>(size, [=](auto part) HWY_ATTR { return part.load(g); }));
            for_vectors<T>(size, [=](auto part) HWY_ATTR {
                part.store(hn::NegMulAdd(exp_nonpositive<T>(part.load(y)), splat(total), part.load(g)), dx);
            });
        } else {
            const auto average = static_cast<T>(
                sum_row<T>(size, [=](auto part) HWY_ATTR { return hn::Mul(part.load(g), part.load(y)); }));
            for_vectors<T>(size, [=](auto part) HWY_ATTR {
                part.store(hn::Mul(part.load(y), hn::Sub(part.load(g), splat(average))), dx);
            });
        }
    }
}

template <class T>
constexpr SoftmaxKernels<T> kernels{.rows = softmax_rows<T>,
                                    .columns = softmax_columns<T>,
                                    .rows_backward = softmax_rows_backward<T>,
                                    .log_sum_exp = log_sum_exp<T>,
                                    .scaled_softmax = scaled_softmax<T>};

const SoftmaxKernels<float>* softmax_f32() { return &kernels<float>; }
const SoftmaxKernels<double>* softmax_f64() { return &kernels<double>; }

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail {

HWY_EXPORT(softmax_f32);
HWY_EXPORT(softmax_f64);

const SoftmaxKernels<float>& softmax_kernels(float) { return *HWY_DYNAMIC_DISPATCH(softmax_f32)(); }
const SoftmaxKernels<double>& softmax_kernels(double) { return *HWY_DYNAMIC_DISPATCH(softmax_f64)(); }

}  // namespace spool::detail
#endif
