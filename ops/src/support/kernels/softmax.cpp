#include "support/kernels/softmax.hpp"

#include <spool/detail/simd_targets.hpp>
#include <spool/detail/storage.hpp>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "support/kernels/softmax.cpp"
#include <hwy/foreach_target.h>

#include "support/kernels/decay-inl.hpp"
#include "support/kernels/lines-inl.hpp"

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
    const auto weight = [=](auto part) HWY_ATTR { return exp_nonpositive<T>(hn::Sub(part.load(x), shift)); };
    return vector_log(Tag<T>(), line.sum(weight));
}

struct Softmax {
    template <class T>
    static void apply(Line<T> line) {
        const T* const x = line.in(0);
        T* const y = line.out(0);
        const Vec<T> shift = shift_of(line, x);
        const Vec<T> factor = reciprocal_or_zero<T>(line.sum([=](auto part) HWY_ATTR {
            const Vec<T> weight = exp_nonpositive<T>(hn::Sub(part.load(x), shift));
            part.store(weight, y);
            return weight;
        }));
        line.each([=](auto part) HWY_ATTR { part.store(hn::Mul(part.load(y), factor), y); });
    }
};

struct LogSoftmax {
    template <class T>
    static void apply(Line<T> line) {
        const T* const x = line.in(0);
        T* const y = line.out(0);
        const Vec<T> shift = shift_of(line, x);
        const Vec<T> rest = rest_of(line, x, shift);
        line.each([=](auto part) HWY_ATTR { part.store(hn::Sub(hn::Sub(part.load(x), shift), rest), y); });
    }
};

struct SoftmaxBackward {
    template <class T>
    static void apply(Line<T> line) {
        const T* const g = line.in(0);
        const T* const y = line.in(1);
        T* const dx = line.out(0);
        const Vec<T> average = line.sum([=](auto part) HWY_ATTR { return hn::Mul(part.load(g), part.load(y)); });
        line.each([=](auto part) HWY_ATTR { part.store(hn::Mul(part.load(y), hn::Sub(part.load(g), average)), dx); });
    }
};

struct LogSoftmaxBackward {
    template <class T>
    static void apply(Line<T> line) {
        const T* const g = line.in(0);
        const T* const y = line.in(1);
        T* const dx = line.out(0);
        const Vec<T> total = line.sum([=](auto part) HWY_ATTR { return part.load(g); });
        const auto unused = hn::Eq(total, splat<T>(0));
        line.each([=](auto part) HWY_ATTR {
            const Vec<T> probability = hn::IfThenZeroElse(unused, exp_nonpositive<T>(part.load(y)));
            part.store(hn::NegMulAdd(probability, total, part.load(g)), dx);
        });
    }
};

struct ShiftAndRest {
    template <class T>
    static void apply(Line<T> line) {
        const T* const x = line.in(0);
        const Vec<T> shift = shift_of(line, x);
        Vec<T> rest = rest_of(line, x, shift);
        if (const auto infinite = hn::IsInf(shift); HWY_UNLIKELY(!hn::AllFalse(Tag<T>(), infinite))) {
            const auto nan = [=](auto part)
                                 HWY_ATTR { return hn::IfThenElseZero(hn::IsNaN(part.load(x)), part.load(x)); };
            rest = hn::IfThenElse(infinite, line.sum(nan), rest);  // Beside an infinite term, only a NaN counts.
        }
        line.put(shift, line.out(0));
        line.put(rest, line.out(1));
    }
};

struct ScaledSoftmax {
    template <class T>
    static void apply(Line<T> line) {
        const T* const x = line.in(0);
        T* const y = line.out(0);
        const Vec<T> shift = line.get(line.in(1));
        const Vec<T> rest = line.get(line.in(2));
        const Vec<T> factor = line.get(line.in(3));
        const auto unused = hn::Eq(factor, splat<T>(0));
        line.each([=](auto part) HWY_ATTR {
            const Vec<T> probability = exp_nonpositive<T>(hn::Sub(hn::Sub(part.load(x), shift), rest));
            part.store(hn::IfThenZeroElse(unused, hn::Mul(probability, factor)), y);
        });
    }
};

constexpr SoftmaxKernels kernels{.softmax = line_kernel<Softmax>,
                                 .log_softmax = line_kernel<LogSoftmax>,
                                 .softmax_backward = line_kernel<SoftmaxBackward>,
                                 .log_softmax_backward = line_kernel<LogSoftmaxBackward>,
                                 .log_sum_exp = line_kernel<ShiftAndRest>,
                                 .scaled_softmax = line_kernel<ScaledSoftmax>};

const SoftmaxKernels* table() { return &kernels; }

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail {

HWY_EXPORT(table);
const SoftmaxKernels& softmax_kernels() { return *HWY_DYNAMIC_DISPATCH(table)(); }

LogSumExp::LogSumExp(const Tensor& x, const Lines& along)
    : lines(along), shift(allocate(lines.kept, x.dtype())), rest(allocate(lines.kept, x.dtype())) {
    lines.map(softmax_kernels().log_sum_exp, {x}, {shift, rest});
}

Tensor LogSumExp::scaled_softmax(const Tensor& x, const Tensor& factors) const {
    Tensor result = allocate(x.shape(), x.dtype());
    lines.map(softmax_kernels().scaled_softmax, {x, shift, rest, factors}, {result});
    return result;
}

}  // namespace spool::detail
#endif
