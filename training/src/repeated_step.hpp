// A step of an optimizer that evaluates its loss many times.
#pragma once

#include <spool/training/replicas.hpp>

#include "common.hpp"

namespace spool::detail {

struct SeenBatch {
    training::Batch batch;
    double weight;
    Generator generator;  ///< As it was before the batch's loss.
};

/// Minimizes the weighted mean loss of the batches, over all ranks. Each evaluation starts from `buffers_before` and
/// draws the same numbers, so all are of one function. The buffers and the generator end as they are now.
inline void repeated_step(optim::Optimizer& optimizer, const training::BatchFunction& loss,
                          std::span<const SeenBatch> window, const ParameterRegistry& buffers,
                          const NamedTensors& buffers_before, training::Replicas* replicas) {
    double weight = 0;
    for (const SeenBatch& seen : window) weight += seen.weight;
    const auto mean_loss = [&] {
        put_back(buffers_before, buffers);
        double total = 0;
        for (const SeenBatch& seen : window) {
            const Replace<Generator> same_draws(default_generator(), seen.generator);
            const Tensor value = loss(seen.batch);
            value.backward({.seed = full_like(value, seen.weight / weight)});
            total += value.item() * seen.weight;
        }
        if (!replicas) return scalar(total / weight);
        replicas->average_gradients(optimizer.parameters(), weight);
        const Tensor totals = replicas->sum(tensor({total, weight}));
        return scalar(totals.at({0}) / totals.at({1}));
    };
    const NamedTensors buffers_now = values_of(buffers);
    try {
        optimizer.step(mean_loss);
    } catch (...) {
        put_back(buffers_now, buffers);
        throw;
    }
    put_back(buffers_now, buffers);
}

}  // namespace spool::detail
