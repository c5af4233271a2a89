// The part of the tape that a piece of code recorded, for ops that run a backward pass of their own.
#pragma once

#include <cstdint>
#include <spool/tensor.hpp>
#include <vector>

namespace spool::detail {

/// Nodes that this thread records from now on have greater numbers, and all that exist have smaller ones.
std::uint64_t mark_tape();

/// The places where the history of `outputs` leaves the part recorded since `mark`, each once, in a fixed order.
/// They come as tensors without values.
std::vector<Tensor> boundary_of(const std::vector<Tensor>& outputs, std::uint64_t mark);

/// The gradients at such a boundary, with nothing behind it visited. It records if the thread does.
std::vector<Tensor> grad_at_boundary(const std::vector<Tensor>& outputs, const std::vector<Tensor>& seeds,
                                     const std::vector<Tensor>& boundary);

}  // namespace spool::detail
