// Writing one vector kernel for rows and panels alike. A number that belongs to a line is a vector: the same in all
// lanes for a row, and one lane for each line in a panel.
//
//     const Vec<T> total = line.sum([=](auto part) HWY_ATTR { return part.load(x); });
//     line.each([=](auto part) HWY_ATTR { part.store(part.load(x) / total, y); });
#include <spool/detail/simd-inl.hpp>

#include "support/kernels/lines.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

template <class T>
class Line {
public:
    Line(const LineBatch& batch, std::int64_t first)
        : batch_(batch), first_(first), size_(batch.size), stride_(batch.stride) {}

    [[nodiscard]] std::int64_t size() const { return size_; }
    [[nodiscard]] const void* context() const { return batch_.context; }
    [[nodiscard]] const T* in(std::size_t k) const { return static_cast<const T*>(batch_.in[k]) + first_; }
    [[nodiscard]] bool has_out(std::size_t k) const { return batch_.out[k] != nullptr; }
    [[nodiscard]] T* out(std::size_t k) const { return static_cast<T*>(batch_.out[k]) + first_; }

    /// The line's number `i` in an operand.
    HWY_INLINE Vec<T> get(const T* array, std::int64_t i = 0) const {
        return is_row() ? splat(array[i]) : hn::LoadU(Tag<T>(), array + i * stride_);
    }
    HWY_INLINE void put(Vec<T> value, T* array, std::int64_t i = 0) const {
        is_row() ? void(array[i] = hn::GetLane(value)) : hn::StoreU(value, Tag<T>(), array + i * stride_);
    }

    template <class Body>
    HWY_INLINE void each(const Body& body) const {
        const std::int64_t step = is_row() ? lanes<T> : stride_;
        const std::int64_t end = size_ * stride_;
        std::int64_t at = 0;
        for (; at + lanes<T> <= end; at += step) body(WholeVector<T>{at});
        if (at < end) body(PartVector<T>{at, end - at});
    }

    /// In a panel, short blocks join by compensated summation, so that a long line loses no accuracy.
    template <class Term>
    HWY_INLINE Vec<T> sum(const Term& term) const {
        if (is_row()) return splat(static_cast<T>(sum_row<T>(size_, term)));
        const std::int64_t end = size_ * stride_;
        Vec<T> total = splat<T>(0);
        Vec<T> lost = splat<T>(0);
        for (std::int64_t at = 0;;) {
            Vec<T> block = lost;
            for (const std::int64_t stop = std::min(at + 32 * stride_, end); at < stop; at += stride_) {
                block = block + term(WholeVector<T>{at});
            }
            const Vec<T> next = total + block;
            if (at == end) return next;
            lost = hn::IfThenElseZero(hn::IsFinite(next), block - (next - total));
            total = next;
        }
    }

    /// A NaN may be passed over.
    template <class Term>
    HWY_INLINE Vec<T> max(const Term& term) const {
        const std::int64_t step = is_row() ? lanes<T> : stride_;
        const std::int64_t last = is_row() ? size_ - lanes<T> : (size_ - 1) * stride_;  // In a row it may overlap.
        Vec<T> first = term(WholeVector<T>{last});
        Vec<T> second = first;
        for (std::int64_t at = 0; at < last; at += 2 * step) {
            first = hn::Max(first, term(WholeVector<T>{at}));
            second = hn::Max(second, term(WholeVector<T>{std::min(at + step, last)}));
        }
        return is_row() ? hn::MaxOfLanes(Tag<T>(), hn::Max(first, second)) : hn::Max(first, second);
    }

private:
    [[nodiscard]] bool is_row() const { return stride_ == 1; }

    const LineBatch& batch_;
    std::int64_t first_;
    std::int64_t size_;
    std::int64_t stride_;
};

template <auto function, class T>
HWY_FLATTEN void map_batch(const LineBatch& batch) {
    for (std::int64_t first = 0; first < batch.count; first += lanes<T>) function(Line<T>(batch, first));
}

/// A `LineKernel` over floats, from a lambda that takes a `Line<T>`.
template <auto function>
void line_kernel(const LineBatch& batch) {
    batch.dtype == DType::f32 ? map_batch<function, float>(batch) : map_batch<function, double>(batch);
}

template <class T>
struct ScaledSquares {
    Vec<T> unit;  ///< A power of two that the elements were multiplied by.
    Vec<T> squares;
};

/// Takes `measure(unit)`, a sum of squares of `x * unit`, with a unit of 1. If that overflows or loses digits to
/// underflow, it tries again with a unit that brings the largest element near 1.
template <class T, class Measure>
HWY_INLINE ScaledSquares<T> squares_in_range(const Line<T>& line, const T* x, const Measure& measure) {
    using Limits = std::numeric_limits<T>;
    Vec<T> unit = splat<T>(1);
    for (bool again = false;; again = true) {
        const Vec<T> squares = measure(unit);
        const auto safe = hn::And(hn::Ge(squares, splat(Limits::min() / Limits::epsilon())), hn::IsFinite(squares));
        if (HWY_LIKELY(again || hn::AllTrue(Tag<T>(), safe))) return {unit, squares};
        const Vec<T> largest = line.max([=](auto part) HWY_ATTR { return hn::Abs(part.load(x)); });
        const Vec<T> power = hn::And(largest, splat(Limits::infinity()));  // The bits of the exponent.
        const Vec<T> normal = hn::Min(hn::Max(power, splat(Limits::min())), splat(1 / Limits::min()));
        unit = hn::IfThenElse(safe, unit, unit / normal);
    }
}

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
