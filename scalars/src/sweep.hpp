// The reverse pass and the forward one, for one direction or several. A tape and a copy of one share them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <spool/detail/fail.hpp>
#include <spool/detail/recorder.hpp>

#include "blocks.hpp"

namespace spool::detail {

struct TapeView {
    const TapeEntry* entries;  ///< By index. Those of a block's indices are not there.
    const TapeBlocks* blocks;
    std::size_t end;
};

/// Nothing flows from a zero, even through an infinite or undefined derivative.
inline double flow(double amount, double derivative) { return amount == 0 ? 0 : amount * derivative; }

/// Hands the adjoints from the index `first` up on to the variables, and leaves zeros in their place.
void sweep_backward(const TapeView& tape, double* adjoints, std::size_t first = 1);
/// Finds the tangents of all else from those of the variables.
void sweep_forward(const TapeView& tape, double* tangents);

/// Several adjoints or tangents side by side, so that one pass over a tape serves several rows or columns.
template <std::size_t width>
struct Lanes {
    /// Two lanes, which every processor has in one register.
    using Pair [[gnu::vector_size(16)]] = double;

    [[nodiscard]] double operator[](std::size_t lane) const { return pairs[lane / 2][lane % 2]; }
    void set(std::size_t lane, double value) { pairs[lane / 2][lane % 2] = value; }

    /// Adds what flows from `from` through this derivative: nothing from a zero, as in `flow`.
    [[gnu::always_inline]] void add(const Lanes& from, double derivative) {
        for (std::size_t k = 0; k < width / 2; ++k)
            pairs[k] += from.pairs[k] != 0 ? from.pairs[k] * derivative : Pair{};
    }

    [[nodiscard]] bool is_zero() const {
        auto is_other = pairs[0] != 0;
        for (std::size_t k = 1; k < width / 2; ++k) is_other |= pairs[k] != 0;
        return (is_other[0] | is_other[1]) == 0;
    }

    Pair pairs[width / 2];
};

/// Finds the tangents from the index `first` on, where the tape has entries alone.
template <std::size_t width>
void push_lanes(const TapeView& tape, std::size_t first, Lanes<width>* tangents) {
    for (std::size_t i = first; i < tape.end; ++i) {
        const TapeEntry entry = tape.entries[i];
        Lanes<width> tangent{};
        // Only an entry that no output uses can hold an index of another tape.
        if (std::max(entry.a, entry.b) < i)
            tangent.add(tangents[entry.a], entry.by_a), tangent.add(tangents[entry.b], entry.by_b);
        tangents[i] = tangent;
    }
}

}  // namespace spool::detail
