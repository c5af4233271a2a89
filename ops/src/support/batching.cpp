#include "support/batching.hpp"

#include <algorithm>
#include <spool/ops/views.hpp>

namespace spool::detail {
namespace {

/// `x` with the dimension `from` moved to `to`, past neighbours that keep their order.
Tensor moved(Tensor x, std::int64_t from, std::int64_t to) {
    for (const std::int64_t step = from < to ? 1 : -1; from != to; from += step)
        x = transpose(std::move(x), from, from + step);
    return x;
}

}  // namespace

Tensors leading(BatchedCall& b) { return b.maps_only(0) ? b.run() : Tensors(); }

Tensors spreading(BatchedCall& b) { return b.spread_all(), b.run(); }

Tensors prefixing(BatchedCall& b) {
    for (OpAttribute& attribute : b.attributes()) {
        if (Shape* const shape = std::get_if<Shape>(&attribute.value)) shape->insert(0, b.size);
    }
    return spreading(b);
}

Tensors along_dims(BatchedCall& b) {
    b.spread_all();
    for (Tensor& x : b.inputs()) {  // A scalar has the dimensions 0 and -1, as a vector of one does.
        if (x.defined() && x.dim() == 1) x = unsqueeze(std::move(x), 1);
    }
    b.shift_dims();
    return b.run();
}

Tensors reducing(BatchedCall& b) {
    auto& dims =
        std::ranges::find_if(b.attributes(), [](const OpAttribute& a) { return a.name.starts_with("dim"); })->value;
    const Shape* const list = std::get_if<Shape>(&dims);
    if (list ? !list->empty() : std::holds_alternative<std::int64_t>(dims)) return along_dims(b);
    b[0] = shaped(std::move(b[0]), {b.size, b.shape_of(0).numel()});
    list ? void(dims = Shape{1}) : void(dims = std::int64_t{1});
    return b.run();
}

Tensors folding(BatchedCall& b, const Dims& input_dims, const Dims& output_dims) {
    for (int i = 0; i < input_dims.rank(); ++i) {
        if (input_dims[i] == unfolded && b.is_mapped(i)) return {};
    }
    for (int i = 0; i < input_dims.rank(); ++i) {
        const std::int64_t dim = input_dims[i];
        if (dim != unfolded && b[i].defined()) b[i] = flatten(moved(std::move(b.spread(i)), 0, dim), dim, dim + 1);
    }
    Tensors outputs = b.run();
    for (int k = 0; k < std::ssize(outputs); ++k) {
        const std::int64_t dim = output_dims[k];
        if (dim == 0 || !outputs[k].defined()) continue;
        const std::int64_t own = outputs[k].size(dim) / b.size;
        outputs[k] = moved(unflatten(std::move(outputs[k]), dim, {b.size, own}), dim, 0);
    }
    return outputs;
}

}  // namespace spool::detail
