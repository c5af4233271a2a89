// The element types, and C++ numbers as operands.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <limits>
#include <type_traits>

namespace spool {

/// The element types. Only `f32` and `f64` are differentiable. `bf16` is a way to store: views and `clone` keep it, and
/// other ops read it as `f32`.
enum class DType : std::uint8_t { boolean, u8, i64, f32, f64, bf16 };

namespace detail {

struct DTypeTraits {
    const char* name;
    std::uint8_t bytes;
    bool floating;
    std::uint8_t promotion;  ///< Where two types meet, the result has the one with the greater number.
};

/// One row for each `DType`.
inline constexpr DTypeTraits dtype_traits[] = {
    {"boolean", 1, false, 0}, {"u8", 1, false, 1}, {"i64", 8, false, 2},
    {"f32", 4, true, 3},      {"f64", 8, true, 4}, {"bf16", 2, false, 3},
};

constexpr const DTypeTraits& traits_of(DType dtype) { return dtype_traits[static_cast<std::size_t>(dtype)]; }

/// The type to which all of these promote. It is never `bf16`.
template <class... Rest>
constexpr DType wider(DType first, Rest... rest) {
    ((first = traits_of(rest).promotion > traits_of(first).promotion ? rest : first), ...);
    return first == DType::bf16 ? DType::f32 : first;
}

}  // namespace detail

/// Whether it is `f32` or `f64`, the floats that ops compute in.
constexpr bool is_floating(DType dtype) { return detail::traits_of(dtype).floating; }

/// Bytes in one element.
constexpr std::size_t size_of(DType dtype) { return detail::traits_of(dtype).bytes; }

/// Prints the type's name, such as `f32`.
std::ostream& operator<<(std::ostream& out, DType dtype);

/// Any of C++'s built-in number types, `bool` included.
template <class T>
concept Number = std::is_arithmetic_v<T>;

/// The C++ types in which tensors store their elements.
template <class T>
concept Element = std::same_as<T, bool> || std::same_as<T, std::uint8_t> || std::same_as<T, std::int64_t> ||
                  std::same_as<T, float> || std::same_as<T, double>;

/// The element type that holds a `T`: other integers widen to `int64_t`.
template <Number T>
using StoredAs = std::conditional_t<Element<T>, T, std::conditional_t<std::integral<T>, std::int64_t, double>>;

/// The element type of a tensor that is made from values of `T`.
template <Number T>
inline constexpr DType dtype_of = std::same_as<T, bool>           ? DType::boolean
                                  : std::same_as<T, std::uint8_t> ? DType::u8
                                  : std::integral<T>              ? DType::i64
                                  : std::same_as<T, float>        ? DType::f32
                                                                  : DType::f64;

namespace detail {

/// A cast that is defined for every value: a float that fits no `int64_t` gives the least one, as on x86.
template <Number To, Number From>
constexpr To convert(From value) {
    if constexpr (std::floating_point<From> && std::integral<To> && !std::same_as<To, bool>) {
        constexpr auto bound = static_cast<From>(0x1p63);
        const bool fits = value >= -bound && value < bound;
        return static_cast<To>(fits ? static_cast<std::int64_t>(value) : std::numeric_limits<std::int64_t>::min());
    } else {
        return static_cast<To>(value);
    }
}

}  // namespace detail

/// Any C++ number. Integers stay exact.
class Scalar {
public:
    constexpr Scalar() = default;

    template <Number T>
    constexpr Scalar(T value) : dtype_(dtype_of<T>) {
        if constexpr (std::integral<T>) {
            integer_ = static_cast<std::int64_t>(value);
        } else {
            real_ = static_cast<double>(value);
        }
    }

    /// The type that a tensor of this number would have.
    [[nodiscard]] constexpr DType dtype() const { return dtype_; }

    /// The number, converted to `T`.
    template <Number T>
    [[nodiscard]] constexpr T as() const {
        return is_floating(dtype_) ? detail::convert<T>(real_) : detail::convert<T>(integer_);
    }

private:
    union {
        std::int64_t integer_ = 0;
        double real_;
    };
    DType dtype_ = DType::i64;
};

}  // namespace spool
