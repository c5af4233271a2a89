// A double with an exponent of its own, so that a product neither overflows nor vanishes on the way. Where a double
// stays in range, the two round alike.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

namespace spool::detail {

class Unbounded {
public:
    Unbounded() = default;
    explicit Unbounded(double value, std::int64_t exponent = 0) : value_(value), exponent_(exponent) {
        const double size = std::abs(value);
        if ((size < 0x1p-400 && size > 0) || (size > 0x1p400 && size < HUGE_VAL)) normalize();
    }
    [[nodiscard]] double value() const { return in_units_of(0); }
    explicit operator double() const { return value(); }
    explicit operator float() const { return static_cast<float>(value()); }
    [[nodiscard]] double sign() const { return (value_ > 0) - (value_ < 0); }
    [[nodiscard]] double log_magnitude() const {
        return std::log(std::abs(value_)) + static_cast<double>(exponent_) * std::numbers::ln2;
    }

    Unbounded& operator*=(double factor) {
        const double product = value_ * factor;
        if (!(std::abs(product) > 0x1p-400 && std::abs(product) < 0x1p400)) return *this = *this * Unbounded(factor);
        value_ = product;
        return *this;
    }
    friend Unbounded operator*(Unbounded a, Unbounded b) {
        return Unbounded(a.value_ * b.value_, a.exponent_ + b.exponent_);
    }
    friend Unbounded operator+(Unbounded a, Unbounded b) {
        const std::int64_t unit = a.value_ == 0   ? b.exponent_
                                  : b.value_ == 0 ? a.exponent_
                                                  : std::max(a.exponent_, b.exponent_);
        return Unbounded(a.in_units_of(unit) + b.in_units_of(unit), unit);
    }

private:
    [[gnu::noinline]] void normalize() {
        int more = 0;
        value_ = std::frexp(value_, &more);
        exponent_ += more;
    }
    [[nodiscard]] double in_units_of(std::int64_t exponent) const {
        if (exponent == exponent_) return value_;
        return std::ldexp(value_, static_cast<int>(std::clamp<std::int64_t>(exponent_ - exponent, -4096, 4096)));
    }

    double value_;
    std::int64_t exponent_;
};

}  // namespace spool::detail
