// The product of two tensors of matrices, as few calls of the kernel as their layouts allow, and its derivatives.
#include <spool/detail/strided.hpp>

#include "support/common.hpp"
#include "support/matrix_batch.hpp"

namespace spool {

using namespace detail;

namespace {

/// An operand whose last two dimensions are a matrix, or its transpose. The flag saves a view and its node. A vector
/// counts as one row.
struct MatmulFactor {
    Tensor tensor;
    bool transposed = false;

    [[nodiscard]] MatmulFactor flipped() const { return {tensor, !transposed}; }
    [[nodiscard]] bool is_vector() const { return tensor.dim() == 1; }
    [[nodiscard]] std::int64_t rows() const { return size_from_end(transposed ? 1 : 2); }
    [[nodiscard]] std::int64_t columns() const { return size_from_end(transposed ? 2 : 1); }

    /// Dimensions that the tensor lacks have a size of 1, and those of that size have a stride of 0.
    [[nodiscard]] std::int64_t size_from_end(std::int64_t back) const {
        return back > tensor.dim() ? 1 : tensor.shape().end()[-back];
    }
    [[nodiscard]] std::int64_t stride_from_end(std::int64_t back) const {
        return size_from_end(back) == 1 ? 0 : tensor.strides().end()[-back];
    }
};

template <class T>
MatrixView<T> first_matrix(const MatmulFactor& x) {
    const Strides& strides = x.tensor.strides();
    const MatrixView<T> stored{raw<T>(x.tensor), x.is_vector() ? 1 : strides.end()[-2], strides.back()};
    return x.transposed ? stored.transposed() : stored;
}

using BatchAxes = boost::container::small_vector<GemmBatch, 4>;

/// The batch dimensions, innermost first, and merged where the strides allow.
BatchAxes batch_axes(const MatmulFactor& a, const MatmulFactor& b) {
    BatchAxes axes;
    for (std::int64_t back = 3; back <= std::max(a.tensor.dim(), b.tensor.dim()); ++back) {
        const GemmBatch axis{std::max(a.size_from_end(back), b.size_from_end(back)), a.stride_from_end(back),
                             b.stride_from_end(back)};
        if (axis.count == 1) continue;
        GemmBatch* const inner = axes.empty() ? nullptr : &axes.back();
        if (inner && axis.a_step == inner->count * inner->a_step && axis.b_step == inner->count * inner->b_step) {
            inner->count *= axis.count;
        } else {
            axes.push_back(axis);
        }
    }
    return axes;
}

template <class T, class B>
void multiply_batch(Gemm<T, B> first, BatchAxes axes) {
    // Matrices that share their right factor are the rows of one taller matrix. Columns that share their left are too.
    if constexpr (std::is_same_v<T, B>) {
        if (first.n == 1 && !first.bias && axes[0].a_step == 0) {
            first = {1,       first.m, first.k, first.b.transposed(), first.a.transposed(),
                     first.c, first.m, nullptr, first.accumulate};
            for (GemmBatch& axis : axes) std::swap(axis.a_step, axis.b_step);
        }
    }
    if (axes[0].b_step == 0 && (first.m == 1 || axes[0].a_step == first.m * first.a.row_stride)) {
        if (first.m == 1) first.a.row_stride = axes[0].a_step;
        first.m *= axes[0].count;
        axes.erase(axes.begin());
        if (axes.empty()) return gemm(first);
    }
    std::int64_t count = 1;
    for (const GemmBatch& axis : axes) count *= axis.count;
    const std::int64_t work = std::max<std::int64_t>(first.m, 4) * first.n * (first.k + 8) / 12;
    parallel_for(count, grain_for(work), [&](std::int64_t begin, std::int64_t end) {
        for (GemmBatch run = axes[0]; begin < end; begin += run.count) {
            run.count = std::min(end - begin, axes[0].count - begin % axes[0].count);
            Gemm<T, B> product = first;
            product.c += begin * first.m * first.n;
            for (std::int64_t number = begin; const GemmBatch& axis : axes) {
                product.a.data += number % axis.count * axis.a_step;
                product.b.data += number % axis.count * axis.b_step;
                number /= axis.count;
            }
            gemm(product, run);
        }
    });
}

MatmulFactor with_packed_rows(const MatmulFactor& x) {
    return {packed(x.transposed ? transpose(x.tensor.detach()) : x.tensor)};
}

/// Whether the products with one shared matrix are so thin that it pays to copy the batch into one tall matrix.
bool is_thin(std::int64_t side, const MatmulFactor& shared) { return side < 12 && shared.tensor.numel() >= 256; }

/// Writes `a · b + bias` to the contiguous `out`, or adds the product to it. The sizes agree, and the bias is optional.
/// Beside `f32`, one factor may be `bf16`; if it is the left one, there is no bias.
void multiply_into(const Tensor& out, const MatmulFactor& a, const MatmulFactor& b, const Tensor& bias,
                   bool accumulate) {
    if (out.empty()) return;
    const BatchAxes axes = batch_axes(a, b);
    if (!axes.empty() && b.tensor.dim() == 2 && is_thin(a.rows(), b) && (a.transposed || !a.tensor.is_contiguous())) {
        return multiply_into(out, with_packed_rows(a), b, bias, accumulate);
    }
    // The kernel takes bf16 on the right only.
    const bool turns =
        !axes.empty() && a.tensor.dim() == 2 && is_thin(b.columns(), a) && b.columns() > 1 && !accumulate;
    if (is_bf16(a.tensor) || (turns && !is_bf16(b.tensor))) {
        const std::int64_t rank = std::max({a.tensor.dim(), b.tensor.dim(), std::int64_t{2}});
        const Shape batch(out.shape().begin(), out.shape().begin() + rank - 2);
        const Tensor turned = allocate(matrices(batch, b.columns(), a.rows()), out.dtype());
        multiply_into(turned, b.flipped(), a.flipped(), {}, false);
        const Tensor target = view(out, Layout::dense(matrices(batch, a.rows(), b.columns())));
        return accumulate ? add_into(target, transpose(turned)) : copy_into(target, transpose(turned));
    }
    const auto multiply = [&]<class T, class B>(T, B) {
        const Gemm<T, B> first{.m = a.rows(),
                               .n = b.columns(),
                               .k = a.columns(),
                               .a = first_matrix<T>(a),
                               .b = first_matrix<B>(b),
                               .c = raw_mut<T>(out),
                               .c_stride = b.columns(),
                               .bias = bias.defined() ? raw<T>(bias) : nullptr,
                               .accumulate = accumulate};
        axes.empty() ? gemm(first) : multiply_batch(first, axes);
    };
    if (is_bf16(b.tensor)) return multiply(float{}, BFloat16{});
    visit_float(out.dtype(), [&](auto zero) { multiply(zero, zero); });
}

/// A vector's side of one element is left out.
Shape product_shape(const MatmulFactor& a, const MatmulFactor& b) {
    Shape shape;
    for (std::int64_t back = std::max(a.tensor.dim(), b.tensor.dim()); back > 2; --back) {
        shape.push_back(a.size_from_end(back) == 1 ? b.size_from_end(back) : a.size_from_end(back));
    }
    if (!a.is_vector()) shape.push_back(a.rows());
    if (!b.is_vector()) shape.push_back(b.columns());
    return shape;
}

/// Whether `x` holds the basis, as one vector of `length` elements for each sample.
bool selects(const Basis& basis, const Tensor& x, std::int64_t length) {
    return basis.vectors.defined() && x.shares_storage_with(basis.vectors) && x.is_contiguous() &&
           x.numel() == basis.vectors.numel() && x.numel() == basis.vectors.size(0) * length;
}

/// The product of factors that are `mapped` or not, and that are vectors or matrices for one sample.
Tensor product_of(Tensor a, bool a_mapped, Tensor b, bool b_mapped, const Basis& basis) {
    const auto rank = [](const Tensor& x, bool mapped) { return x.dim() - (mapped ? 1 : 0); };
    const bool alike = a.dtype() == b.dtype();
    if (alike && !b_mapped && b.dim() == 2 && selects(basis, a, b.size(0)))
        return narrow(b, 0, basis.first, basis.vectors.size(0));
    if (alike && !a_mapped && a.dim() == 2 && selects(basis, b, a.size(1)))
        return narrow(transpose(a), 0, basis.first, basis.vectors.size(0));
    // One matrix for all samples: theirs become its rows.
    if (!b_mapped && b.dim() <= 2) return matmul(a, b);
    if (!a_mapped && a.dim() <= 2 && (b.dim() == 2 || b.size(-1) == 1))
        return linear(b.dim() == 2 ? b : squeeze(b, -1), a);
    if (rank(a, a_mapped) == 1) a = unsqueeze(std::move(a), -2);
    if (rank(b, b_mapped) == 1) b = unsqueeze(std::move(b), -1);
    while (a_mapped && rank(a, a_mapped) < rank(b, b_mapped)) a = unsqueeze(std::move(a), 1);
    while (b_mapped && rank(b, b_mapped) < rank(a, a_mapped)) b = unsqueeze(std::move(b), 1);
    return matmul(a, b);
}

/// The batching rule for the product of the first two inputs, each perhaps transposed, plus a third if that is given.
Tensors batched_product(BatchedCall& b, bool transpose_first, bool transpose_second) {
    const bool is_linear_layer = transpose_second && !transpose_first && b.shape_of(1).rank() == 2 && b.maps_only(0);
    if (is_linear_layer && b.inputs().size() == 3 && b.shape_of(2).rank() == 1) return {linear(b[0], b[1], b[2])};
    const auto factor = [&](int i, bool transposed) {
        return transposed && b.shape_of(i).rank() > 1 ? transpose(b[i]) : b[i];
    };
    const bool first_mapped = b.is_mapped(0) || !b.is_mapped(1);
    if (first_mapped) b.spread(0);
    Tensor result =
        product_of(factor(0, transpose_first), first_mapped, factor(1, transpose_second), b.is_mapped(1), b.basis);
    if (b.inputs().size() == 2 || !b[2].defined()) return as_outputs(std::move(result));
    return as_outputs(shaped(std::move(result), b.batched(b.output_shape())) +
                      std::move(b.align(2, b.output_shape().rank())));
}

Tensor add_product(Tensor total, const MatmulFactor& a, const MatmulFactor& b);

/// The matrices along the last `dims` batch dimensions, one below the other.
MatmulFactor stacked_rows(const MatmulFactor& x, std::int64_t dims) {
    return {flatten(x.transposed ? transpose(x.tensor) : x.tensor, -2 - dims, -2)};
}

/// The derivative for one factor. That of a right factor is that of the left one in the transposed product.
class FactorShare {
public:
    FactorShare(const MatmulFactor& own, const MatmulFactor& other, bool on_right)
        : other_{other.tensor, other.transposed == on_right},
          on_right_(on_right),
          transposed_(own.transposed != on_right),
          rank_(static_cast<int>(own.tensor.dim())) {
        while (shared_ + 2 < other.tensor.dim() && own.size_from_end(shared_ + 3) == 1) ++shared_;
    }

    Tensor operator()(Tensor gradient, Tensor sum) const {
        MatmulFactor other = other_;
        if (on_right_ ? rank_ == 1 : other.is_vector()) gradient = unsqueeze(gradient, -1);
        if (on_right_ ? other.is_vector() : rank_ == 1) gradient = unsqueeze(gradient, -2);
        if (other.is_vector()) other.tensor = unsqueeze(other.tensor, 0);
        MatmulFactor g{std::move(gradient), on_right_};
        if (shared_ > 0) join_shared(g, other);
        if (rank_ > 1)
            return transposed_ ? add_product(std::move(sum), other.flipped(), g.flipped())
                               : add_product(std::move(sum), g, other);
        Tensor share = squeeze(add_product({}, g, other), -2);
        return sum.defined() ? std::move(sum) + sum_to(std::move(share), {other.columns()}) : share;
    }

private:
    /// Where a factor is shared along batch dimensions, its gradient is a sum of products. That is one product with
    /// more terms, if its operands need no copy, or the copies take less than all the products would.
    void join_shared(MatmulFactor& g, MatmulFactor& other) const {
        const bool in_place = (g.transposed && !other.transposed) || g.columns() == 1;
        if (!in_place && 2 * g.columns() * (g.rows() + other.columns()) > g.rows() * other.columns()) return;
        g = stacked_rows(g.flipped(), shared_).flipped();
        other = stacked_rows(other, shared_);
        for (int dim = 0; dim < shared_ && rank_ > 2; ++dim) {
            g.tensor = unsqueeze(g.tensor, -3);
            other.tensor = unsqueeze(other.tensor, -3);
        }
    }

    MatmulFactor other_;  // What the gradient is multiplied by, from the right.
    bool on_right_;
    bool transposed_;
    int rank_;
    int shared_ = 0;
};

/// Records `a · b + bias` or `a · b + total`, for operands that `multiply_into` takes. A `total` has the
/// result's shape, and is added to in place if it can be.
Tensor record_product(Op& op, const MatmulFactor& a, const MatmulFactor& b, const Tensor& bias, Tensor total) {
    const bool accumulate = total.defined();
    Tensor value = accumulate ? writable_value(total) : allocate(product_shape(a, b), wider(a.tensor.dtype()));
    multiply_into(value, a, b, bias.defined() ? packed(bias) : Tensor(), accumulate);
    if (!needs_grad(a.tensor, b.tensor, bias, total)) return op.result(std::move(value));

    const auto same = [](Tensor g) { return g; };  // The walk sums it for the bias.
    return record(op, std::move(value), wrt_adding(a.tensor, FactorShare(a, b, false)),
                  wrt_adding(b.tensor, FactorShare(b, a, true)), wrt(accumulate ? total : bias, same));
}

/// `total + a · b`, where `total` may be undefined, or smaller along batch dimensions that broadcast.
Tensor add_product(Tensor total, const MatmulFactor& a, const MatmulFactor& b) {
    if (total.defined() && (a.tensor.dim() > 2 || b.tensor.dim() > 2) && total.shape() != product_shape(a, b)) {
        Tensor share = sum_to(add_product({}, a, b), total.shape());
        return std::move(total) + std::move(share);
    }
    Op op(matmul_backward_op, a.tensor, b.tensor, total, attribute("transpose_a", a.transposed),
          attribute("transpose_b", b.transposed));
    return record_product(op, a, b, {}, std::move(total));
}

Tensor integer_product(const Tensor& a, const Tensor& b) {
    if (b.dim() == 1) return as_type(sum(a * b, -1), a.dtype());
    return as_type(sum(unsqueeze(a, -1) * (a.dim() == 1 ? b : unsqueeze(b, -3)), -2), a.dtype());
}

void require_vectors(const Op& op, const Tensor& a, const Tensor& b) {
    if (a.dim() != 1 || b.dim() != 1) op.fail("needs two vectors, not ", a.shape(), " and ", b.shape());
}

}  // namespace

const Definition detail::matmul_backward_op = bilinear_op<[](Call c) {
    return add_product(std::move(c[2]), {c[0], c["transpose_a"]}, {c[1], c["transpose_b"]});
}>("matmul_backward", [](BatchedCall& b) { return batched_product(b, b["transpose_a"], b["transpose_b"]); });

const Definition detail::matmul_op =
    bilinear_op<matmul>("matmul", [](BatchedCall& b) { return batched_product(b, false, false); });

Tensor matmul(const Tensor& a, const Tensor& b) {
    const DType dtype = wider(a.dtype(), b.dtype());
    // The kernel reads one factor of bf16 in place. Of two, that is the larger.
    const bool keeps_b = dtype == DType::f32 && is_bf16(b) && (!is_bf16(a) || b.numel() >= a.numel());
    const DType left = dtype == DType::f32 && is_bf16(a) && !keeps_b ? DType::bf16 : dtype;
    const DType right = keeps_b ? DType::bf16 : dtype;
    if (a.dtype() != left || b.dtype() != right) return matmul(as_type(a, left), as_type(b, right));
    Op op(matmul_op, a, b);
    if (a.dim() == 0 || b.dim() == 0) op.fail("needs vectors or matrices, not ", a.shape(), " and ", b.shape());
    if (a.shape().back() != b.shape().end()[b.dim() == 1 ? -1 : -2]) {
        op.fail("inner sizes differ: ", a.shape(), " and ", b.shape());
    }
    for (std::int64_t back = 3; back <= std::min(a.dim(), b.dim()); ++back) {
        if (a.size(-back) != b.size(-back) && a.size(-back) != 1 && b.size(-back) != 1) {
            op.fail("batch sizes do not broadcast: ", a.shape(), " and ", b.shape());
        }
    }
    return is_floating(dtype) ? record_product(op, {a}, {b, b.dim() == 1}, {}, {}) : op.result(integer_product(a, b));
}

const Definition detail::linear_layer_op =
    bilinear_op<linear>("linear", [](BatchedCall& b) { return batched_product(b, false, true); });

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
    if (is_bf16(x) || (bias.defined() && is_bf16(bias)))
        return linear(widen(x), weight, bias.defined() ? widen(bias) : bias);
    Op op(linear_layer_op, x, weight, bias);
    if (x.dim() == 0 || weight.dim() == 0 || weight.dim() > 2 || x.shape().back() != weight.shape().back()) {
        op.fail("an input of ", x.shape(), " does not fit a weight of ", weight.shape());
    }
    const bool has_bias = bias.defined();
    const bool fused =
        weight.dim() == 2 && is_floating(x.dtype()) && wider(weight.dtype()) == x.dtype() &&
        (!has_bias || (bias.dtype() == x.dtype() && bias.dim() == 1 && bias.shape()[0] == weight.shape()[0]));
    if (fused) return record_product(op, {x}, {weight, true}, bias, {});
    op.in_parts();
    Tensor product = matmul(x, weight.dim() == 2 ? transpose(weight) : weight);
    if (has_bias && !broadcasts_to(bias.shape(), product.shape())) {
        op.fail("a bias of ", bias.shape(), " does not fit a weight of ", weight.shape());
    }
    return op.result(has_bias ? std::move(product) + bias : product);
}

const Definition detail::dot_op{"dot"};

Tensor dot(const Tensor& a, const Tensor& b) {
    Op op(dot_op, a, b);
    require_vectors(op, a, b);
    if (a.shape() != b.shape()) op.fail("sizes differ: ", a.shape(), " and ", b.shape());
    return op.result(as_type(sum(a * b), wider(a.dtype(), b.dtype())));
}

Tensor outer(const Tensor& a, const Tensor& b) {
    Op op("outer", a, b);
    require_vectors(op, a, b);
    return op.result(unsqueeze(a, 1) * b);
}

}  // namespace spool
