// Forward mode: a number that carries its derivative along one direction, and needs no tape.
//
//     const scalars::Dual<double> x(2, 1);
//     (x * sin(x)).tangent();  // sin(2) + 2 cos(2)
#pragma once

#include <spool/scalars/real.hpp>

namespace spool::scalars {
template <class T>
class Dual;
}

namespace spool::detail {

/// The built-in type under a number: only `float` is not `double`.
template <class T>
struct PlainOf : std::conditional<std::is_same_v<T, float>, float, double> {};
template <class T>
struct PlainOf<scalars::Dual<T>> : PlainOf<T> {};

/// Whether `x` is zero, and so are its derivatives.
template <class T>
constexpr bool vanishes(const T& x) {
    if constexpr (std::is_arithmetic_v<T>) {
        return x == 0;
    } else {
        return x.is_constant() && x == 0;
    }
}

}  // namespace spool::detail

namespace spool::scalars {

/// A value and its tangent, with the operators and functions of `Real`. `T` is `double` or `float`, or for second
/// derivatives `Real` or another `Dual`.
template <class T = double>
class Dual : public detail::calculus::Functions<Dual<T>, T, typename detail::PlainOf<T>::type> {
public:
    constexpr Dual() = default;
    constexpr Dual(const T& value, const T& tangent = 0) : value_(value), tangent_(tangent) {}
    template <class Number>
        requires std::is_arithmetic_v<Number>
    constexpr Dual(Number value) : value_(static_cast<T>(value)) {}

    /// The number without its derivative.
    [[nodiscard]] constexpr T value() const { return value_; }
    /// Its derivative along the chosen direction.
    [[nodiscard]] constexpr T tangent() const { return tangent_; }
    /// Whether all its derivatives are zero.
    [[nodiscard]] constexpr bool is_constant() const {
        if constexpr (!std::is_arithmetic_v<T>) {
            if (!value_.is_constant()) return false;
        }
        return detail::vanishes(tangent_);
    }

    /// The result of a function of `x`, from its value and its derivative.
    template <class Slope>
    static Dual chain(const T& value, const Dual& x, const Slope& slope) {
        return {value, x.share(slope)};
    }
    /// The same for a function of two numbers.
    template <class ByA, class ByB>
    static Dual chain(const T& value, const Dual& a, const ByA& by_a, const Dual& b, const ByB& by_b) {
        return {value, a.share(by_a) + b.share(by_b)};
    }
    /// `a * b`.
    static Dual product(const Dual& a, const Dual& b) { return chain(a.value_ * b.value_, a, b.value_, b, a.value_); }

private:
    /// A number that does not move adds nothing, even through an infinite slope.
    template <class Slope>
    [[nodiscard]] T share(const Slope& slope) const {
        if (!std::is_integral_v<Slope> && detail::vanishes(tangent_)) return 0;
        return static_cast<T>(tangent_ * slope);
    }

    T value_ = 0;
    T tangent_ = 0;
};

}  // namespace spool::scalars

template <class T>
class std::numeric_limits<spool::scalars::Dual<T>>
    : public spool::detail::calculus::Limits<spool::scalars::Dual<T>, typename spool::detail::PlainOf<T>::type> {};

template <class T>
struct Eigen::NumTraits<spool::scalars::Dual<T>>;  // A matrix of these needs <spool/eigen.hpp>.
