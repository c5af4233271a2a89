// Keeps a loop that reads and writes parts of one tensor linear in time and memory.
//
// A live view makes the next write copy the whole tensor, and then keeps the old storage alive. With a view on the tape
// for each step, that is quadratic. So once views have forced a second copy, small views of the new storage are
// themselves copies. "Small" grows until the writes are in place, and those copies stop, until the next write, when
// they have cost as much as one of the whole.
#pragma once

#include <spool/tensor.hpp>

namespace spool::detail {

/// The value of `x`, for a write to `count` of its elements: taken over if nothing shares it, and otherwise a copy,
/// which `memory_stats` counts. `x` keeps its place on the tape.
Tensor value_for_partial_write(Tensor& x, std::int64_t count);

/// A new view without history, or a copy of it if it would stand in the way of such writes.
Tensor unpinned(Tensor part);

}  // namespace spool::detail
