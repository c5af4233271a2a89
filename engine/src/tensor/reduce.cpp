#include <numeric>

#include "common.hpp"
#include "runtime/kernels.hpp"

namespace spool::detail {
namespace {

constexpr std::int64_t block_size = 8192;
constexpr std::int64_t strip_columns = 64;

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
    parallel_each(blocks, grain_for(block_size), [&](std::int64_t b) {
        partial[b] = sum_block(b * block_size, std::min(block_size, count - b * block_size));
    });
    return std::accumulate(partial.data(), partial.data() + blocks, Sum{0});
}

/// Sums [outer, size, inner] to [outer, inner], under the given shape.
template <class T>
Tensor sum_middle(const Tensor& values, std::int64_t size, std::int64_t inner, const Shape& shape) {
    using Out = typename SumKernels<T>::Out;
    const SumKernels<T>& kernels = sum_kernels<T>();
    Tensor sums = allocate(shape, dtype_of<Out>);
    const T* const in = raw<T>(values);
    Out* const out = raw_mut<Out>(sums);
    const std::int64_t strips = ceil_div(inner, strip_columns);
    const auto sum_rows = [&](std::int64_t row, std::int64_t end) {
        if (size <= block_size) return kernels.sum_rows(in + row * size, end - row, size, out + row);
        for (; row < end; ++row) {
            out[row] = static_cast<Out>(sum_in_blocks(size, [&](std::int64_t first, std::int64_t count) {
                return kernels.sum(in + row * size + first, count);
            }));
        }
    };
    const auto sum_strips = [&](std::int64_t strip, std::int64_t end) {
        while (strip < end) {
            const std::int64_t slab = strip / strips;
            const std::int64_t first = strip % strips * strip_columns;
            const std::int64_t columns = std::min({(end - strip) * strip_columns, inner - first, max_summed_columns});
            kernels.sum_columns(in + slab * size * inner + first, size, columns, inner, out + slab * inner + first);
            strip += ceil_div(columns, strip_columns);
        }
    };
    parallel_for(
        sums.numel() / inner * strips, grain_for(size * std::min(inner, strip_columns)),
        [&](std::int64_t begin, std::int64_t end) { inner == 1 ? sum_rows(begin, end) : sum_strips(begin, end); });
    return sums;
}

/// Sums contiguous values, with one pass for each run of neighbouring dimensions. The longest goes first, which leaves
/// the least to the others.
Tensor sum_runs(const Tensor& values, const Shape& shape) {
    const Shape& from = values.shape();
    const std::int64_t added = from.rank() - shape.rank();
    const auto is_summed = [&](std::int64_t dim) { return dim < added || shape[dim - added] == 1; };
    struct Run {
        std::int64_t first = 0, end = 0, size = 1, inner = 1;
    } longest;
    for (std::int64_t dim = from.rank() - 1, inner = 1; dim >= 0;) {
        for (; dim >= 0 && !is_summed(dim); --dim) inner *= from[dim];
        Run run{.end = dim + 1, .inner = inner};
        for (; dim >= 0 && is_summed(dim); --dim) run.size *= from[dim];
        run.first = dim + 1;
        inner *= run.size;
        if (run.size > longest.size) longest = run;
    }
    const DType dtype = values.dtype();
    if (longest.size == 1) return view(values, shape, row_major_strides(shape)).to(wider(dtype, DType::i64));

    const auto pass = dtype == DType::f32   ? sum_middle<float>
                      : dtype == DType::f64 ? sum_middle<double>
                      : dtype == DType::i64 ? sum_middle<std::int64_t>
                                            : sum_middle<std::uint8_t>;  // Booleans are bytes too.
    if (values.numel() == longest.size * shape.numel()) return pass(values, longest.size, longest.inner, shape);
    Shape left = from;
    std::fill(left.begin() + longest.first, left.begin() + longest.end, 1);
    return sum_runs(pass(values, longest.size, longest.inner, left), shape);
}

/// Sums a view in the order of its memory. What it repeats is read once.
[[gnu::noinline]] Tensor sum_view(const Tensor& x, const Shape& shape) {
    const std::int64_t added = x.dim() - shape.rank();
    Shape order;
    std::int64_t repeats = 1;
    for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
        if (x.strides()[dim] != 0) order.push_back(dim);
        if (x.strides()[dim] == 0 && (dim < added || shape[dim - added] == 1)) repeats *= x.shape()[dim];
    }
    std::ranges::sort(order, std::greater(), [&](std::int64_t dim) { return std::pair(x.strides()[dim], -dim); });
    Shape sizes;
    Strides steps;
    Shape kept;
    for (const std::int64_t dim : order) {
        sizes.push_back(x.shape()[dim]);
        steps.push_back(x.strides()[dim]);
        kept.push_back(dim < added ? 1 : shape[dim - added]);
    }
    Tensor sums = sum_runs(packed(view(x, sizes, steps)), kept);
    if (repeats > 1) sums = std::move(sums) * repeats;

    Strides strides = Strides::filled(shape.rank(), 0);
    for (std::int64_t i = 0; i < order.rank(); ++i) {
        if (order[i] >= added) strides[order[i] - added] = sums.strides()[i];
    }
    return packed(view(sums, shape, strides));
}

}  // namespace

Tensor sum_values(const Tensor& x, const Shape& shape) {
    if (x.empty()) return zeros(shape, wider(x.dtype(), DType::i64));
    if (x.dtype() == DType::bf16) return sum_values(x.to(DType::f32), shape);
    return x.is_contiguous() ? sum_runs(x, shape) : sum_view(x, shape);
}

template <class T>
void sum_rows(const T* values, std::int64_t rows, std::int64_t size, T* sums) {
    sum_kernels<T>().sum_rows(values, rows, size, sums);
}
template void sum_rows(const float*, std::int64_t, std::int64_t, float*);
template void sum_rows(const double*, std::int64_t, std::int64_t, double*);

double sum_of_squares(const Tensor& x, double scale) {
    const Tensor values = packed(x);
    return visit_float(x.dtype(), [&]<class T>(T) {
        return sum_in_blocks(values.numel(), [&](std::int64_t first, std::int64_t count) {
            return sum_kernels<T>().sum_of_squares(raw<T>(values) + first, count, scale);
        });
    });
}

}  // namespace spool::detail
