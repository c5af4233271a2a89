// The part of the tape that a piece of code recorded, for transforms that treat it as one op.
#pragma once

#include <cstdint>
#include <functional>
#include <spool/tensor.hpp>
#include <vector>

namespace spool {
class BackwardContext;
}

namespace spool::detail {

/// A number greater than that of each node so far, and less than those that this thread records from now on.
std::uint64_t mark_tape();

/// Follows the history of `outputs` back to the edges at which it `ends`, and returns each once, oldest first.
std::vector<Edge> history_until(std::span<const Tensor> outputs, const std::function<bool(const Edge&)>& ends);

/// Where the history of `outputs` leaves what was recorded after `mark`, as tensors without values.
std::vector<Tensor> boundary_of(std::span<const Tensor> outputs, std::uint64_t mark);

/// The gradients at a boundary, with nothing behind it visited: undefined where none arrives. It records if the thread
/// does. Rows for a cell go straight to the pass behind `caller`, if that takes rows.
std::vector<Tensor> grad_at_boundary(const std::vector<Tensor>& outputs, const std::vector<Tensor>& seeds,
                                     const std::vector<Tensor>& boundary, const BackwardContext* caller = nullptr,
                                     bool retains = false);

/// Whether the pass frees what the op saved, so that the op may spend that.
bool is_last_pass(const BackwardContext& context);

}  // namespace spool::detail
