// The number on which a function runs while it is compiled. Generic code need not name it.
#pragma once

#include <spool/scalars/real.hpp>

// clang-format off
/// The functions of one number that generated code calls: with a vector kernel of the same name, and without one.
#define SPOOL_VECTOR_FUNCTIONS(F) F(acos) F(acosh) F(asin) F(asinh) F(atan) F(atanh) F(ceil) F(cosh) F(erf) F(erfc) \
    F(exp) F(expm1) F(floor) F(lgamma) F(log) F(log10) F(log1p) F(log2) F(sinh) F(tan) F(tanh) F(trunc)
#define SPOOL_OTHER_FUNCTIONS(F) F(cbrt) F(exp2) F(logb) F(nearbyint) F(round) F(tgamma)
// clang-format on

namespace spool::detail::symbols {

/// A `double` that notes each operation on it in the thread's recording. A comparison or a cast leaves a guard there.
struct Symbol {
    static constexpr bool is_symbolic = true;

    constexpr Symbol(double known = 0) : value(known) {}
    template <class T>
        requires std::is_arithmetic_v<T>
    explicit operator T() const {
        return static_cast<T>(taken_out(*this, std::is_integral_v<T> && !std::is_same_v<T, bool>));
    }
    friend double taken_out(Symbol x, bool whole_part);

    double value;
    std::uint32_t id = 0;  ///< Of its instruction, or 0 for a constant.
    std::uint32_t recording = 0;
};

#define SPOOL_DECLARE(name) Symbol name(Symbol x);
SPOOL_VECTOR_FUNCTIONS(SPOOL_DECLARE)
SPOOL_OTHER_FUNCTIONS(SPOOL_DECLARE)
#undef SPOOL_DECLARE
Symbol operator-(Symbol x), abs(Symbol x), cos(Symbol x), sin(Symbol x), sqrt(Symbol x), ldexp(Symbol x, int power),
    polygamma(int n, Symbol x);
Symbol operator+(Symbol a, Symbol b), operator-(Symbol a, Symbol b), operator*(Symbol a, Symbol b),
                                                                     operator/(Symbol a, Symbol b);
Symbol atan2(Symbol a, Symbol b), copysign(Symbol a, Symbol b), fmax(Symbol a, Symbol b), fmin(Symbol a, Symbol b),
    fmod(Symbol a, Symbol b), hypot(Symbol a, Symbol b), nextafter(Symbol a, Symbol b),
    one_if_at_most(Symbol a, Symbol b), pow(Symbol a, Symbol b), remainder(Symbol a, Symbol b);
Symbol fma(Symbol a, Symbol b, Symbol c), hypot(Symbol a, Symbol b, Symbol c), lerp(Symbol a, Symbol b, Symbol c);
bool operator==(Symbol a, Symbol b), operator>(Symbol a, Symbol b), operator>=(Symbol a, Symbol b);
bool isnan(Symbol x), isinf(Symbol x), isfinite(Symbol x), signbit(Symbol x);
std::partial_ordering operator<=>(Symbol a, Symbol b);
inline bool operator<(Symbol a, Symbol b) { return b > a; }
inline bool operator<=(Symbol a, Symbol b) { return b >= a; }

/// Notes `a by_a + b by_b` for the tangents of two numbers, and gives the instruction.
std::uint32_t tangent_of(std::uint32_t a, Symbol by_a, std::uint32_t b, Symbol by_b);

/// Ends the recording if the tape's kernel would multiply such matrices faster than straight code.
void note_product(std::int64_t rows, std::int64_t inner, std::int64_t columns);

struct Recording;

}  // namespace spool::detail::symbols

namespace spool::scalars {

/// Has the operators and functions of `Real`, and records them as a program that is run again on other values.
class Symbolic : public detail::calculus::Functions<Symbolic, detail::symbols::Symbol, double> {
    using Symbol = detail::symbols::Symbol;

public:
    constexpr Symbolic() = default;
    /// A constant.
    constexpr Symbolic(double value) : symbol_(value) {}
    /// A number that has no derivative.
    constexpr explicit Symbolic(Symbol symbol) : symbol_(symbol) {}

    /// The plain number. The program then serves only calls in which it is the same.
    [[nodiscard]] double value() const { return static_cast<double>(symbol_); }
    /// The number as the recording knows it.
    [[nodiscard]] constexpr Symbol symbol() const { return symbol_; }
    /// Whether it was computed from no variable.
    [[nodiscard]] constexpr bool is_constant() const { return symbol_.id == 0 && tangent_ == 0; }

    /// The result of a function of `x`, from its value and its derivative.
    static Symbolic chain(Symbol value, const Symbolic& x, Symbol slope) { return chain(value, x, slope, 0, 0); }
    /// The same for a function of two numbers.
    static Symbolic chain(Symbol value, const Symbolic& a, Symbol by_a, const Symbolic& b, Symbol by_b) {
        return {value, tangent_of(a.tangent_, by_a, b.tangent_, by_b)};
    }
    /// `a * b`.
    static Symbolic product(const Symbolic& a, const Symbolic& b) {
        return chain(a.symbol_ * b.symbol_, a, b.symbol_, b, a.symbol_);
    }

private:
    friend struct detail::symbols::Recording;

    Symbolic(Symbol symbol, std::uint32_t tangent) : symbol_(symbol), tangent_(tangent) {}

    Symbol symbol_;
    std::uint32_t tangent_ = 0;
};

}  // namespace spool::scalars

template <>
class std::numeric_limits<spool::scalars::Symbolic>
    : public spool::detail::calculus::Limits<spool::scalars::Symbolic, double> {};

template <>
struct std::hash<spool::scalars::Symbolic> {
    std::size_t operator()(const spool::scalars::Symbolic& x) const { return std::hash<double>()(x.value()); }
};

template <>
struct Eigen::NumTraits<spool::scalars::Symbolic>;  // A matrix of these needs <spool/eigen.hpp>.
