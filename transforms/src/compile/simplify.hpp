// Passes over the steps of a recording, which need to know nothing of loops.
#pragma once

#include "compile/recording.hpp"

namespace spool::detail {

/// Whether the step's outputs show its input's elements, and so need no memory of their own.
bool is_view(const TracedStep& step);

/// Drops each step that repeats an earlier one of its phase.
void share_repeated_steps(const PoolVector<TracedValue>& values, Recording::Phase& forward, Recording::Phase& backward);

/// Lets the backward phase compute again what takes a few instructions from values that are at hand anyway, and the
/// large values within a block of `recompute`.
void recompute_cheap_values(PoolVector<TracedValue>& values, const Recording::Phase& forward,
                            Recording::Phase& backward);

}  // namespace spool::detail
