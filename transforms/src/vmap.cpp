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

/// Zeros stand in for a sample, to find the shapes by. No value of theirs is rejected, and none reaches a gradient.
Tensors for_no_samples(const TensorsFunction& function, Tensors sample, const std::vector<bool>& mapped) {
    for (std::size_t i = 0; i < sample.size(); ++i) {
        if (!mapped[i]) continue;
        Tensor source;  // It has the history alone, so that no enclosing transform follows the stand-in.
        TensorAccess::edge(source) = TensorAccess::edge(sample[i]);
        sample[i] =
            unrelated_zeros({sample[i].shape().begin() + 1, sample[i].shape().end()}, sample[i].dtype(), {source});
    }
    const std::uint64_t mark = mark_tape();
    Tensors results = trace_sample(function, sample, mapped, {.stand_ins = true}).results;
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
    if (!options.in_dims.empty() && options.in_dims.size() != inputs.size()) {
        fail<ShapeError>("vmap: ", options.in_dims.size(), " in_dims for ", inputs.size(), " inputs");
    }
    Tensors batch = inputs;  // With the samples in front where they are mapped.
    std::vector<bool> mapped;
    std::int64_t size = -1;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        const std::optional<std::int64_t> dim = options.in_dims.empty() ? 0 : options.in_dims[i];
        mapped.push_back(dim.has_value());
        if (!dim) continue;
        if (inputs[i].dim() == 0) fail<ShapeError>("vmap: input ", i, " is a scalar; give it std::nullopt in in_dims");
        batch[i] = moved_dim(inputs[i], wrap_dim("vmap", *dim, inputs[i].shape()), 0);
        if (size >= 0 && batch[i].size(0) != size) {
            fail<ShapeError>("vmap: input ", i, ", of ", inputs[i].shape(), ", has ", batch[i].size(0),
                             " samples, but an earlier one has ", size);
        }
        size = batch[i].size(0);
    }
    if (size < 0) fail<ShapeError>("vmap: needs an input to map over");

    const Replace<bool> nested(nesting.differentiated, true);
    Tensors results = size == 0 ? for_no_samples(function, batch, mapped)
                                : map_samples(function, batch, mapped, size, options.chunk_size.value_or(size));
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
