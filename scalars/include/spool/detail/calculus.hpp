// The operators and the functions of <cmath>, each with its derivative, for every kind of differentiable number.
#pragma once

#include <cmath>
#include <compare>
#include <complex>
#include <concepts>
#include <iosfwd>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

namespace spool::detail::calculus {

using std::abs, std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::cbrt, std::ceil,
    std::copysign, std::cos, std::cosh, std::erf, std::erfc, std::exp, std::exp2, std::expm1, std::floor, std::fma,
    std::fmax, std::fmin, std::fmod, std::hypot, std::isfinite, std::isinf, std::isnan, std::ldexp, std::lerp, std::log,
    std::log10, std::log1p, std::log2, std::logb, std::nearbyint, std::nextafter, std::pow, std::remainder, std::round,
    std::signbit, std::sin, std::sinh, std::sqrt, std::tan, std::tanh, std::tgamma, std::trunc;

/// Unlike `std::lgamma`, it writes no global, so threads may call it.
[[gnu::const]] double lgamma(double x);
[[gnu::const]] double polygamma(int n, double x);

/// 1 if `a <= b`, and otherwise 0. For `compile`, it is no branch.
template <std::floating_point T>
T one_if_at_most(T a, T b) {
    return a <= b ? 1 : 0;
}

template <class N>
std::complex<N> complex_root(const std::complex<N>& z) {
    const N x = z.real(), y = z.imag();
    const N larger = sqrt((hypot(x, y) + (x < 0 ? -x : x)) / 2);
    if (larger == 0) return {sqrt(x), y};
    if (!(x < 0)) return {larger, y / (2 * larger)};
    return signbit(y) ? std::complex<N>(-y / (2 * larger), -larger) : std::complex<N>(y / (2 * larger), larger);
}

template <class N>
std::complex<N> complex_power(const std::complex<N>& z, const N& exponent) {
    const N radius = hypot(z.real(), z.imag());
    // At the origin there is no angle, and only a whole power has derivatives.
    if (radius == 0 && exponent == round(exponent) && abs(exponent) < 64)
        return std::pow(z, static_cast<int>(exponent));
    const N size = pow(radius, exponent), angle = exponent * atan2(z.imag(), z.real());
    return {size * cos(angle), size * sin(angle)};
}

/// The base of a number `N` whose `value()` is a `Value`, and which stands in for the built-in type `Plain`.
/// `N::chain(value, x, slope)` is the result of a function of `x`, and `N::chain(value, a, by_a, b, by_b)` that of a
/// function of two; `N::product(a, b)` multiplies. `Value` may be differentiable itself, which gives higher orders.
///
/// All are hidden friends: only a call with an `N` finds them.
template <class N, class Value, class Plain>
class Functions {
public:
    /// Whether `compile` records these numbers, so that each branch on them costs a guard.
    static constexpr bool is_symbolic = requires { requires Value::is_symbolic; };

    /// The value without its derivative.
    template <class T>
        requires std::is_arithmetic_v<T>
    constexpr explicit operator T() const {
        return static_cast<T>(inner(static_cast<const N&>(*this)));
    }

    [[gnu::always_inline]] friend N operator+(const N& a, const N& b) {
        return N::chain(inner(a) + inner(b), a, 1, b, 1);
    }
    [[gnu::always_inline]] friend N operator-(const N& a, const N& b) {
        return N::chain(inner(a) - inner(b), a, 1, b, -1);
    }
    [[gnu::always_inline]] friend N operator*(const N& a, const N& b) { return N::product(a, b); }
    [[gnu::always_inline]] friend N operator/(const N& a, const N& b) {
        const Value y = inner(a) / inner(b), inverse = 1 / inner(b);
        return N::chain(y, a, inverse, b, -y * inverse);
    }

    friend N operator+(const N& a, Plain b) { return N::chain(inner(a) + b, a, 1); }
    friend N operator+(Plain a, const N& b) { return N::chain(a + inner(b), b, 1); }
    friend N operator-(const N& a, Plain b) { return N::chain(inner(a) - b, a, 1); }
    friend N operator-(Plain a, const N& b) { return N::chain(a - inner(b), b, -1); }
    friend N operator*(const N& a, Plain b) { return N::chain(inner(a) * b, a, b); }
    friend N operator*(Plain a, const N& b) { return N::chain(a * inner(b), b, a); }
    friend N operator/(const N& a, Plain b) { return N::chain(inner(a) / b, a, 1 / b); }
    friend N operator/(Plain a, const N& b) {
        const Value y = a / inner(b);
        return N::chain(y, b, -y / inner(b));
    }
    friend N operator+(const N& x) { return x; }
    friend N operator-(const N& x) { return N::chain(-inner(x), x, -1); }

    [[gnu::always_inline]] friend N& operator+=(N& a, const N& b) { return a = a + b; }
    [[gnu::always_inline]] friend N& operator-=(N& a, const N& b) { return a = a - b; }
    [[gnu::always_inline]] friend N& operator*=(N& a, const N& b) { return a = a * b; }
    [[gnu::always_inline]] friend N& operator/=(N& a, const N& b) { return a = a / b; }
    friend N& operator+=(N& a, Plain b) { return a = a + b; }
    friend N& operator-=(N& a, Plain b) { return a = a - b; }
    friend N& operator*=(N& a, Plain b) { return a = a * b; }
    friend N& operator/=(N& a, Plain b) { return a = a / b; }
    friend N& operator++(N& x) { return x += 1; }
    friend N& operator--(N& x) { return x -= 1; }
    friend N operator++(N& x, int) { return std::exchange(x, x + 1); }
    friend N operator--(N& x, int) { return std::exchange(x, x - 1); }

    friend constexpr bool operator==(const N& a, const N& b) { return inner(a) == inner(b); }
    friend constexpr bool operator<(const N& a, const N& b) { return inner(a) < inner(b); }
    friend constexpr bool operator>(const N& a, const N& b) { return inner(a) > inner(b); }
    friend constexpr bool operator<=(const N& a, const N& b) { return inner(a) <= inner(b); }
    friend constexpr bool operator>=(const N& a, const N& b) { return inner(a) >= inner(b); }
    friend constexpr std::partial_ordering operator<=>(const N& a, const N& b) { return inner(a) <=> inner(b); }

    template <class Char, class Traits>
    friend std::basic_ostream<Char, Traits>& operator<<(std::basic_ostream<Char, Traits>& out, const N& x) {
        return out << plain(x);
    }
    template <class Char, class Traits>
    friend std::basic_istream<Char, Traits>& operator>>(std::basic_istream<Char, Traits>& in, N& x) {
        Plain read = plain(x);
        in >> read;
        x = read;
        return in;
    }

    // Powers and logarithms.

    friend N sqrt(const N& x) {
        const Value y = sqrt(inner(x));
        return N::chain(y, x, Plain{0.5} / y);
    }
    friend N cbrt(const N& x) {
        const Value y = cbrt(inner(x));
        return N::chain(y, x, 1 / (3 * y * y));
    }
    friend N exp(const N& x) {
        const Value y = exp(inner(x));
        return N::chain(y, x, y);
    }
    friend N exp2(const N& x) {
        const Value y = exp2(inner(x));
        return N::chain(y, x, y * ln2);
    }
    friend N expm1(const N& x) { return N::chain(expm1(inner(x)), x, exp(inner(x))); }
    friend N log(const N& x) { return N::chain(log(inner(x)), x, 1 / inner(x)); }
    friend N log2(const N& x) { return N::chain(log2(inner(x)), x, 1 / (inner(x) * ln2)); }
    friend N log10(const N& x) { return N::chain(log10(inner(x)), x, 1 / (inner(x) * ln10)); }
    friend N log1p(const N& x) { return N::chain(log1p(inner(x)), x, 1 / (1 + inner(x))); }

    // 0^0 and 0^y are flat. Changing the operands there, not the result, keeps NaN out of higher derivatives too.
    friend N pow(const N& base, const N& exponent) {
        const Value a = inner(base), b = inner(exponent), y = pow(a, b);
        return N::chain(y, base, b * pow(a, a == 0 && b == 0 ? Value(0) : b - 1), exponent,
                        y * log(a == 0 && b >= 0 ? Value(1) : a));
    }
    friend N pow(const N& base, Plain exponent) {
        if (exponent == 0) return 1;
        return N::chain(pow(inner(base), exponent), base, exponent * pow(inner(base), exponent - 1));
    }
    friend N pow(Plain base, const N& exponent) {
        const Value y = pow(base, inner(exponent));
        return N::chain(y, exponent, y * log(base == 0 && exponent >= 0 ? 1 : base));
    }

    /// At the origin the derivatives are 0, as they are for `atan2`.
    friend N hypot(const N& a, const N& b) {
        const Value y = hypot(inner(a), inner(b));
        return y == 0 ? N(0) : N::chain(y, a, inner(a) / y, b, inner(b) / y);
    }
    friend N hypot(const N& a, const N& b, const N& c) {
        return N::chain(hypot(inner(a), inner(b), inner(c)), hypot(hypot(a, b), c), 1);
    }
    friend N fma(const N& a, const N& b, const N& c) {
        return N::chain(fma(inner(a), inner(b), inner(c)), a * b + c, 1);
    }
    friend N lerp(const N& a, const N& b, const N& t) {
        return N::chain(lerp(inner(a), inner(b), inner(t)), a + t * (b - a), 1);
    }

    // The standard library's versions of these two take shortcuts on the axes, which lose derivatives.

    friend std::complex<N> sqrt(const std::complex<N>& z) { return complex_root(z); }
    friend std::complex<N> pow(const std::complex<N>& z, const N& exponent) { return complex_power(z, exponent); }

    // Angles.

    friend N sin(const N& x) { return N::chain(sin(inner(x)), x, cos(inner(x))); }
    friend N cos(const N& x) { return N::chain(cos(inner(x)), x, -sin(inner(x))); }
    friend N tan(const N& x) {
        const Value y = tan(inner(x));
        return N::chain(y, x, 1 + y * y);
    }
    friend N asin(const N& x) { return N::chain(asin(inner(x)), x, 1 / sqrt(one_minus_square(x))); }
    friend N acos(const N& x) { return N::chain(acos(inner(x)), x, -1 / sqrt(one_minus_square(x))); }
    friend N atan(const N& x) { return N::chain(atan(inner(x)), x, 1 / (1 + inner(x) * inner(x))); }
    friend N atan2(const N& rise, const N& run) {
        const Value a = inner(rise), b = inner(run), radius = hypot(a, b);
        if (radius == 0) return atan2(plain(rise), plain(run));
        return N::chain(atan2(a, b), rise, b / radius / radius, run, -a / radius / radius);
    }
    friend N sinh(const N& x) { return N::chain(sinh(inner(x)), x, cosh(inner(x))); }
    friend N cosh(const N& x) { return N::chain(cosh(inner(x)), x, sinh(inner(x))); }
    friend N tanh(const N& x) {
        const Value y = tanh(inner(x));
        return N::chain(y, x, 1 - y * y);
    }
    friend N asinh(const N& x) { return N::chain(asinh(inner(x)), x, 1 / hypot(inner(x), Plain{1})); }
    friend N acosh(const N& x) { return N::chain(acosh(inner(x)), x, 1 / (sqrt(inner(x) - 1) * sqrt(inner(x) + 1))); }
    friend N atanh(const N& x) { return N::chain(atanh(inner(x)), x, 1 / one_minus_square(x)); }

    // Special functions.

    friend N erf(const N& x) { return N::chain(erf(inner(x)), x, erf_slope(x)); }
    friend N erfc(const N& x) { return N::chain(erfc(inner(x)), x, -erf_slope(x)); }
    friend N lgamma(const N& x) { return N::chain(lgamma(inner(x)), x, polygamma(0, inner(x))); }
    friend N tgamma(const N& x) {
        const Value y = tgamma(inner(x));
        return N::chain(y, x, y * polygamma(0, inner(x)));
    }
    friend N polygamma(int n, const N& x) { return N::chain(polygamma(n, inner(x)), x, polygamma(n + 1, inner(x))); }

    // Corners. As for tensors, the derivative of `abs` at 0 is 0, and a tie in `fmin` or `fmax` splits it evenly.

    friend N abs(const N& x) { return N::chain(abs(inner(x)), x, sign(x)); }
    friend N fabs(const N& x) { return abs(x); }
    friend N copysign(const N& x, const N& like) {
        return N::chain(copysign(inner(x), inner(like)), x, sign(x) * copysign(Value(1), inner(like)));
    }
    friend N fmin(const N& a, const N& b) {
        if constexpr (is_symbolic) return shared(fmin(inner(a), inner(b)), a, b);
        return a == b ? tie(a, b) : a < b || isnan(b) ? a : b;
    }
    friend N fmax(const N& a, const N& b) {
        if constexpr (is_symbolic) return shared(fmax(inner(a), inner(b)), a, b);
        return a == b ? tie(a, b) : a > b || isnan(b) ? a : b;
    }
    friend N fdim(const N& a, const N& b) { return a <= b ? N(0) : a - b; }
    /// These choose as `std::min` and `std::max` do, and also take a plain number on one side.
    friend N min(const N& a, const N& b) { return b < a ? b : a; }
    friend N max(const N& a, const N& b) { return a < b ? b : a; }

    // Steps, which give constants, and what they leave over.

    friend N one_if_at_most(const N& a, const N& b) { return N(one_if_at_most(inner(a), inner(b))); }
    friend N floor(const N& x) { return N(floor(inner(x))); }
    friend N ceil(const N& x) { return N(ceil(inner(x))); }
    friend N trunc(const N& x) { return N(trunc(inner(x))); }
    friend N round(const N& x) { return N(round(inner(x))); }
    friend N nearbyint(const N& x) { return N(nearbyint(inner(x))); }
    friend N rint(const N& x) { return nearbyint(x); }
    friend N logb(const N& x) { return N(logb(inner(x))); }
    friend int ilogb(const N& x) { return std::ilogb(plain(x)); }
    friend long lround(const N& x) { return std::lround(plain(round(x))); }
    friend long lrint(const N& x) { return std::lrint(plain(rint(x))); }
    friend long long llround(const N& x) { return std::llround(plain(round(x))); }
    friend long long llrint(const N& x) { return std::llrint(plain(rint(x))); }

    friend N fmod(const N& a, const N& b) { return left_over(fmod(inner(a), inner(b)), a, b); }
    friend N remainder(const N& a, const N& b) { return left_over(remainder(inner(a), inner(b)), a, b); }
    friend N remquo(const N& a, const N& b, int* quotient) {
        std::remquo(plain(a), plain(b), quotient);
        return remainder(a, b);
    }
    friend N modf(N x, N* whole) {
        *whole = trunc(x);
        return isinf(x) ? copysign(N(0), x) : fmod(x, 1);
    }
    friend N ldexp(const N& x, int power) { return N::chain(ldexp(inner(x), power), x, ldexp(Plain{1}, power)); }
    friend N scalbn(const N& x, int power) { return ldexp(x, power); }
    friend N frexp(const N& x, int* power) {
        std::frexp(plain(x), power);
        return ldexp(x, -*power);
    }
    friend N nextafter(const N& x, const N& toward) { return N::chain(nextafter(inner(x), inner(toward)), x, 1); }

    friend bool isnan(const N& x) { return isnan(inner(x)); }
    friend bool isinf(const N& x) { return isinf(inner(x)); }
    friend bool isfinite(const N& x) { return isfinite(inner(x)); }
    friend bool isnormal(const N& x) { return std::isnormal(plain(x)); }
    friend bool signbit(const N& x) { return signbit(inner(x)); }
    friend int fpclassify(const N& x) { return std::fpclassify(plain(x)); }

private:
    static constexpr Plain ln2 = std::numbers::ln2_v<Plain>;
    static constexpr Plain ln10 = std::numbers::ln10_v<Plain>;

    /// As `value()`, which for a recorded number would take it out of the recording.
    [[gnu::always_inline]] static constexpr Value inner(const N& x) {
        if constexpr (requires { x.symbol(); }) {
            return x.symbol();
        } else {
            return x.value();
        }
    }
    static Plain plain(const N& x) { return static_cast<Plain>(x); }
    static Value sign(const N& x) { return one_if_at_most(Value(0), inner(x)) - one_if_at_most(inner(x), Value(0)); }
    /// Without the cancellation near ±1.
    static Value one_minus_square(const N& x) { return (1 - inner(x)) * (1 + inner(x)); }
    static Value erf_slope(const N& x) { return 2 * std::numbers::inv_sqrtpi_v<Plain> * exp(-inner(x) * inner(x)); }
    static N tie(const N& a, const N& b) { return N::chain(fmax(inner(a), inner(b)), a, Plain{0.5}, b, Plain{0.5}); }
    /// The derivative of `y` goes to those of `a` and `b` that equal it, without a branch.
    static N shared(const Value& y, const N& a, const N& b) {
        const Value is_a = one_if_at_most(y, inner(a)) * one_if_at_most(inner(a), y);
        const Value is_b = one_if_at_most(y, inner(b)) * one_if_at_most(inner(b), y), half = is_a * is_b * Plain{0.5};
        return N::chain(y, a, is_a - half, b, is_b - half);
    }
    /// `rest` is `a` less a whole number of `b`.
    static N left_over(const Value& rest, const N& a, const N& b) {
        return N::chain(rest, a, 1, b, round((rest - inner(a)) / inner(b)));
    }
};

/// The limits of `Plain`, as numbers of the type `N`.
template <class N, class Plain>
struct Limits : std::numeric_limits<Plain> {
    static constexpr N min() noexcept { return std::numeric_limits<Plain>::min(); }
    static constexpr N max() noexcept { return std::numeric_limits<Plain>::max(); }
    static constexpr N lowest() noexcept { return std::numeric_limits<Plain>::lowest(); }
    static constexpr N epsilon() noexcept { return std::numeric_limits<Plain>::epsilon(); }
    static constexpr N round_error() noexcept { return std::numeric_limits<Plain>::round_error(); }
    static constexpr N infinity() noexcept { return std::numeric_limits<Plain>::infinity(); }
    static constexpr N quiet_NaN() noexcept { return std::numeric_limits<Plain>::quiet_NaN(); }
    static constexpr N signaling_NaN() noexcept { return std::numeric_limits<Plain>::signaling_NaN(); }
    static constexpr N denorm_min() noexcept { return std::numeric_limits<Plain>::denorm_min(); }
};

}  // namespace spool::detail::calculus

namespace spool::detail {

template <class N>
concept Differentiable = requires(N x) { []<class V, class P>(calculus::Functions<N, V, P>&) {}(x); };

/// How many times a result in this type of number may be differentiated.
template <class N>
inline constexpr int orders_of = 0;
template <Differentiable N>
inline constexpr int orders_of<N> = 1 + orders_of<decltype(std::declval<N>().value())>;

}  // namespace spool::detail
