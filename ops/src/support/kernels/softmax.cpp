#include "support/kernels/softmax.hpp"

#define HWY_TARGET_INCLUDE "support/kernels/softmax.cpp"
#include "support/kernels/lines-inl.hpp"
#include "support/kernels/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

/// What to take off the scores before `exp`. It is finite if all are `-inf`, which then give zeros.
template <class T>
HWY_INLINE Vec<T> shift_of(const Line<T>& line, const T* x) {
    return hn::Max(line.max([=](auto part) HWY_ATTR { return part.load(x); }), splat(std::numeric_limits<T>::lowest()));
}

/// `log(sum(exp(x - shift)))`.
template <class T>
HWY_NOINLINE Vec<T> rest_of(Line<T> line, const T* x, Vec<T> shift) {
    const auto weight = [=](auto part) HWY_ATTR { return exp_nonpositive<T>(part.load(x) - shift); };
    return log(Pack<T>(line.sum(weight))).raw;
}

constexpr auto softmax = []<class T>(Line<T> line) HWY_ATTR {
    const T* const x = line.in(0);
    T* const y = line.out(0);
    const Vec<T> shift = shift_of(line, x);
    const Vec<T> factor = reciprocal_or_zero<T>(line.sum([=](auto part) HWY_ATTR {
        const Vec<T> weight = exp_nonpositive<T>(part.load(x) - shift);
        part.store(weight, y);
        return weight;
    }));
    line.each([=](auto part) HWY_ATTR { part.store(part.load(y) * factor, y); });
};

constexpr auto log_softmax = []<class T>(Line<T> line) HWY_ATTR {
    const T* const x = line.in(0);
    T* const y = line.out(0);
    const Vec<T> shift = shift_of(line, x);
    const Vec<T> rest = rest_of(line, x, shift);
    line.each([=](auto part) HWY_ATTR { part.store(part.load(x) - shift - rest, y); });
};

constexpr auto softmax_backward = []<class T>(Line<T> line) HWY_ATTR {
    const T* const g = line.in(0);
    const T* const y = line.in(1);
    T* const dx = line.out(0);
    const Vec<T> average = line.sum([=](auto part) HWY_ATTR { return part.load(g) * part.load(y); });
    line.each([=](auto part) HWY_ATTR { part.store(part.load(y) * (part.load(g) - average), dx); });
};

constexpr auto log_softmax_backward = []<class T>(Line<T> line) HWY_ATTR {
    const T* const g = line.in(0);
    const T* const y = line.in(1);
    T* const dx = line.out(0);
    const Vec<T> total = line.sum([=](auto part) HWY_ATTR { return part.load(g); });
    const auto unused = hn::Eq(total, splat<T>(0));
    line.each([=](auto part) HWY_ATTR {
        const Vec<T> probability = hn::IfThenZeroElse(unused, exp_nonpositive<T>(part.load(y)));
        part.store(hn::NegMulAdd(probability, total, part.load(g)), dx);
    });
};

constexpr auto shift_and_rest = []<class T>(Line<T> line) HWY_ATTR {
    const T* const x = line.in(0);
    const Vec<T> shift = shift_of(line, x);
    Vec<T> rest = rest_of(line, x, shift);
    if (const auto infinite = hn::IsInf(shift); HWY_UNLIKELY(!hn::AllFalse(Tag<T>(), infinite))) {
        const auto nan = [=](auto part) HWY_ATTR { return hn::IfThenElseZero(hn::IsNaN(part.load(x)), part.load(x)); };
        rest = hn::IfThenElse(infinite, line.sum(nan), rest);  // Beside an infinite term, only a NaN counts.
    }
    line.put(shift, line.out(0));
    line.put(rest, line.out(1));
};

constexpr auto scaled_softmax = []<class T>(Line<T> line) HWY_ATTR {
    const T* const x = line.in(0);
    T* const y = line.out(0);
    const Vec<T> shift = line.get(line.in(1));
    const Vec<T> rest = line.get(line.in(2));
    const Vec<T> factor = line.get(line.in(3));
    const auto unused = hn::Eq(factor, splat<T>(0));
    line.each([=](auto part) HWY_ATTR {
        const Vec<T> probability = exp_nonpositive<T>(part.load(x) - shift - rest);
        part.store(hn::IfThenZeroElse(unused, probability * factor), y);
    });
};

constexpr SoftmaxKernels kernels{.softmax = line_kernel<softmax>,
                                 .log_softmax = line_kernel<log_softmax>,
                                 .softmax_backward = line_kernel<softmax_backward>,
                                 .log_softmax_backward = line_kernel<log_softmax_backward>,
                                 .log_sum_exp = line_kernel<shift_and_rest>,
                                 .scaled_softmax = line_kernel<scaled_softmax>};

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

SPOOL_DISPATCH(softmax_kernels, kernels)
