// A vector with the operators and the function names of a tensor, so that one formula serves both.
#include <concepts>
#include <limits>
#include <spool/detail/simd-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

template <class D>
HWY_INLINE hn::Vec<D> constant(D d, double value) {
    return hn::Set(d, static_cast<hn::TFromD<D>>(value));
}

// GCC does not give a friend the instruction set of its surroundings.
#define SPOOL_FRIEND friend HWY_ATTR HWY_INLINE

/// The lanes where a comparison holds.
template <class T>
struct Flags {
    SPOOL_FRIEND Flags logical_and(Flags a, Flags b) { return {hn::And(a.raw, b.raw)}; }
    SPOOL_FRIEND Flags logical_or(Flags a, Flags b) { return {hn::Or(a.raw, b.raw)}; }
    SPOOL_FRIEND Flags logical_not(Flags a) { return {hn::Not(a.raw)}; }
    SPOOL_FRIEND bool all(Flags a) { return hn::AllTrue(Tag<T>(), a.raw); }

    hn::Mask<Tag<T>> raw;
};

template <class T>
struct Pack {
    using Limits = std::numeric_limits<T>;
    static constexpr bool single = sizeof(T) == 4;

    Pack() = default;
    HWY_INLINE Pack(Vec<T> vector) : raw(vector) {}
    HWY_INLINE Pack(double number) : raw(constant(Tag<T>(), number)) {}

    static HWY_INLINE Pack load(const T* from) { return hn::LoadU(Tag<T>(), from); }
    HWY_INLINE void store(T* to) const { hn::StoreU(raw, Tag<T>(), to); }

    SPOOL_FRIEND Pack operator-(Pack x) { return hn::Neg(x.raw); }
    SPOOL_FRIEND Pack operator+(Pack x, Pack y) { return hn::Add(x.raw, y.raw); }
    SPOOL_FRIEND Pack operator-(Pack x, Pack y) { return hn::Sub(x.raw, y.raw); }
    SPOOL_FRIEND Pack operator*(Pack x, Pack y) { return hn::Mul(x.raw, y.raw); }
    SPOOL_FRIEND Pack operator/(Pack x, Pack y) { return hn::Div(x.raw, y.raw); }
    SPOOL_FRIEND Flags<T> operator==(Pack x, Pack y) { return {hn::Eq(x.raw, y.raw)}; }
    SPOOL_FRIEND Flags<T> operator<(Pack x, Pack y) { return {hn::Lt(x.raw, y.raw)}; }
    SPOOL_FRIEND Flags<T> operator<=(Pack x, Pack y) { return {hn::Le(x.raw, y.raw)}; }
    SPOOL_FRIEND Flags<T> operator>(Pack x, Pack y) { return y < x; }
    SPOOL_FRIEND Flags<T> operator>=(Pack x, Pack y) { return y <= x; }

    /// `x y + z`, rounded once where the instruction set can.
    SPOOL_FRIEND Pack fma(Pack x, Pack y, Pack z) { return hn::MulAdd(x.raw, y.raw, z.raw); }
    /// `z - x y`, likewise.
    SPOOL_FRIEND Pack fnma(Pack x, Pack y, Pack z) { return hn::NegMulAdd(x.raw, y.raw, z.raw); }
    SPOOL_FRIEND Pack square(Pack x) { return x * x; }
    SPOOL_FRIEND Pack sqrt(Pack x) { return hn::Sqrt(x.raw); }
    SPOOL_FRIEND Pack abs(Pack x) { return hn::Abs(x.raw); }
    SPOOL_FRIEND Pack round(Pack x) { return hn::Round(x.raw); }
    SPOOL_FRIEND Pack floor(Pack x) { return hn::Floor(x.raw); }
    SPOOL_FRIEND Pack zeros_like(Pack /*x*/) { return 0; }
    /// `x`, negated where the sign bit of `sign` is set.
    SPOOL_FRIEND Pack times_sign(Pack x, Pack sign) { return x ^ (sign & -0.0); }

    SPOOL_FRIEND Pack copysign(Pack x, Pack sign) { return hn::CopySign(x.raw, sign.raw); }
    // What these two make of NaN differs between processors.
    SPOOL_FRIEND Pack lesser(Pack x, Pack y) { return hn::Min(x.raw, y.raw); }
    SPOOL_FRIEND Pack greater(Pack x, Pack y) { return hn::Max(x.raw, y.raw); }

    // These treat the numbers' bits as unsigned integers.
    SPOOL_FRIEND Pack operator&(Pack x, Pack y) { return hn::And(x.raw, y.raw); }
    SPOOL_FRIEND Pack operator^(Pack x, Pack y) { return hn::Xor(x.raw, y.raw); }
    SPOOL_FRIEND Pack operator<<(Pack x, int by) { return number(hn::ShiftLeftSame(x.bits(), by)); }
    SPOOL_FRIEND Pack operator>>(Pack x, int by) { return number(hn::ShiftRightSame(x.bits(), by)); }
    SPOOL_FRIEND Pack add_bits(Pack x, Pack y) { return number(hn::Add(x.bits(), y.bits())); }
    SPOOL_FRIEND Pack subtract_bits(Pack x, Pack y) { return number(hn::Sub(x.bits(), y.bits())); }
    HWY_INLINE auto bits() const { return hn::BitCast(hn::RebindToUnsigned<Tag<T>>(), raw); }
    static HWY_INLINE Vec<T> number(auto bits) { return hn::BitCast(Tag<T>(), bits); }

    Vec<T> raw;
};

template <class T>
HWY_INLINE Pack<T> where(Flags<T> chosen, std::type_identity_t<Pack<T>> x, std::type_identity_t<Pack<T>> y) {
    return hn::IfThenElse(chosen.raw, x.raw, y.raw);
}

#undef SPOOL_FRIEND

template <class T>
HWY_INLINE Flags<T> isnan(Pack<T> x) {
    return logical_not(x == x);  // NOLINT(misc-redundant-expression)
}

template <class T>
HWY_INLINE Flags<T> isinf(Pack<T> x) {
    return abs(x) == Pack<T>::Limits::infinity();
}

/// Positive and finite, with all its digits.
template <class T>
HWY_INLINE Flags<T> is_normal(Pack<T> x) {
    return logical_and(x >= Pack<T>::Limits::min(), x <= Pack<T>::Limits::max());
}

template <class T>
HWY_INLINE Pack<T> sign(Pack<T> x) {
    return where(abs(x) > 0, times_sign(1, x), 0);
}

/// `x` held between two bounds. It passes NaN on, and a bound that is NaN holds nothing.
template <class T>
HWY_INLINE Pack<T> clamp(Pack<T> x, double low, double high) {
    x = where(x < low, low, x);
    return where(x > high, high, x);
}

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
