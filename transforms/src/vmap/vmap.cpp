#include <spool/detail/layout.hpp>
#include <spool/detail/nesting.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/subgraph.hpp>
#include <spool/factories.hpp>
#include <spool/ops/slices.hpp>
#include <spool/vmap.hpp>

#include "vmap/program.hpp"

namespace spool {

using namespace detail;

namespace {

/// The inputs of `vmap`, with the samples in front where they are mapped.
struct Batch {
    Batch(const Tensors& given, const VmapOptions& options) : inputs(given) {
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

    /// An empty batch has a sample of zeros, to find the shapes by.
    [[nodiscard]] Tensors sample(std::int64_t index) const {
        Tensors sample = inputs;
        for (std::size_t i = 0; i < inputs.size(); ++i) {
            if (!mapped[i]) continue;
            const Shape& shape = inputs[i].shape();
            sample[i] =
                size > 0 ? select(inputs[i], 0, index) : zeros({shape.begin() + 1, shape.end()}, inputs[i].dtype());
        }
        return sample;
    }

    [[nodiscard]] Tensors mapped_part(std::int64_t first, std::int64_t count) const {
        Tensors part;
        for (std::size_t i = 0; i < inputs.size(); ++i) {
            if (mapped[i]) part.push_back(count == size ? inputs[i] : narrow(inputs[i], 0, first, count));
        }
        return part;
    }

    Tensors inputs;
    std::vector<bool> mapped;
    std::int64_t size = -1;
};

}  // namespace

Tensors vmap(const TensorsFunction& function, const Tensors& inputs, const VmapOptions& options) {
    if (options.chunk_size.value_or(1) < 1) fail("vmap: chunk_size must be positive, not ", *options.chunk_size);
    const Batch batch(inputs, options);
    const Replace<bool> nested(nesting.differentiated, true);
    const std::uint64_t mark = mark_tape();
    const Program program = trace(function, batch.sample(0), batch.mapped, Draws::separate);
    Tensors results = program.sample_results;
    if (batch.size == 0) {
        for (Tensor& result : results) result = repeated(result, 0);
    } else if (!program.obstacle.empty()) {
        results = loop_over(batch.size, program.obstacle, [&](std::int64_t index) {
            Tensors own = index == 0 ? program.sample_results : function(batch.sample(index));
            // A history that ends at the sample's own variables would only hold memory.
            for (Tensor& result : own)
                result = nesting.keeps_tape && boundary_of({&result, 1}, mark).empty() ? result.detach() : result;
            return own;
        });
    } else {
        results =
            in_chunks(batch.size, options.chunk_size.value_or(batch.size), [&](std::int64_t first, std::int64_t count) {
                return run(program, batch.mapped_part(first, count), count);
            });
    }
    for (Tensor& result : results)
        result = alias(moved_dim(result, 0, wrap_dim("vmap", options.out_dim, result.shape())));
    return results;
}

Tensor vmap(const TensorFunction& function, const Tensors& inputs, const VmapOptions& options) {
    return vmap(TensorsFunction([&](const Tensors& in) { return Tensors{function(in)}; }), inputs, options)[0];
}

Tensor vmap(const UnaryFunction& function, const Tensor& input, const VmapOptions& options) {
    return vmap(TensorsFunction([&](const Tensors& in) { return Tensors{function(in[0])}; }), Tensors{input},
                options)[0];
}

}  // namespace spool
