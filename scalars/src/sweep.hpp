// The reverse pass and the forward one, for one direction. A tape and a copy of one share them.
#pragma once

#include <cstddef>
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

}  // namespace spool::detail
