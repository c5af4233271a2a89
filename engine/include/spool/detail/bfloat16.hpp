// The element of a `bf16` tensor: the upper half of a `float`.
#pragma once

#include <bit>
#include <cstdint>

namespace spool::detail {

struct BFloat16 {
    BFloat16() = default;
    /// Rounds to the nearest, and a tie to an even last bit. A NaN stays one.
    explicit constexpr BFloat16(float value) {
        const auto all = std::bit_cast<std::uint32_t>(value);
        const bool is_nan = (all & 0x7FFFFFFF) > 0x7F800000;
        bits = static_cast<std::uint16_t>((is_nan ? all | 0x400000 : all + 0x7FFF + (all >> 16 & 1)) >> 16);
    }
    explicit constexpr operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

    std::uint16_t bits;
};

}  // namespace spool::detail
