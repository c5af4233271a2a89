// A number that stands in for `double`, and records on its thread's tape how it came about.
//
//     scalars::Tape tape;
//     const scalars::Real x = tape.variable(2);
//     tape.backward(x * sin(x));
//     tape.grad(x);  // sin(2) + 2 cos(2)
#pragma once

#include <functional>
#include <initializer_list>
#include <span>
#include <spool/detail/calculus.hpp>
#include <spool/detail/recorder.hpp>

namespace spool::detail {
struct TapeAccess;
}

namespace spool::scalars {

/// Has the arithmetic, the comparisons and the functions of `<cmath>`. Call those without `std::`, as in `sin(x)`.
class Real : public detail::calculus::Functions<Real, double, double> {
public:
    constexpr Real() = default;
    /// A constant, which needs no tape and outlives any.
    constexpr Real(double value) : value_(value) {}

    /// The plain number. What is computed from it has no derivative.
    [[nodiscard]] constexpr double value() const { return value_; }
    /// Whether it was computed from no variable.
    [[nodiscard]] constexpr bool is_constant() const { return place_ == 0; }

    /// The result of a function of `x`, from its value and its derivative. It takes no entry of the tape.
    [[gnu::always_inline]] static Real chain(double value, const Real& x, double slope) {
        return {value, x.slope_ * slope, x.place_};
    }
    /// The same for a function of two numbers, which takes one unless either is a constant.
    [[gnu::always_inline]] static Real chain(double value, const Real& a, double by_a, const Real& b, double by_b) {
        Writer tape;
        if ((a.place_ & b.place_) == 0) [[unlikely]] {  // Two numbers of one tape share its mark.
            return {value, a.place_ != 0 ? by_a * a.slope_ : by_b * b.slope_, a.place_ | b.place_};
        }
        return {value, 1, tape.enter(a.place_, by_a * a.slope_, b.place_, by_b * b.slope_)};
    }
    /// `a * b`. A product with a constant zero is a constant. Factors that share their place, as in a square, take no
    /// entry; that test would slow other operations by more than it saves them.
    [[gnu::always_inline]] static Real product(const Real& a, const Real& b) {
        const double value = a.value_ * b.value_, by_a = b.value_ * a.slope_, by_b = a.value_ * b.slope_;
        Writer tape;
        if ((a.place_ & b.place_) == 0) [[unlikely]] {
            if (b.place_ == 0) return {value, by_a, b.value_ == 0 ? 0 : a.place_};
            return {value, by_b, a.place_ == 0 && a.value_ == 0 ? 0 : a.place_ | b.place_};
        }
        if (a.place_ == b.place_) [[unlikely]] {
            return {value, by_a + by_b, a.place_};
        }
        return {value, 1, tape.enter(a.place_, by_a, b.place_, by_b)};
    }

private:
    friend struct detail::TapeAccess;

    constexpr Real(double value, double slope, detail::TapePlace place) : value_(value), place_(place), slope_(slope) {}

    /// Takes the tape's next place and puts it back, also where no entry is written. The compiler then keeps it in a
    /// register from one operation to the next, where each would otherwise wait for the last one's store.
    struct Writer {
        [[gnu::always_inline]] ~Writer() { detail::recorder.next = next; }

        [[gnu::always_inline]] detail::TapePlace enter(detail::TapePlace a, double by_a, detail::TapePlace b,
                                                       double by_b) {
            using namespace detail;
            if (index_of(next) == recorder.end) [[unlikely]] {
                make_room();
            }
            recorder.entries[index_of(next)] = {by_a, by_b, index_of(a), index_of(b)};
            return next++ | marks_of(a | b);
        }

        detail::TapePlace next = detail::recorder.next;
    };

    // Side by side, the doubles would be loaded as one vector, which waits for the two stores that wrote them.
    double value_ = 0;
    detail::TapePlace place_ = 0;
    double slope_ = 0;  // The derivative by the entry or variable at `place_`.
};

/// A function's derivative by one of its arguments.
struct Partial {
    Real input;         ///< The argument.
    double derivative;  ///< The function's derivative by it.
};

/// The result of a function that was computed elsewhere: `record(a * b, {{x, b}, {y, a}})`.
Real record(double value, std::span<const Partial> partials);
inline Real record(double value, std::initializer_list<Partial> partials) { return record(value, std::span(partials)); }

}  // namespace spool::scalars

template <>
class std::numeric_limits<spool::scalars::Real> : public spool::detail::calculus::Limits<spool::scalars::Real, double> {
};

template <>
struct std::hash<spool::scalars::Real> {
    std::size_t operator()(const spool::scalars::Real& x) const noexcept { return std::hash<double>()(x.value()); }
};

namespace Eigen {
template <class T>
struct NumTraits;
template <>
struct NumTraits<spool::scalars::Real>;  // A matrix of these needs <spool/eigen.hpp>.
}  // namespace Eigen
