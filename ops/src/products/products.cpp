#include <spool/basic_ops.hpp>
#include <spool/detail/layout.hpp>
#include <spool/detail/map.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/detail/storage.hpp>
#include <spool/ops/products.hpp>
#include <spool/ops/sums.hpp>
#include <spool/ops/views.hpp>

#include "support/kernels/gemm.hpp"

namespace spool {

using namespace detail;

namespace {

/// An operand whose last two dimensions are a matrix, or its transpose. The flag saves a view and its node.
struct Factor {
    Tensor tensor;
    bool transposed = false;

    [[nodiscard]] Factor flipped() const { return {tensor, !transposed}; }
    [[nodiscard]] std::int64_t rows() const { return tensor.shape().end()[transposed ? -1 : -2]; }
    [[nodiscard]] std::int64_t columns() const { return tensor.shape().end()[transposed ? -2 : -1]; }

    template <class T>
    [[nodiscard]] MatrixView<T> matrix(std::int64_t offset) const {
        const MatrixView<T> stored{raw<T>(tensor) + offset, tensor.strides().end()[-2], tensor.strides().back()};
        return transposed ? stored.transposed() : stored;
    }
};

Shape batch_of(const Shape& shape) { return Shape(shape.begin(), shape.end() - 2); }

Shape product_shape(const Factor& a, const Factor& b) {
    if (a.tensor.dim() == 2 && b.tensor.dim() == 2) return {a.rows(), b.columns()};
    Shape shape = broadcast_shapes("matmul", batch_of(a.tensor.shape()), batch_of(b.tensor.shape()));
    shape.push_back(a.rows());
    shape.push_back(b.columns());
    return shape;
}

/// Where each matrix of a batch starts, for an operand that broadcasts to it.
PoolVector<std::int64_t> batch_offsets(const Tensor& x, const Shape& batch) {
    const StridedRuns runs(batch, broadcast_strides(batch_of(x.shape()), x.strides(), batch));
    PoolVector<std::int64_t> offsets;
    runs.for_each(0, batch.numel(), [&](std::int64_t offset, std::int64_t length) {
        for (std::int64_t i = 0; i < length; ++i) offsets.push_back(offset + i * runs.step());
    });
    return offsets;
}

template <class T>
void multiply_into(const Tensor& out, const Factor& a, const Factor& b, const Tensor& bias, bool accumulate) {
    const Gemm<T> first{.m = a.rows(),
                        .n = b.columns(),
                        .k = a.columns(),
                        .a = a.matrix<T>(0),
                        .b = b.matrix<T>(0),
                        .c = raw_mut<T>(out),
                        .c_stride = b.columns(),
                        .bias = bias.defined() ? raw<T>(bias) : nullptr,
                        .accumulate = accumulate};
    if (out.empty()) return;
    if (out.dim() == 2) return gemm(first);
    const Shape batch = batch_of(out.shape());
    const auto a_offsets = batch_offsets(a.tensor, batch);
    const auto b_offsets = batch_offsets(b.tensor, batch);
    parallel_for(batch.numel(), grain_for(first.m * first.n * first.k / 8 + 64),
                 [&](std::int64_t begin, std::int64_t end) {
                     for (std::int64_t i = begin; i < end; ++i) {
                         Gemm<T> each = first;
                         each.a.data += a_offsets[static_cast<std::size_t>(i)];
                         each.b.data += b_offsets[static_cast<std::size_t>(i)];
                         each.c += i * first.m * first.n;
                         gemm(each);
                     }
                 });
}

Tensor add_product(Tensor total, const Factor& a, const Factor& b);

/// Records `a · b + bias` or `a · b + total`, for floating operands of one type whose sizes agree. A `total` has the
/// result's shape, and is added to in place if it can be.
Tensor record_product(Op& op, const Factor& a, const Factor& b, const Tensor& bias, Tensor total) {
    const bool accumulate = total.defined();
    Tensor value = !accumulate           ? allocate(product_shape(a, b), a.tensor.dtype())
                   : is_exclusive(total) ? take_value(total)
                                         : copy_of(total);
    const Tensor row = bias.defined() ? packed(bias) : Tensor();
    visit_float(value.dtype(), [&]<class T>(T) { multiply_into<T>(value, a, b, row, accumulate); });
    if (!needs_grad(a.tensor, b.tensor, bias, total)) return op.result(std::move(value));

    const auto same = [](Tensor g) { return g; };  // The walk sums it for the bias.
    return record(op, std::move(value),
                  wrt_adding(a.tensor,
                             [b = b, transposed = a.transposed](const Tensor& g, Tensor sum) {
                                 return transposed ? add_product(std::move(sum), b, {g, true})
                                                   : add_product(std::move(sum), {g}, b.flipped());
                             }),
                  wrt_adding(b.tensor,
                             [a = a, transposed = b.transposed](const Tensor& g, Tensor sum) {
                                 return transposed ? add_product(std::move(sum), {g, true}, a)
                                                   : add_product(std::move(sum), a.flipped(), {g});
                             }),
                  wrt(bias, same), wrt(total, same));
}

/// `total + a · b`, where `total` may be undefined, or smaller along batch dimensions that broadcast.
Tensor add_product(Tensor total, const Factor& a, const Factor& b) {
    if (total.defined() && (a.tensor.dim() > 2 || b.tensor.dim() > 2) && total.shape() != product_shape(a, b)) {
        Tensor share = sum_to(add_product({}, a, b), total.shape());
        return std::move(total) + std::move(share);
    }
    Op op("matmul_backward", a.tensor, b.tensor, total);
    return record_product(op, a, b, {}, std::move(total));
}

/// `x` as one matrix, with all its leading dimensions as rows.
Tensor as_rows(const Tensor& x) { return x.dim() == 1 ? unsqueeze(x, 0) : flatten(x, 0, -2); }

Shape with_last(Shape shape, std::int64_t size) {
    shape.back() = size;
    return shape;
}

Tensor integer_product(const Tensor& a, const Tensor& b) {
    return sum(unsqueeze(a, -1) * unsqueeze(b, -3), -2).to(a.dtype());
}

void require_vectors(const Op& op, const Tensor& a, const Tensor& b) {
    if (a.dim() != 1 || b.dim() != 1) op.fail("needs two vectors, not ", a.shape(), " and ", b.shape());
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b) {
    Op op("matmul", a, b);
    if (a.dim() == 0 || b.dim() == 0) op.fail("needs vectors or matrices, not ", a.shape(), " and ", b.shape());
    if (a.shape().back() != b.shape().end()[b.dim() == 1 ? -1 : -2]) {
        op.fail("inner sizes differ: ", a.shape(), " and ", b.shape());
    }
    if (a.dtype() != b.dtype()) {
        const DType dtype = wider(a.dtype(), b.dtype());
        return op.result(matmul(a.to(dtype), b.to(dtype)));
    }
    if (b.dim() == 1) return op.result(squeeze(matmul(a, unsqueeze(b, 1)), -1));
    if (a.dim() == 1) return op.result(squeeze(matmul(unsqueeze(a, 0), b), -2));
    if (a.dim() > 2 && b.dim() == 2) return op.result(reshape(matmul(as_rows(a), b), with_last(a.shape(), b.size(1))));
    for (std::int64_t back = 3; back <= std::min(a.dim(), b.dim()); ++back) {
        if (a.size(-back) != b.size(-back) && a.size(-back) != 1 && b.size(-back) != 1) {
            op.fail("batch sizes do not broadcast: ", a.shape(), " and ", b.shape());
        }
    }
    return is_floating(a.dtype()) ? record_product(op, {a}, {b}, {}, {}) : op.result(integer_product(a, b));
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
    Op op("linear", x, weight, bias);
    if (x.dim() == 0 || weight.dim() == 0 || weight.dim() > 2 || x.shape().back() != weight.shape().back()) {
        op.fail("an input of ", x.shape(), " does not fit a weight of ", weight.shape());
    }
    const bool has_bias = bias.defined();
    const bool fused =
        weight.dim() == 2 && is_floating(x.dtype()) && weight.dtype() == x.dtype() &&
        (!has_bias || (bias.dtype() == x.dtype() && bias.dim() == 1 && bias.shape()[0] == weight.shape()[0]));
    if (!fused) {
        Tensor product = matmul(x, weight.dim() == 2 ? transpose(weight) : weight);
        if (has_bias && !broadcasts_to(bias.shape(), product.shape())) {
            op.fail("a bias of ", bias.shape(), " does not fit a weight of ", weight.shape());
        }
        return op.result(has_bias ? std::move(product) + bias : product);
    }
    if (x.dim() == 2) return record_product(op, {x}, {weight, true}, bias, {});
    Tensor rows = linear(as_rows(x), weight, bias);
    return op.result(reshape(std::move(rows), with_last(x.shape(), weight.size(0))));
}

Tensor dot(const Tensor& a, const Tensor& b) {
    Op op("dot", a, b);
    require_vectors(op, a, b);
    if (a.shape() != b.shape()) op.fail("sizes differ: ", a.shape(), " and ", b.shape());
    return op.result(sum(a * b).to(wider(a.dtype(), b.dtype())));
}

Tensor outer(const Tensor& a, const Tensor& b) {
    Op op("outer", a, b);
    require_vectors(op, a, b);
    return op.result(unsqueeze(a, 1) * b);
}

}  // namespace spool
