// The part of the tape that a piece of code recorded, for transforms that treat it as one op.
#pragma once

#include <functional>
#include <spool/detail/definition.hpp>

namespace spool::detail {

/// A number greater than that of each node so far, and less than those that this thread records from now on.
std::uint64_t mark_tape();

/// Follows the history of `outputs` back to the edges at which it `ends`, and returns each once, oldest first.
std::vector<Edge> history_until(std::span<const Tensor> outputs, const std::function<bool(const Edge&)>& ends);

/// Where the history of `outputs` leaves what was recorded after `mark`, as tensors without values.
Tensors boundary_of(std::span<const Tensor> outputs, std::uint64_t mark);

/// The gradients at a boundary, with nothing behind it visited: undefined where none arrives. It records if the thread
/// does.
Tensors grad_at_boundary(const Tensors& outputs, const Tensors& seeds, const Tensors& boundary, bool retains = false);

/// For a derivative that has computed its op's `outputs` again from `inputs`: sets the gradients that are needed. Rows
/// for a cell go straight to the pass behind `context`, if that takes rows.
void pull_back_through(BackwardContext& context, const Tensors& outputs, const Tensors& inputs);

/// Whether the pass frees what the op saved, so that the op may spend that.
bool is_last_pass(const BackwardContext& context);

}  // namespace spool::detail
