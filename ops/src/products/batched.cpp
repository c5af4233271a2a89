#include "products/batched.hpp"

#include <boost/container/small_vector.hpp>
#include <spool/detail/strided.hpp>

#include "support/common.hpp"
#include "support/matrix_batch.hpp"

namespace spool::detail {
namespace {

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

}  // namespace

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

}  // namespace spool::detail
