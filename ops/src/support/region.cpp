// Taking a strided part and adding to one are each other's derivatives. Both count places in row-major order.
#include "support/region.hpp"

#include "support/common.hpp"

namespace spool::detail {
namespace {

Tensor add_to_part(Tensor total, const Shape& whole, const Layout& place, const Tensor& part);

/// A part is a layout within the dense whole, so the samples' parts lie one whole apart.
Tensors part_of_whole(BatchedCall& b) {
    const bool adds = b.inputs().size() == 2;
    if (adds) b.attribute<Shape>("whole").insert(0, b.size);
    b.attribute<Shape>("shape").insert(0, b.size);
    b.attribute<Shape>("strides").insert(0, (adds ? b.output_shape() : b.shape_of(0)).numel());
    return spreading(b);
}

/// A copy, since a view would keep the rest of the pass from writing to `x` in place.
Tensor take_part(const Tensor& x, const Layout& place) {
    static constexpr Definition definition =
        linear_op<[](Call c) { return take_part(c[0], layout_in(c)); }>("take_part", part_of_whole);
    Op op(definition, x, place);
    return record(op, copy_of(view(packed(x), place)),
                  wrt_adding(x, [whole = x.shape(), place](const Tensor& g, Tensor sum) {
                      return add_to_part(std::move(sum), whole, place, g);
                  }));
}

/// An undefined `total` stands for zeros.
Tensor add_to_part(Tensor total, const Shape& whole, const Layout& place, const Tensor& part) {
    Op op(add_to_part_op, total, part, attribute("whole", whole), place);
    Tensor value = total.defined() ? writable_value(total) : zeros(whole, part.dtype());
    add_into(view(value, place), part);
    // The gradient is packed once, and not again for each earlier part.
    return record(op, std::move(value),
                  wrt(total, [](Tensor g) { return g.is_contiguous() ? std::move(g) : clone(g); }),
                  wrt(part, [place](const Tensor& g) { return take_part(g, place); }));
}

}  // namespace

const Definition add_to_part_op =
    linear_op<[](Call c) { return add_to_part(std::move(c[0]), c["whole"].as<Shape>(), layout_in(c), c[1]); }>(
        "add_to_part", part_of_whole, {.overwrites = true});

void describe(OpEvent& event, const Layout& layout) {
    add_attribute(event, "shape", layout.shape);
    add_attribute(event, "strides", layout.strides);
    add_attribute(event, "offset", layout.offset);
}

Layout layout_in(Call c) { return {c["shape"].as<Shape>(), c["strides"].as<Shape>(), c["offset"]}; }

void PartsBackward::backward(BackwardContext& context) {
    const Origin origin = Origin::of_input(context);
    Tensor total = origin.take_gradient(context);
    for (std::size_t k = 0; k < count_; ++k) {
        if (count_ > 1 && !context.has_output_grad(k)) continue;
        Layout place = origin.layout;
        arrange(k, place);
        total = add_to_part(std::move(total), origin.shape, place, context.output_grad(k));
    }
    origin.set_gradient(context, std::move(total));
}

}  // namespace spool::detail
