#include "support/common.hpp"
#include "support/region.hpp"

namespace spool {

using namespace detail;

namespace {

/// The join of `parts` as a view, if they lie in one storage just where it would have them. Otherwise undefined.
Tensor joined_in_place(const std::vector<Tensor>& parts, std::int64_t dim, bool stacked) {
    if (parts.size() < 2) return {};
    const Tensor& first = parts[0];
    const auto is_alike = [&](const Tensor& part) {
        return part.shares_storage_with(first) && part.strides() == first.strides() && !part.empty();
    };
    if (!std::ranges::all_of(parts, is_alike)) return {};
    const auto offset_of = [&](const Tensor& part) {
        return (raw<std::byte>(part) - raw<std::byte>(first)) / static_cast<std::int64_t>(size_of(first.dtype()));
    };
    Shape shape = first.shape();
    Strides strides = first.strides();
    if (stacked) {
        shape.insert(dim, 0);
        strides.insert(dim, offset_of(parts[1]));
    }
    shape[dim] = 0;
    for (const Tensor& part : parts) {
        if (strides[dim] < 0 || offset_of(part) != shape[dim] * strides[dim]) return {};
        shape[dim] += stacked ? 1 : part.shape()[dim];
    }
    return view(first, shape, strides);
}

Tensor joined(const Tensors& parts, std::int64_t dim, bool stacked) {
    return stacked ? stack(parts, dim) : cat(parts, dim);
}

/// The same without history, and without a copy where it can.
Tensor joined_gradients(const Tensors& parts, std::int64_t dim, bool stacked) {
    Op op(split_backward_op, parts, attribute("dim", dim), attribute("stacked", stacked));
    Tensor whole = joined_in_place(parts, dim, stacked);
    return op.result(whole.defined() ? std::move(whole) : joined(parts, dim, stacked));
}

/// The derivative of `split` and `unbind`: one join, if all parts were used.
struct JoinGradients final : PartsBackward {
    explicit JoinGradients(PoolVector<Region> taken) : PartsBackward(taken.size()), regions(std::move(taken)) {}

    bool arrange(std::size_t output, Layout& layout) const override {
        regions[output].narrow(layout);
        return true;
    }

    void backward(BackwardContext& context) override {
        std::vector<Tensor> parts;
        parts.reserve(count_);
        for (std::size_t k = 0; k < count_; ++k) {
            if (!context.has_output_grad(k)) return PartsBackward::backward(context);
            parts.push_back(context.output_grad(k));
        }
        context.set_input_grad(
            0, (grad_enabled() ? joined : joined_gradients)(parts, regions[0].dim, regions[0].drops_dim));
    }

    PoolVector<Region> regions;
};

std::vector<Tensor> record_parts(Op& op, const Tensor& x, PoolVector<Region> regions) {
    std::vector<Tensor> parts;
    parts.reserve(regions.size());
    for (const Region& region : regions) parts.push_back(unpinned(view_of(x, region)));
    return record(op, std::move(parts), {x}, std::make_unique<JoinGradients>(std::move(regions)));
}

/// The derivative of `cat` and `stack`.
std::unique_ptr<BackwardOp> split_gradient(Shape lengths, std::int64_t dim, bool stacked) {
    return backward_of([sizes = std::move(lengths), dim, stacked](BackwardContext& context) {
        const Tensor& g = context.output_grad(0);
        if (grad_enabled()) {  // One node for all parts.
            std::vector<Tensor> parts = stacked ? unbind(g, dim) : split(g, sizes, dim);
            for (std::size_t i = 0; i < parts.size(); ++i) context.set_input_grad(i, std::move(parts[i]));
            return;
        }
        Region region{.dim = dim, .drops_dim = stacked};
        for (std::size_t i = 0; i < sizes.size(); ++i, region.start += region.length) {
            region.length = sizes[static_cast<std::int64_t>(i)];
            if (context.needs_grad(i))
                context.set_input_grad(
                    i, stacked ? select(g, dim, region.start) : narrow(g, dim, region.start, region.length));
        }
    });
}

Tensor record_join(Op& op, const std::vector<Tensor>& tensors, const Shape& shape, Shape sizes, std::int64_t dim,
                   bool stacked) {
    Tensor value = allocate(shape, tensors[0].dtype());
    Region region{.dim = dim, .drops_dim = stacked};
    for (std::size_t i = 0; i < tensors.size(); ++i, region.start += region.length) {
        region.length = sizes[static_cast<std::int64_t>(i)];
        copy_into(view_of(value, region), tensors[i]);
    }
    if (!grad_enabled() || std::ranges::none_of(tensors, &Tensor::requires_grad)) return op.result(std::move(value));
    return record(op, {std::move(value)}, tensors, split_gradient(std::move(sizes), dim, stacked))[0];
}

/// The parts in the type of their join. None if they all have it.
Tensors promoted(const Tensors& parts) {
    DType dtype = DType::boolean;
    for (const Tensor& part : parts) dtype = wider(dtype, part.dtype());
    if (std::ranges::count(parts, dtype, &Tensor::dtype) == std::ssize(parts)) return {};
    Tensors alike;
    for (const Tensor& part : parts) alike.push_back(as_type(part, dtype));
    return alike;
}

}  // namespace

const Definition detail::split_backward_op =
    linear_op<joined_gradients>("split_backward", [](BatchedCall& b) { return b.shift_dims(), spreading(b); });

const Definition detail::split_op =
    linear_op<[](Call c) { return split(c[0], c["sizes"].as<Shape>(), c["dim"]); }>("split", along_dims);

std::vector<Tensor> split(const Tensor& x, const Shape& sizes, std::int64_t dim) {
    Op op(split_op, x, attribute("sizes", sizes), attribute("dim", dim));
    Region region{.dim = existing_dim(op, dim, x.shape())};
    PoolVector<Region> parts;
    parts.reserve(sizes.size());
    for (const std::int64_t size : sizes) {
        if (size < 0 || size > x.shape()[region.dim] - region.start) break;
        region.length = size;
        parts.push_back(region);
        region.start += size;
    }
    if (parts.size() != sizes.size() || region.start != x.shape()[region.dim]) {
        op.fail("the sizes ", sizes, " do not add up to dimension ", dim, " of ", x.shape());
    }
    return record_parts(op, x, std::move(parts));
}

std::vector<Tensor> split(const Tensor& x, std::initializer_list<AnyInteger> sizes, std::int64_t dim) {
    return split(x, Shape(sizes), dim);
}

std::vector<Tensor> split(const Tensor& x, std::int64_t size, std::int64_t dim) {
    Op op("split_evenly", x, attribute("size", size), attribute("dim", dim));
    if (x.dim() == 0) fail<ShapeError>("split: a scalar has no dimension to cut");
    const std::int64_t total = x.shape()[wrap_dim("split", dim, x.shape())];
    if (size < 0 || (size == 0 && total > 0))
        fail<ShapeError>("split: cannot cut ", x.shape(), " into parts of ", size);
    Shape sizes = Shape::filled(total == 0 ? 1 : (total - 1) / size + 1, size);
    sizes.back() = total - size * (sizes.rank() - 1);
    return op.results(split(x, sizes, dim));
}

std::vector<Tensor> chunk(const Tensor& x, std::int64_t chunks, std::int64_t dim) {
    Op op("chunk", x, attribute("chunks", chunks), attribute("dim", dim));
    const std::int64_t total = x.shape()[existing_dim(op, dim, x.shape())];
    if (chunks <= 0) op.fail("the number of chunks must be positive, not ", chunks);
    return op.results(total == 0 ? split(x, Shape::filled(chunks, 0), dim) : split(x, (total - 1) / chunks + 1, dim));
}

const Definition detail::unbind_op = linear_op<unbind>("unbind", along_dims);

std::vector<Tensor> unbind(const Tensor& x, std::int64_t dim) {
    Op op(unbind_op, x, attribute("dim", dim));
    Region region{.dim = existing_dim(op, dim, x.shape()), .drops_dim = true};
    PoolVector<Region> parts;
    for (; region.start < x.shape()[region.dim]; ++region.start) parts.push_back(region);
    return record_parts(op, x, std::move(parts));
}

const Definition detail::cat_op = linear_op<cat>("cat", along_dims);

Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim) {
    if (const Tensors alike = promoted(tensors); !alike.empty()) return cat(alike, dim);
    Op op(cat_op, tensors, attribute("dim", dim));
    if (tensors.empty()) op.fail("needs at least one tensor");
    // As in PyTorch, a tensor of shape [0] joins any others: it is the usual start of a growing list.
    const auto is_blank = [](const Tensor& part) { return part.dim() == 1 && part.empty(); };
    const auto model = std::ranges::find_if_not(tensors, is_blank);
    if (model == tensors.end()) dim = 0;
    Shape shape = (model == tensors.end() ? tensors[0] : *model).shape();
    dim = existing_dim(op, dim, shape);
    if (shape.rank() > 1 && std::ranges::any_of(tensors, is_blank)) {
        op.in_parts();
        shape[dim] = 0;
        std::vector<Tensor> widened = tensors;
        for (Tensor& part : widened) part = is_blank(part) ? reshape(part, shape) : part;
        return op.result(cat(widened, dim));
    }

    Shape sizes;
    std::int64_t total = 0;
    for (const Tensor& part : tensors) {
        if (part.dim() == shape.rank()) shape[dim] = part.shape()[dim];
        if (part.shape() != shape)
            op.fail("shapes differ outside dimension ", dim, ": ", tensors[0].shape(), " and ", part.shape());
        sizes.push_back(shape[dim]);
        total = std::min(total + shape[dim], max_elements + 1);
    }
    shape[dim] = total;
    return record_join(op, tensors, shape, std::move(sizes), dim, false);
}

const Definition detail::stack_op =
    linear_op<stack>("stack", [](BatchedCall& b) { return b.shift_dims(), spreading(b); });

Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim) {
    if (const Tensors alike = promoted(tensors); !alike.empty()) return stack(alike, dim);
    Op op(stack_op, tensors, attribute("dim", dim));
    if (tensors.empty()) op.fail("needs at least one tensor");
    Shape shape = tensors[0].shape();
    for (const Tensor& part : tensors) {
        if (part.shape() != shape) op.fail("shapes differ: ", shape, " and ", part.shape());
    }
    if (dim < -shape.rank() - 1 || dim > shape.rank()) op.fail("dimension ", dim, " is out of range for ", shape);
    if (dim < 0) dim += shape.rank() + 1;
    shape.insert(dim, std::ssize(tensors));
    return record_join(op, tensors, shape, Shape::filled(std::ssize(tensors), 1), dim, true);
}

}  // namespace spool
