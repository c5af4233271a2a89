// Reverse mode on numbers that are being differentiated themselves. `value_and_grad` and `hvp` use it by themselves.
//
//     const auto outer = [](const auto& x) {
//         const auto inner = [&](const auto& y) { return x[0] * sin(y[0]); };
//         return scalars::value_and_grad(inner, std::vector{x[1]}).grad[0];
//     };
#pragma once

#include <memory>
#include <spool/detail/pages.hpp>
#include <spool/scalars/dual.hpp>
#include <spool/scalars/symbolic.hpp>
#include <spool/scalars/tape.hpp>
#include <vector>

namespace spool::detail {
template <class T>
class NestedTape;
}

namespace spool::scalars {

/// What `Real` is over `double`, over any differentiable `T`. It has the same operators and functions, and a `T`
/// converts to it as a constant, so an inner function may capture the numbers of an outer one.
template <class T>
class Nested : public detail::calculus::Functions<Nested<T>, T, double> {
public:
    constexpr Nested() = default;
    /// A number that the inner derivative holds still.
    template <std::convertible_to<T> Outer>
    constexpr Nested(const Outer& value) : value_(value) {}
    /// Where no `Real` is being differentiated, only a constant one will do.
    template <std::same_as<Real> Constant>
        requires(!std::convertible_to<Constant, T>)
    Nested(const Constant& number) : value_(number.value()) {
        if (!number.is_constant()) detail::fail_on_foreign("Nested", number.value());
    }

    /// The number without its inner derivative.
    [[nodiscard]] constexpr T value() const { return value_; }
    /// Whether it was computed from no variable, inner or outer.
    [[nodiscard]] constexpr bool is_constant() const { return place_ == 0 && value_.is_constant(); }

    /// The result of a function of `x`, from its value and its derivative.
    template <class Slope>
    static Nested chain(const T& value, const Nested& x, const Slope& slope) {
        return x.place_ == 0 ? Nested(value) : Nested(value, x.times(slope), x.place_);
    }
    /// The same for a function of two numbers.
    template <class ByA, class ByB>
    static Nested chain(const T& value, const Nested& a, const ByA& by_a, const Nested& b, const ByB& by_b) {
        if (a.place_ == 0) return chain(value, b, by_b);
        if (b.place_ == 0) return chain(value, a, by_a);
        if (a.place_ == b.place_) return {value, a.times(by_a) + b.times(by_b), a.place_};
        return {value, 1, detail::NestedTape<T>::enter(a.place_, a.times(by_a), b.place_, b.times(by_b))};
    }
    /// `a * b`.
    static Nested product(const Nested& a, const Nested& b) {
        return chain(a.value_ * b.value_, a, b.value_, b, a.value_);
    }

private:
    friend class detail::NestedTape<T>;

    Nested(const T& value, const T& slope, detail::TapePlace place) : value_(value), place_(place), slope_(slope) {}

    template <class Slope>
    [[nodiscard]] T times(const Slope& slope) const {
        return slope_ * slope;
    }

    T value_ = 0;
    detail::TapePlace place_ = 0;
    T slope_ = 0;
};

}  // namespace spool::scalars

namespace spool::detail {

/// Records the thread's operations on `Nested<T>` while it lives. Its sweep computes in `T`, so whatever differentiates
/// a `T` sees that too.
template <class T>
class NestedTape {
public:
    using Number = scalars::Nested<T>;

    explicit NestedTape(const std::vector<T>& at) : variables_(at.size()) {
        inputs.reserve(at.size());
        for (const T& value : at) inputs.push_back({value, 1, mark_ + inputs.size() + 1});
        outer_ = std::exchange(innermost, this);
    }
    NestedTape(const NestedTape&) = delete;
    NestedTape& operator=(const NestedTape&) = delete;
    ~NestedTape() { innermost = outer_; }

    static TapePlace enter(TapePlace a, const T& by_a, TapePlace b, const T& by_b) {
        NestedTape* const tape = innermost;
        if (!tape) fail_without_tape();
        const std::size_t index = tape->next_;
        if (index >= tape->end_) tape->grow();
        std::construct_at(tape->entries_ + index, BasicEntry<T>{by_a, by_b, index_of(a), index_of(b)});
        ++tape->next_;
        return tape->mark_ | index | marks_of(a | b);
    }

    [[nodiscard]] std::vector<T> gradient_of(const Number& y) const {
        if (y.place_ == 0) return std::vector<T>(variables_);
        if (marks_of(y.place_) != mark_) fail_on_foreign("value_and_grad", static_cast<double>(y));
        const SparePages room;
        room->reserve(next_ * sizeof(T));
        T* const adjoints = room->as<T>();
        std::uninitialized_fill_n(adjoints, next_, T());
        adjoints[index_of(y.place_)] = y.slope_;
        for (std::size_t i = index_of(y.place_); i > variables_; --i) {
            if (vanishes(adjoints[i])) continue;
            adjoints[entries_[i].a] += adjoints[i] * entries_[i].by_a;
            adjoints[entries_[i].b] += adjoints[i] * entries_[i].by_b;
        }
        return {adjoints + 1, adjoints + 1 + variables_};
    }

    std::vector<Number> inputs;

private:
    [[gnu::cold]] void grow() {
        const std::size_t most = 1 + variables_ + static_cast<std::size_t>(limit_);
        if (next_ == most) fail_at_limit(limit_, "entries");
        pages_->reserve((next_ + 1) * sizeof(BasicEntry<T>));
        entries_ = pages_->as<BasicEntry<T>>();
        end_ = std::min(pages_->size() / sizeof(BasicEntry<T>), most);
    }

    static inline constinit thread_local NestedTape* innermost = nullptr;

    SparePages pages_;
    BasicEntry<T>* entries_ = nullptr;  // By index.
    std::size_t variables_;
    std::size_t next_ = variables_ + 1;
    std::size_t end_ = 0;
    TapePlace mark_ = new_mark();
    std::int64_t limit_ = scalars::tape_limit();
    NestedTape* outer_ = nullptr;
};

}  // namespace spool::detail

template <class T>
class std::numeric_limits<spool::scalars::Nested<T>>
    : public spool::detail::calculus::Limits<spool::scalars::Nested<T>, double> {};

template <class T>
struct Eigen::NumTraits<spool::scalars::Nested<T>>;  // A matrix of these needs <spool/eigen.hpp>.

/// Calls `MACRO` on each type of number of first or second order, for what C++ can specialize only type by type.
#define SPOOL_FOR_EACH_NUMBER(MACRO)                          \
    MACRO(spool::scalars::Real)                               \
    MACRO(spool::scalars::Symbolic)                           \
    MACRO(spool::scalars::Nested<spool::scalars::Symbolic>)   \
    MACRO(spool::scalars::Dual<double>)                       \
    MACRO(spool::scalars::Dual<float>)                        \
    MACRO(spool::scalars::Dual<spool::scalars::Real>)         \
    MACRO(spool::scalars::Dual<spool::scalars::Dual<double>>) \
    MACRO(spool::scalars::Nested<spool::scalars::Real>)       \
    MACRO(spool::scalars::Nested<spool::scalars::Dual<double>>)

// For calls with `std::` before them, which the library's own inverse functions make too.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SPOOL_COMPLEX_FUNCTIONS(N)                                                 \
    template <>                                                                    \
    inline std::complex<N> std::sqrt(const std::complex<N>& z) {                   \
        return spool::detail::calculus::complex_root(z);                           \
    }                                                                              \
    template <>                                                                    \
    inline std::complex<N> std::pow(const std::complex<N>& z, const N& exponent) { \
        return spool::detail::calculus::complex_power(z, exponent);                \
    }
// NOLINTEND(bugprone-macro-parentheses)
SPOOL_FOR_EACH_NUMBER(SPOOL_COMPLEX_FUNCTIONS)
#undef SPOOL_COMPLEX_FUNCTIONS
