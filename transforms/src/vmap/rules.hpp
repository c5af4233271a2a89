// How an op that ran on one sample runs on a batch.
#pragma once

#include "vmap/program.hpp"

namespace spool::detail {

/// A step with the batch in place of the sample: mapped inputs hold one sample after the other, in any shape.
struct BatchedCall {
    const Step& step;
    std::int64_t size;
    OpEvent& call;
    const Basis& basis;

    [[nodiscard]] bool is_mapped(std::size_t input) const { return step.inputs[input].value != unmapped; }
    /// The shape that an input has for one sample.
    [[nodiscard]] const Shape& shape_of(std::size_t input) const { return step.call.inputs[input].shape(); }
};

/// The elements of the op's outputs, sample after sample, by its family's rule or else in a loop.
Tensors run_batched(BatchedCall& batch);

bool has_batching_rule(const OpEvent& op);
/// Whether the output's shape depends on the values of the last input.
bool shape_follows_last_input(const OpEvent& op);
bool draws_random_numbers(const OpEvent& op);

}  // namespace spool::detail
