// A step of an optimizer that evaluates its loss many times.
#pragma once

#include <spool/training/evaluate.hpp>
#include <spool/training/replicas.hpp>

namespace spool::detail {

struct SeenBatch {
    training::Batch batch;
    double weight;
    Generator generator;  ///< As it was before the batch's loss.
};

/// Minimizes the weighted mean loss of the batches, over all ranks. Each evaluation starts from `buffers_before` and
/// draws the same numbers, so all are of one function. The buffers and the generator end as they are now.
void repeated_step(optim::Optimizer& optimizer, const training::BatchFunction& loss, std::span<const SeenBatch> window,
                   const ParameterRegistry& buffers, const NamedTensors& buffers_before, training::Replicas* replicas);

}  // namespace spool::detail
