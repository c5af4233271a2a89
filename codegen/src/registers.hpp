// A program whose values have their places: what is left to do is to encode each step.
#pragma once

#include <spool/detail/straight_line.hpp>

namespace spool::detail::codegen {

struct Place {
    /// A slot is room in the working memory of one run.
    enum Kind : std::uint16_t { none, reg, slot, constant, stream, shared };

    Kind kind = none;
    std::uint16_t array = 0;  ///< Which stream.
    std::uint32_t index = 0;
};

/// A load or a store is any move. In `fma` and `fnma`, the result takes the register of the first or third operand.
/// At most one operand lies in memory, except in a call, and never the first. A call with its twin gives two results,
/// and names the second register.
struct Step {
    Code code;
    std::uint32_t detail;
    Place to;
    std::array<Place, 4> in;
};

struct Allocation {
    std::vector<Step> steps;
    std::vector<double> constants;
    std::uint32_t slots = 0;
};

/// Whether a call passes single doubles in the first registers, and not arrays in slots.
inline bool is_plain_call(const Callee& callee, const Target& target) {
    return callee.plain && !target.in_lanes && target.dtype == DType::f64;
}

Allocation allocate_registers(const StraightLine& line, std::vector<Store> stores, const Target& target, int registers);

}  // namespace spool::detail::codegen
