// One call of a function on `Symbolic` numbers, as a straight-line program.
#pragma once

#include <spool/detail/straight_line.hpp>
#include <spool/scalars/compile.hpp>

namespace spool::detail::symbols {

struct Recording {
    /// The function gets `at` and then `shared`, which the program loads from streams 0 and 1.
    Recording(const SymbolicFunction& function, std::span<const double> at, std::span<const double> shared);

    /// The instruction of a number. A constant gets one now.
    codegen::Id id_of(Symbol x);
    [[nodiscard]] bool is_full() const { return line.size() > scalars::max_instructions; }

    codegen::StraightLine line;
    std::uint32_t mark = static_cast<std::uint32_t>(new_mark() >> 32);
    Shape shape;
    std::vector<codegen::Id> values, tangents;  ///< Of the outputs.
    std::size_t fingerprint = 0;
    bool takes_numbers_out = false;
    /// If set, the program is of no use, and the rest of the call computes on constants.
    const char* obstacle = nullptr;
};

inline constexpr char too_large[] = "the program has more than 2^21 instructions; compile a part, or use apply_rows";

}  // namespace spool::detail::symbols
