#include <numeric>
#include <spool/detail/layout.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/detail/pool.hpp>
#include <spool/detail/reduce.hpp>
#include <spool/detail/storage.hpp>
#include <spool/factories.hpp>

#include "runtime/kernels.hpp"

namespace spool::detail {
namespace {

constexpr std::int64_t block_size = 8192;
constexpr std::int64_t columns_at_once = 64;

template <class T>
const SumKernels<T>& sum_kernels() {
    return std::get<SumKernels<T>>(engine_kernels().sums);
}

/// Adds up `sum_block(first, count)` over fixed blocks, in their order.
template <class SumBlock>
auto sum_in_blocks(std::int64_t count, const SumBlock& sum_block) {
    using Sum = decltype(sum_block(0, 0));
    if (count <= block_size) return sum_block(0, count);
    const std::int64_t blocks = ceil_div(count, block_size);
    const Scratch<Sum> partial(blocks);
    parallel_for(blocks, grain_for(block_size), [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t b = begin; b < end; ++b) {
            partial[b] = sum_block(b * block_size, std::min(block_size, count - b * block_size));
        }
    });
    return std::accumulate(partial.data(), partial.data() + blocks, Sum{0});
}

/// Sums [outer, size, inner] to [outer, inner].
template <class T>
void sum_middle(const T* in, T* out, std::int64_t outer, std::int64_t size, std::int64_t inner) {
    const SumKernels<T>& kernels = sum_kernels<T>();
    if (inner == 1) {
        return parallel_for(outer, grain_for(size), [&](std::int64_t begin, std::int64_t end) {
            for (std::int64_t row = begin; row < end; ++row) {
                out[row] = static_cast<T>(sum_in_blocks(size, [&](std::int64_t first, std::int64_t count) {
                    return kernels.sum(in + row * size + first, count);
                }));
            }
        });
    }
    const std::int64_t strips = ceil_div(inner, columns_at_once);
    const std::int64_t strip_work = size * std::min(inner, columns_at_once);
    parallel_for(outer * strips, grain_for(strip_work), [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t item = begin; item < end; ++item) {
            const std::int64_t slab = item / strips;
            const std::int64_t first = item % strips * columns_at_once;
            kernels.sum_columns(in + slab * size * inner + first, size, std::min(columns_at_once, inner - first), inner,
                                out + slab * inner + first);
        }
    });
}

/// Takes each run of neighbouring summed dimensions in one pass, innermost first.
template <class T>
Tensor sum_runs(Tensor values, const Shape& shape) {
    const Shape from = values.shape();
    const std::int64_t added = from.rank() - shape.rank();
    const auto is_summed = [&](std::int64_t dim) { return dim < added || shape[dim - added] == 1; };
    std::int64_t inner = 1;
    for (std::int64_t dim = from.rank() - 1; dim >= 0;) {
        std::int64_t size = 1;
        for (; dim >= 0 && !is_summed(dim); --dim) inner *= from[dim];
        for (; dim >= 0 && is_summed(dim); --dim) size *= from[dim];
        if (size == 1) continue;
        const std::int64_t outer = values.numel() / (size * inner);
        const bool last = outer * inner == shape.numel();
        Tensor sums = allocate(last ? shape : Shape{outer, inner}, dtype_of<T>);
        sum_middle(raw<T>(values), raw_mut<T>(sums), outer, size, inner);
        if (last) return sums;
        values = std::move(sums);
    }
    return view(values, shape, row_major_strides(shape));
}

}  // namespace

Tensor sum_values(const Tensor& x, const Shape& shape) {
    const DType dtype = wider(x.dtype(), DType::i64);
    if (x.empty()) return zeros(shape, dtype);
    if (dtype == DType::i64) return sum_runs<std::int64_t>(packed(x.to(dtype)), shape);
    return visit_float(dtype, [&]<class T>(T) { return sum_runs<T>(packed(x), shape); });
}

double sum_of_squares(const Tensor& x, double scale) {
    const Tensor values = packed(x);
    return visit_float(x.dtype(), [&]<class T>(T) {
        return sum_in_blocks(values.numel(), [&](std::int64_t first, std::int64_t count) {
            return sum_kernels<T>().sum_of_squares(raw<T>(values) + first, count, scale);
        });
    });
}

}  // namespace spool::detail
