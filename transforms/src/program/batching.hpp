// The pass that runs the program of one sample on a batch, and the loop that stands in where there is no such program.
#pragma once

#include <spool/vmap.hpp>

#include "common.hpp"

namespace spool::detail {

/// Traces one sample, whose inputs are `mapped` or not, and keeps only the steps that a batch needs. Throws if the
/// function does what no batch could.
Traced trace_sample(const TensorsFunction& function, Tensors sample, const std::vector<bool>& mapped,
                    const TraceOptions& options = {});

/// The results for `size` samples. They, and the mapped inputs, have the samples along their first dimension.
Tensors run_batch(const Program& program, Tensors mapped_inputs, std::int64_t size, const Basis& basis = {});

/// Both of those, on at most `chunk` samples at a time, or else a loop. There is at least one sample.
Tensors map_samples(const TensorsFunction& function, const Tensors& inputs, const std::vector<bool>& mapped,
                    std::int64_t size, std::int64_t chunk);

/// Calls `one(i)` for each sample, and stacks its results.
Tensors stacked(std::int64_t size, std::string_view cause, const std::function<Tensors(std::int64_t)>& one);
/// The same, which the profiler shows as "vmap loop: `cause`".
Tensors loop_over(std::int64_t size, std::string_view cause, const std::function<Tensors(std::int64_t)>& one);

/// Calls `part(first, count)` on runs of at most `chunk` samples, and joins its results.
Tensors in_chunks(std::int64_t size, std::int64_t chunk,
                  const std::function<Tensors(std::int64_t, std::int64_t)>& part);

/// For a handler of `Error`: throws it on, unless a loop over the samples might not meet it.
void rethrow_unless_a_loop_helps();

}  // namespace spool::detail
