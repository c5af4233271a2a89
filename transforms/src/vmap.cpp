#include <spool/vmap.hpp>

#include "evaluation.hpp"
#include "program/batching.hpp"

namespace spool {

using namespace detail;

namespace {

/// `x` with its dimension `from` moved to `to`. Both count from the front.
Tensor moved_dim(const Tensor& x, std::int64_t from, std::int64_t to) {
    if (from == to) return x;
    Dims order;
    for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
        if (dim != from) order.push_back(dim);
    }
    order.insert(to, from);
    return permute(x, order);
}

/// The inputs of `vmap`, with the samples in front where they are mapped.
struct Samples {
    Samples(const Tensors& given, const VmapOptions& options) : inputs(given) {
        if (!options.in_dims.empty() && options.in_dims.size() != given.size()) {
            fail<ShapeError>("vmap: ", options.in_dims.size(), " in_dims for ", given.size(), " inputs");
        }
        for (std::size_t i = 0; i < given.size(); ++i) {
            const std::optional<std::int64_t> dim = options.in_dims.empty() ? 0 : options.in_dims[i];
            mapped.push_back(dim.has_value());
            if (!dim) continue;
            if (given[i].dim() == 0)
                fail<ShapeError>("vmap: input ", i, " is a scalar; give it std::nullopt in in_dims");
            inputs[i] = moved_dim(given[i], wrap_dim("vmap", *dim, given[i].shape()), 0);
            if (size >= 0 && inputs[i].size(0) != size) {
                fail<ShapeError>("vmap: input ", i, ", of ", given[i].shape(), ", has ", inputs[i].size(0),
                                 " samples, but an earlier one has ", size);
            }
            size = inputs[i].size(0);
        }
        if (size < 0) fail<ShapeError>("vmap: needs an input to map over");
    }

    Tensors inputs;
    std::vector<bool> mapped;
    std::int64_t size = -1;
};

/// Zeros stand in for a sample, to find the shapes by. No value of theirs is rejected, and none reaches a gradient.
Tensors for_no_samples(const TensorsFunction& function, const Samples& batch) {
    Tensors sample = batch.inputs;
    for (std::size_t i = 0; i < sample.size(); ++i) {
        if (!batch.mapped[i]) continue;
        Tensor source;  // It has the history alone, so that no enclosing transform follows the stand-in.
        TensorAccess::edge(source) = TensorAccess::edge(sample[i]);
        sample[i] =
            unrelated_zeros({sample[i].shape().begin() + 1, sample[i].shape().end()}, sample[i].dtype(), {source});
    }
    const std::uint64_t mark = mark_tape();
    Tensors results = trace_sample(function, sample, batch.mapped, {.stand_ins = true}).results;
    for (Tensor& result : results) {
        Shape shape = result.shape();
        shape.insert(0, 0);
        result = unrelated_zeros(shape, result.dtype(), boundary_of({&result, 1}, mark));
    }
    return results;
}

}  // namespace

Tensors vmap(const TensorsFunction& function, const Tensors& inputs, const VmapOptions& options) {
    if (options.chunk_size.value_or(1) < 1) fail("vmap: chunk_size must be positive, not ", *options.chunk_size);
    const Samples batch(inputs, options);
    const Replace<bool> nested(nesting.differentiated, true);
    Tensors results = batch.size == 0 ? for_no_samples(function, batch)
                                      : map_samples(function, batch.inputs, batch.mapped, batch.size,
                                                    options.chunk_size.value_or(batch.size));
    for (Tensor& result : results)
        result = alias(moved_dim(result, 0, wrap_dim("vmap", options.out_dim, result.shape())));
    return results;
}

Tensor vmap(const TensorFunction& function, const Tensors& inputs, const VmapOptions& options) {
    return vmap(TensorsFunction([&](const Tensors& in) { return Tensors{function(in)}; }), inputs, options)[0];
}

Tensor vmap(const UnaryFunction& function, const Tensor& input, const VmapOptions& options) {
    return vmap(of_first(function), Tensors{input}, options);
}

}  // namespace spool
