// What a function did to one sample, as a list of ops that can run again on a batch.
#pragma once

#include <spool/detail/pool.hpp>
#include <spool/observer.hpp>
#include <spool/vmap.hpp>

namespace spool::detail {

using Tensors = std::vector<Tensor>;

/// Only values that differ between samples are numbered: the mapped inputs first, in their order.
inline constexpr int unmapped = -1;

struct Use {
    int value = unmapped;
    bool keeps_history = false;
};

struct Step {
    /// As it ran on the sample. Its unmapped inputs serve every sample, and all its tensors give the shapes.
    OpEvent call;
    PoolVector<Use> inputs;
    int first_output = 0;
};

struct Program {
    /// Only those that the results need, in order.
    PoolVector<Step> steps;
    int value_count = 0;
    Tensors sample_results;
    PoolVector<Use> results;
    /// If not empty, the steps are of no use, and the function itself must run for each sample because of this op.
    std::string obstacle;
};

/// Whether each sample draws random numbers of its own, or all have those of the first.
enum class Draws : bool { shared, separate };

/// Calls `function` on one sample, whose inputs are `mapped` or not. Throws if it does what no batch could.
Program trace(const TensorsFunction& function, const Tensors& sample, const std::vector<bool>& mapped, Draws draws);

/// A mapped input that holds the vectors of the standard basis from number `first` on. A product with it only selects.
struct Basis {
    Tensor vectors;
    std::int64_t first = 0;
};

/// The results for `size` samples. They, and the mapped inputs, have the samples along their first dimension.
Tensors run(const Program& program, Tensors mapped_inputs, std::int64_t size, const Basis& basis = {});

/// Calls `one(i)` for each sample, and stacks its results. The profiler shows this as "vmap loop: `cause`".
Tensors loop_over(std::int64_t size, std::string_view cause, const std::function<Tensors(std::int64_t)>& one);

/// Calls `part(first, count)` on runs of at most `chunk` samples, and joins its results.
Tensors in_chunks(std::int64_t size, std::int64_t chunk,
                  const std::function<Tensors(std::int64_t, std::int64_t)>& part);

/// `x`, as a view, once for each sample.
Tensor repeated(const Tensor& x, std::int64_t size);

/// `reshape`, but no op at all if `x` has that shape.
Tensor shaped(Tensor x, const Shape& shape);

/// `x` with its dimension `from` moved to `to`. Both count from the front.
Tensor moved_dim(const Tensor& x, std::int64_t from, std::int64_t to);

[[noreturn]] void refuse_varying_shape(std::string_view op);

}  // namespace spool::detail
