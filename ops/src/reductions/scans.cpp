// Running sums and products, and the whole product, which is the last of the running ones.

#include "reductions/kernels/reductions.hpp"
#include "reductions/reduction.hpp"
#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

Direction opposite(Direction direction) {
    return direction == Direction::forward ? Direction::backward : Direction::forward;
}

Tensor as_number(const Tensor& x) { return as_type(x, wider(x.dtype(), DType::i64)); }

/// `x` with `before` and `after` more entries of `value` along `dim`. A negative count takes entries away.
Tensor padded_along(const Tensor& x, std::int64_t dim, std::int64_t before, std::int64_t after, int value) {
    return pad(x, margins_along(dim, x.dim(), before, after), {.value = value});
}

/// Each entry moved `places` up along `dim`, with `gap` where none arrives.
Tensor shifted(const Tensor& x, std::int64_t dim, int places, int gap) {
    return x.dim() == 0 || x.empty() ? full_like(x, gap) : padded_along(x, dim, places, -places, gap);
}

Tensor cumsum_backward(const Tensor& g, std::int64_t dim) {
    static constexpr Definition definition = linear_op<cumsum_backward>("cumsum_backward", along_dims);
    Op op(definition, g, attribute("dim", dim));
    return record(op, running_sums(g, dim, Direction::backward),
                  wrt(g, [dim](const Tensor& h) { return cumsum(h, dim); }));
}

/// The two directions are each other's transpose, so they are closed under differentiation.
Tensor recurrence(const Tensor& terms, const Tensor& links, std::int64_t dim, Direction direction) {
    static constexpr Definition definition = general_op<recurrence>("linear_recurrence", along_dims);
    Op op(definition, terms, links, attribute("dim", dim), attribute("direction", direction));
    const auto transposed = [=](const Tensor& g) { return recurrence(g, links, dim, opposite(direction)); };
    return record(op, linear_recurrence(terms, links, dim, direction), wrt(terms, transposed),
                  wrt(links, [=](const Tensor& g, const Tensor& y) {
                      return direction == Direction::forward ? transposed(g) * shifted(y, dim, 1, 0)
                                                             : y * shifted(transposed(g), dim, 1, 0);
                  }));
}

/// `before * recurrence(g, x, backward)`, as one op, because either factor may be out of range where it is not.
Tensor cumprod_backward(const Tensor& g, const Tensor& x, std::int64_t dim) {
    static constexpr Definition definition = general_op<cumprod_backward>("cumprod_backward", along_dims);
    Op op(definition, g, x, attribute("dim", dim));
    const auto tangent = [=](const Tensor& h) {
        return recurrence(h * shifted(cumprod(x, dim), dim, 1, 1), x, dim, Direction::forward);
    };
    return record(op, running_products_backward(g, x, dim), wrt(g, tangent), wrt(x, [=](const Tensor& h) {
                      const Tensor after = recurrence(g, x, dim, Direction::backward);
                      return after * shifted(tangent(h), dim, 1, 0) +
                             cumprod_backward(shifted(h * after, dim, -1, 0), x, dim);
                  }));
}

/// An element's derivative is the product of all the others. Away from zeros and the ends of the range, that is a
/// quotient.
Tensor prod_backward(const Tensor& g, const Tensor& x, const Tensor& y, std::int64_t dim) {
    if (x.empty()) return zeros_like(x);
    const auto plain = [&] { return cumprod_backward(padded_along(g, dim, x.size(dim) - 1, 0, 0), x, dim); };
    if (grad_enabled()) return plain();
    static constexpr Definition definition = general_op<prod_backward>("prod_backward", along_dims);
    Op op(definition, g, x, y, attribute("dim", dim));
    const Tensor scaled = g * y;
    const double least = least_normal(y.dtype());
    return op.result(all_finite_from(packed(y), least) && all_finite_from(scaled, least) ? scaled / x : plain());
}

/// The product along one dimension, which stays.
Tensor product_along(const Tensor& x, std::int64_t dim) {
    static constexpr Definition definition = general_op<product_along>("product_along", along_dims);
    Op op(definition, x, attribute("dim", dim));
    Shape kept = x.shape();
    kept[dim] = 1;
    return record(op.as("prod"), x.empty() ? ones(kept, x.dtype()) : whole_products(x, dim),
                  wrt(x, [x, dim](const Tensor& g, const Tensor& y) { return prod_backward(g, x, y, dim); }));
}

}  // namespace

const Definition detail::cumsum_op = linear_op<cumsum>("cumsum", along_dims);

Tensor cumsum(const Tensor& x, std::int64_t dim) {
    Op op(cumsum_op, x, attribute("dim", dim));
    dim = wrap_dim(op.name(), dim, x.shape());
    return record(op, running_sums(as_number(x), dim, Direction::forward),
                  wrt(x, [dim](const Tensor& g) { return cumsum_backward(g, dim); }));
}

const Definition detail::cumprod_op = general_op<cumprod>("cumprod", along_dims);

Tensor cumprod(const Tensor& x, std::int64_t dim) {
    Op op(cumprod_op, x, attribute("dim", dim));
    dim = wrap_dim(op.name(), dim, x.shape());
    return record(op, running_products(as_number(x), dim),
                  wrt(x, [x, dim](const Tensor& g) { return cumprod_backward(g, x, dim); }));
}

const Definition detail::prod_op{"prod"};

Tensor prod(const Tensor& x, const Dims& dims, bool keep) {
    if (is_bf16(x)) return prod(widen(x), dims, keep);
    Op op(prod_op, x, attribute("dims", dims), attribute("keepdim", keep));
    const ReducedShapes reduction(op.name(), x.shape(), dims, keep);
    if (dims.size() == 1 && x.dim() > 0) {
        return op.result(
            reshape(product_along(as_number(x), wrap_dim(op.name(), dims[0], x.shape())), reduction.result));
    }
    // Several dimensions become one, so that no partial product has to fit the type.
    Dims order;
    for (const bool reduced : {false, true}) {
        for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
            if ((reduction.kept[dim] == 1) == reduced) order.push_back(dim);
        }
    }
    const Tensor rows = reshape(permute(as_number(x), order), {reduction.kept.numel(), reduction.count});
    return op.result(reshape(product_along(rows, 1), reduction.result));
}

}  // namespace spool
