// The operators and the functions of <cmath>, each with its derivative, for every kind of differentiable number.
#pragma once

#include <cmath>
#include <compare>
#include <complex>
#include <iosfwd>
#include <limits>
#include <numbers>
#include <type_traits>
#include <utility>

namespace spool::detail::calculus {

using std::abs, std::acos, std::acosh, std::asin, std::asinh, std::atan, std::atan2, std::atanh, std::cbrt, std::cos,
    std::cosh, std::erf, std::erfc, std::exp, std::exp2, std::expm1, std::fma, std::fmax, std::fmod, std::hypot,
    std::ldexp, std::lerp, std::log, std::log10, std::log1p, std::log2, std::nextafter, std::pow, std::remainder,
    std::sin, std::sinh, std::sqrt, std::tan, std::tanh, std::tgamma;

/// Unlike `std::lgamma`, it writes no global, so threads may call it.
[[gnu::const]] double lgamma(double x);
[[gnu::const]] double polygamma(int n, double x);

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
    /// The value without its derivative.
    template <class T>
        requires std::is_arithmetic_v<T>
    constexpr explicit operator T() const {
        return static_cast<T>(static_cast<const N&>(*this).value());
    }

    [[gnu::always_inline]] friend N operator+(const N& a, const N& b) {
        return N::chain(a.value() + b.value(), a, 1, b, 1);
    }
    [[gnu::always_inline]] friend N operator-(const N& a, const N& b) {
        return N::chain(a.value() - b.value(), a, 1, b, -1);
    }
    [[gnu::always_inline]] friend N operator*(const N& a, const N& b) { return N::product(a, b); }
    [[gnu::always_inline]] friend N operator/(const N& a, const N& b) {
        const Value y = a.value() / b.value(), inverse = 1 / b.value();
        return N::chain(y, a, inverse, b, -y * inverse);
    }

    friend N operator+(const N& a, Plain b) { return N::chain(a.value() + b, a, 1); }
    friend N operator+(Plain a, const N& b) { return N::chain(a + b.value(), b, 1); }
    friend N operator-(const N& a, Plain b) { return N::chain(a.value() - b, a, 1); }
    friend N operator-(Plain a, const N& b) { return N::chain(a - b.value(), b, -1); }
    friend N operator*(const N& a, Plain b) { return N::chain(a.value() * b, a, b); }
    friend N operator*(Plain a, const N& b) { return N::chain(a * b.value(), b, a); }
    friend N operator/(const N& a, Plain b) { return N::chain(a.value() / b, a, 1 / b); }
    friend N operator/(Plain a, const N& b) {
        const Value y = a / b.value();
        return N::chain(y, b, -y / b.value());
    }
    friend N operator+(const N& x) { return x; }
    friend N operator-(const N& x) { return N::chain(-x.value(), x, -1); }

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

    friend constexpr bool operator==(const N& a, const N& b) { return a.value() == b.value(); }
    friend constexpr bool operator<(const N& a, const N& b) { return a.value() < b.value(); }
    friend constexpr bool operator>(const N& a, const N& b) { return a.value() > b.value(); }
    friend constexpr bool operator<=(const N& a, const N& b) { return a.value() <= b.value(); }
    friend constexpr bool operator>=(const N& a, const N& b) { return a.value() >= b.value(); }
    friend constexpr std::partial_ordering operator<=>(const N& a, const N& b) { return a.value() <=> b.value(); }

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
        const Value y = sqrt(x.value());
        return N::chain(y, x, Plain{0.5} / y);
    }
    friend N cbrt(const N& x) {
        const Value y = cbrt(x.value());
        return N::chain(y, x, 1 / (3 * y * y));
    }
    friend N exp(const N& x) {
        const Value y = exp(x.value());
        return N::chain(y, x, y);
    }
    friend N exp2(const N& x) {
        const Value y = exp2(x.value());
        return N::chain(y, x, y * ln2);
    }
    friend N expm1(const N& x) { return N::chain(expm1(x.value()), x, exp(x.value())); }
    friend N log(const N& x) { return N::chain(log(x.value()), x, 1 / x.value()); }
    friend N log2(const N& x) { return N::chain(log2(x.value()), x, 1 / (x.value() * ln2)); }
    friend N log10(const N& x) { return N::chain(log10(x.value()), x, 1 / (x.value() * ln10)); }
    friend N log1p(const N& x) { return N::chain(log1p(x.value()), x, 1 / (1 + x.value())); }

    // 0^0 and 0^y are flat. Changing the operands there, not the result, keeps NaN out of higher derivatives too.
    friend N pow(const N& base, const N& exponent) {
        const Value a = base.value(), b = exponent.value(), y = pow(a, b);
        return N::chain(y, base, b * pow(a, a == 0 && b == 0 ? Value(0) : b - 1), exponent,
                        y * log(a == 0 && b >= 0 ? Value(1) : a));
    }
    friend N pow(const N& base, Plain exponent) {
        if (exponent == 0) return 1;
        return N::chain(pow(base.value(), exponent), base, exponent * pow(base.value(), exponent - 1));
    }
    friend N pow(Plain base, const N& exponent) {
        const Value y = pow(base, exponent.value());
        return N::chain(y, exponent, y * log(base == 0 && exponent >= 0 ? 1 : base));
    }

    /// At the origin the derivatives are 0, as they are for `atan2`.
    friend N hypot(const N& a, const N& b) {
        const Value y = hypot(a.value(), b.value());
        return y == 0 ? N(0) : N::chain(y, a, a.value() / y, b, b.value() / y);
    }
    friend N hypot(const N& a, const N& b, const N& c) {
        return N::chain(hypot(a.value(), b.value(), c.value()), hypot(hypot(a, b), c), 1);
    }
    friend N fma(const N& a, const N& b, const N& c) {
        return N::chain(fma(a.value(), b.value(), c.value()), a * b + c, 1);
    }
    friend N lerp(const N& a, const N& b, const N& t) {
        return N::chain(lerp(a.value(), b.value(), t.value()), a + t * (b - a), 1);
    }

    // The standard library's versions of these two take shortcuts on the axes, which lose derivatives.

    friend std::complex<N> sqrt(const std::complex<N>& z) { return complex_root(z); }
    friend std::complex<N> pow(const std::complex<N>& z, const N& exponent) { return complex_power(z, exponent); }

    // Angles.

    friend N sin(const N& x) { return N::chain(sin(x.value()), x, cos(x.value())); }
    friend N cos(const N& x) { return N::chain(cos(x.value()), x, -sin(x.value())); }
    friend N tan(const N& x) {
        const Value y = tan(x.value());
        return N::chain(y, x, 1 + y * y);
    }
    friend N asin(const N& x) { return N::chain(asin(x.value()), x, 1 / sqrt(one_minus_square(x))); }
    friend N acos(const N& x) { return N::chain(acos(x.value()), x, -1 / sqrt(one_minus_square(x))); }
    friend N atan(const N& x) { return N::chain(atan(x.value()), x, 1 / (1 + x.value() * x.value())); }
    friend N atan2(const N& rise, const N& run) {
        const Value a = rise.value(), b = run.value(), radius = hypot(a, b);
        if (radius == 0) return atan2(plain(rise), plain(run));
        return N::chain(atan2(a, b), rise, b / radius / radius, run, -a / radius / radius);
    }
    friend N sinh(const N& x) { return N::chain(sinh(x.value()), x, cosh(x.value())); }
    friend N cosh(const N& x) { return N::chain(cosh(x.value()), x, sinh(x.value())); }
    friend N tanh(const N& x) {
        const Value y = tanh(x.value());
        return N::chain(y, x, 1 - y * y);
    }
    friend N asinh(const N& x) { return N::chain(asinh(x.value()), x, 1 / hypot(x.value(), Plain{1})); }
    friend N acosh(const N& x) {
        return N::chain(acosh(x.value()), x, 1 / (sqrt(x.value() - 1) * sqrt(x.value() + 1)));
    }
    friend N atanh(const N& x) { return N::chain(atanh(x.value()), x, 1 / one_minus_square(x)); }

    // Special functions.

    friend N erf(const N& x) { return N::chain(erf(x.value()), x, erf_slope(x)); }
    friend N erfc(const N& x) { return N::chain(erfc(x.value()), x, -erf_slope(x)); }
    friend N lgamma(const N& x) { return N::chain(lgamma(x.value()), x, polygamma(0, x.value())); }
    friend N tgamma(const N& x) {
        const Value y = tgamma(x.value());
        return N::chain(y, x, y * polygamma(0, x.value()));
    }
    friend N polygamma(int n, const N& x) { return N::chain(polygamma(n, x.value()), x, polygamma(n + 1, x.value())); }

    // Corners. As for tensors, the derivative of `abs` at 0 is 0, and a tie in `fmin` or `fmax` splits it evenly.

    friend N abs(const N& x) { return N::chain(abs(x.value()), x, sign(x)); }
    friend N fabs(const N& x) { return abs(x); }
    friend N copysign(const N& x, const N& like) { return signbit(like) ? -abs(x) : abs(x); }
    friend N fmin(const N& a, const N& b) { return a == b ? tie(a, b) : a < b || isnan(b) ? a : b; }
    friend N fmax(const N& a, const N& b) { return a == b ? tie(a, b) : a > b || isnan(b) ? a : b; }
    friend N fdim(const N& a, const N& b) { return a <= b ? N(0) : a - b; }
    /// These choose as `std::min` and `std::max` do, and also take a plain number on one side.
    friend N min(const N& a, const N& b) { return b < a ? b : a; }
    friend N max(const N& a, const N& b) { return a < b ? b : a; }

    // Steps, which give constants, and what they leave over.

    friend N floor(const N& x) { return std::floor(plain(x)); }
    friend N ceil(const N& x) { return std::ceil(plain(x)); }
    friend N trunc(const N& x) { return std::trunc(plain(x)); }
    friend N round(const N& x) { return std::round(plain(x)); }
    friend N nearbyint(const N& x) { return std::nearbyint(plain(x)); }
    friend N rint(const N& x) { return std::rint(plain(x)); }
    friend N logb(const N& x) { return std::logb(plain(x)); }
    friend int ilogb(const N& x) { return std::ilogb(plain(x)); }
    friend long lround(const N& x) { return std::lround(plain(x)); }
    friend long lrint(const N& x) { return std::lrint(plain(x)); }
    friend long long llround(const N& x) { return std::llround(plain(x)); }
    friend long long llrint(const N& x) { return std::llrint(plain(x)); }

    friend N fmod(const N& a, const N& b) { return left_over(fmod(a.value(), b.value()), a, b); }
    friend N remainder(const N& a, const N& b) { return left_over(remainder(a.value(), b.value()), a, b); }
    friend N remquo(const N& a, const N& b, int* quotient) {
        std::remquo(plain(a), plain(b), quotient);
        return remainder(a, b);
    }
    friend N modf(N x, N* whole) {
        *whole = trunc(x);
        return isinf(x) ? copysign(N(0), x) : fmod(x, 1);
    }
    friend N ldexp(const N& x, int power) { return N::chain(ldexp(x.value(), power), x, ldexp(Plain{1}, power)); }
    friend N scalbn(const N& x, int power) { return ldexp(x, power); }
    friend N frexp(const N& x, int* power) {
        std::frexp(plain(x), power);
        return ldexp(x, -*power);
    }
    friend N nextafter(const N& x, const N& toward) { return N::chain(nextafter(x.value(), toward.value()), x, 1); }

    friend bool isnan(const N& x) { return std::isnan(plain(x)); }
    friend bool isinf(const N& x) { return std::isinf(plain(x)); }
    friend bool isfinite(const N& x) { return std::isfinite(plain(x)); }
    friend bool isnormal(const N& x) { return std::isnormal(plain(x)); }
    friend bool signbit(const N& x) { return std::signbit(plain(x)); }
    friend int fpclassify(const N& x) { return std::fpclassify(plain(x)); }

private:
    static constexpr Plain ln2 = std::numbers::ln2_v<Plain>;
    static constexpr Plain ln10 = std::numbers::ln10_v<Plain>;

    static Plain plain(const N& x) { return static_cast<Plain>(x); }
    static Plain sign(const N& x) { return static_cast<Plain>(int{x > 0} - int{x < 0}); }
    /// Without the cancellation near ±1.
    static Value one_minus_square(const N& x) { return (1 - x.value()) * (1 + x.value()); }
    static Value erf_slope(const N& x) { return 2 * std::numbers::inv_sqrtpi_v<Plain> * exp(-x.value() * x.value()); }
    static N tie(const N& a, const N& b) { return N::chain(fmax(a.value(), b.value()), a, Plain{0.5}, b, Plain{0.5}); }
    /// `rest` is `a` less a whole number of `b`.
    static N left_over(const Value& rest, const N& a, const N& b) {
        return N::chain(rest, a, 1, b, std::round((static_cast<Plain>(rest) - plain(a)) / plain(b)));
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
