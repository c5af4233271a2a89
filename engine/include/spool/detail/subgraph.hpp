// The part of the tape that a piece of code recorded, for ops that run a backward pass of their own.
#pragma once

#include <cstdint>
#include <spool/tensor.hpp>
#include <unordered_set>
#include <vector>

namespace spool::detail {

/// What this thread records while one lives. They may nest.
class Subgraph {
public:
    Subgraph();
    Subgraph(const Subgraph&) = delete;
    Subgraph& operator=(const Subgraph&) = delete;
    ~Subgraph();

    /// The places where the history of `outputs` leaves the subgraph, each once, in a fixed order. They come as
    /// tensors without values.
    [[nodiscard]] std::vector<Tensor> boundary_of(const std::vector<Tensor>& outputs) const;

    /// The values of the outside leaves that its ops read, in order of first use.
    [[nodiscard]] const std::vector<Tensor>& leaves_read() const { return leaves_; }

    /// Tells this subgraph, and those around it, that an op read a leaf.
    [[gnu::noinline]] void note_leaf(const Tensor& leaf);

private:
    std::uint64_t mark_;  // Greater than the number of each outside node.
    Subgraph* outer_;
    std::vector<Tensor> leaves_;
    std::unordered_set<const Array*> noted_;
};

/// The gradients at a boundary, with nothing behind it visited: zeros where none arrives. It records if the thread
/// does.
std::vector<Tensor> grad_at_boundary(const std::vector<Tensor>& outputs, const std::vector<Tensor>& seeds,
                                     const std::vector<Tensor>& boundary);

}  // namespace spool::detail
