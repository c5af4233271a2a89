// Grids, runs of repeats, windows and patches, all composed of views and of `index_select`.
#include <spool/ops/sorting.hpp>

#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

/// The positions in each window along a line of `length` entries, as [windows, size].
Tensor window_places(const Op& op, std::int64_t length, std::int64_t size, std::int64_t step, std::int64_t dilation) {
    if (size < 1 || step < 1 || dilation < 1)
        op.fail("the size, the step and the dilation must be positive, not ", Dims{size, step, dilation});
    if (length < 1 || size - 1 > (length - 1) / dilation)
        op.fail("a window of ", size, " with a dilation of ", dilation, " does not fit into ", length, " entries");
    return unsqueeze(arange(0, length - (size - 1) * dilation, step), 1) + arange(size) * dilation;
}

/// Moves the last dimensions of `x`, of which `order` numbers the first 0.
Tensor permute_last(const Tensor& x, Dims order) {
    const std::int64_t first = x.dim() - order.rank();
    for (std::int64_t& dim : order) dim += first;
    return permute(x, followed_by(axis_range(0, first), order));
}

}  // namespace

Tensor repeat_interleave(const Tensor& x, std::int64_t repeats, std::optional<std::int64_t> dim) {
    Op op("repeat_interleave", x);
    if (repeats < 0) op.fail("a count cannot be ", repeats);
    const Tensor source = dim && x.dim() > 0 ? x : flatten(x);
    const std::int64_t along = wrap_dim(op.name(), dim.value_or(0), source.shape());
    Shape shape = source.shape();
    shape.insert(along + 1, repeats);
    return op.result(flatten(broadcast_to(unsqueeze(source, along + 1), shape), along, along + 1));
}

Tensor repeat_interleave(const Tensor& x, const Tensor& repeats, std::optional<std::int64_t> dim) {
    Op op("repeat_interleave", x, repeats);
    const Tensor source = dim && x.dim() > 0 ? x : flatten(x);
    const std::int64_t along = wrap_dim(op.name(), dim.value_or(0), source.shape()), size = source.size(along);
    if (is_floating(repeats.dtype()) || !broadcasts_to(repeats.shape(), {size}))
        op.fail("needs 1 or ", size, " integer counts, not ", repeats.dtype(), " ", repeats.shape());
    require_all(op.name(), repeats >= 0, "a count cannot be negative", repeats);
    // Each place takes the entry whose number is that of the runs that have ended there.
    const Tensor ends = cumsum(broadcast_to(repeats, {size}), 0);
    return op.result(index_select(source, along, slice(cumsum(bincount(ends), 0), 0, 0, -1)));
}

Tensors meshgrid(Tensors vectors, MeshIndexing order) {
    Op op("meshgrid", vectors);
    Shape grid;
    for (const Tensor& line : vectors) {
        if (line.dim() > 1) op.fail("needs vectors, not ", line.shape());
        grid.push_back(line.numel());
    }
    for (std::int64_t i = 0; i < grid.rank(); ++i) {
        Tensor& line = vectors[i];
        line = broadcast_to(reshape(line, followed_by({grid[i]}, Shape::filled(grid.rank() - 1 - i, 1))), grid);
        if (order == MeshIndexing::xy && grid.rank() > 1) line = transpose(line, 0, 1);
    }
    return op.results(std::move(vectors));
}

Tensor unfold(const Tensor& x, std::int64_t dim, std::int64_t size, std::int64_t step) {
    Op op("unfold", x);
    if (x.dim() == 0) op.fail("needs at least one dimension");
    dim = wrap_dim(op.name(), dim, x.shape());
    const Tensor places = window_places(op, x.size(dim), size, step, 1);
    const Tensor windows = unflatten(index_select(x, dim, flatten(places)), dim, places.shape());
    return op.result(permute_last(windows, followed_by(axis_range(1, x.dim() - dim), {0})));
}

Tensor unfold(const Tensor& images, const Dims& kernel_size, const UnfoldOptions& options) {
    Op op("unfold", images);
    const auto& [dilation, padding, stride] = options;
    if (images.dim() < 3) op.fail("needs [..., channels, rows, columns], not ", images.shape());
    for (const Dims& pair : {kernel_size, dilation, padding, stride}) {
        if (pair.empty() || pair.rank() > 2 || pair[0] < 0 || pair.back() < 0)
            op.fail("each setting needs one or two numbers that are not negative, not ", pair);
    }
    const Tensor padded = pad(images, {padding.back(), padding.back(), padding[0], padding[0]});
    const Tensor rows = window_places(op, padded.size(-2), kernel_size[0], stride[0], dilation[0]);
    const Tensor columns = window_places(op, padded.size(-1), kernel_size.back(), stride.back(), dilation.back());
    const Tensor places =
        unsqueeze(unsqueeze(transpose(rows), 1), 3) * padded.size(-1) + unsqueeze(transpose(columns), 1);
    const Tensor patches = index_select(flatten(padded, -2), -1, flatten(places));
    return op.result(flatten(unflatten(patches, -1, {rows.size(1) * columns.size(1), -1}), -3, -2));
}

Tensor pixel_shuffle(const Tensor& images, std::int64_t factor) {
    Op op("pixel_shuffle", images);
    if (images.dim() < 3 || factor < 1 || images.size(-3) % factor != 0 || images.size(-3) / factor % factor != 0)
        op.fail("needs [..., channels * factor², rows, columns], not ", images.shape(), " for the factor ", factor);
    const Tensor blocks = permute_last(unflatten(images, -3, {-1, factor, factor}), {2, 0, 3, 1});
    return op.result(flatten(flatten(blocks, -2), -3, -2));
}

}  // namespace spool
