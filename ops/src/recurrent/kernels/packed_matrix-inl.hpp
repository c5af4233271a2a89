// A right-hand factor that is packed once and multiplied many times, by a few rows each time.
#if defined(SPOOL_PACKED_MATRIX_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef SPOOL_PACKED_MATRIX_INL
#undef SPOOL_PACKED_MATRIX_INL
#else
#define SPOOL_PACKED_MATRIX_INL
#endif

#include <spool/detail/parallel.hpp>
#include <spool/detail/pool.hpp>

#include "support/kernels/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

/// Rows of contiguous elements.
template <class T>
struct Rows {
    T* data;
    std::int64_t stride;

    T* operator[](std::int64_t row) const { return data + row * stride; }
    [[nodiscard]] Rows from(std::int64_t row, std::int64_t column) const { return {(*this)[row] + column, stride}; }
};

/// Each element of a product is one chain of multiply-adds. So unlike with `gemm`, its bits do not depend on how many
/// rows a call has, and threads may share out the rows in any way.
template <class T>
class PackedMatrix {
public:
    PackedMatrix(MatrixView<T> matrix, std::int64_t depth, std::int64_t columns)
        : depth_(depth), width_(ceil_div(columns, least_width) * least_width), panels_(depth * width_) {
        parallel_for(ceil_div(width_, panel_width), grain_for(depth * panel_width),
                     [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                         for (std::int64_t column = begin * panel_width; column < end * panel_width;
                              column += panel_width) {
                             T* const panel = panels_.data() + column * depth;
                             const std::int64_t width = std::min(panel_width, width_ - column);
                             const std::int64_t filled = std::min(width, columns - column);
                             if (filled < width) std::fill_n(panel, depth * width, T{0});
                             copy_matrix(matrix.from(0, column), depth, filled, panel, width);
                         }
                     });
    }

    /// The columns with their padding of zeros. The rows of `start` and `out` must be this long.
    [[nodiscard]] std::int64_t width() const { return width_; }

    /// `out = start + a · this`, where `start` may be `out`. A large product runs on threads, if any are free.
    void multiply(std::int64_t rows, Rows<const T> a, Rows<const T> start, Rows<T> out) const {
        const std::int64_t panel_work = std::max<std::int64_t>(rows, 4) * depth_ * panel_width / 12;
        parallel_for(
            ceil_div(width_, panel_width), grain_for(panel_work), [&](std::int64_t begin, std::int64_t end) HWY_ATTR {
                for (std::int64_t column = begin * panel_width; column < end * panel_width; column += panel_width) {
                    const std::int64_t width = std::min(panel_width, width_ - column);
                    Block block{0, a, panels_.data() + column * depth_, start.from(0, column), out.from(0, column)};
                    for (std::int64_t term = 0; term < depth_; term += depth_block) {
                        block.depth = std::min(depth_block, depth_ - term);
                        if (width == panel_width) {
                            multiply_rows<panel_vectors>(block, 0, rows);
                        } else {
                            multiply_rows<panel_vectors / 2>(block, 0, rows);
                        }
                        block.a.data += block.depth;
                        block.panel += block.depth * width;
                        block.start = {block.out.data, block.out.stride};
                    }
                }
            });
    }

private:
    static constexpr int panel_vectors = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3 ? 4 : 2;
    static constexpr std::int64_t panel_width = panel_vectors * lanes<T>;
    static constexpr std::int64_t least_width = panel_width / 2;
    /// So much of a panel stays in the second-level cache while all rows pass over it.
    static constexpr std::int64_t depth_block = 512;

    struct Block {
        std::int64_t depth;
        Rows<const T> a;
        const T* panel;
        Rows<const T> start;
        Rows<T> out;
    };

    template <int vectors, int rows>
    static HWY_INLINE void multiply_tile(const Block& block, std::int64_t row) {
        const Tag<T> d;
        const Rows<const T> a = block.a.from(row, 0);
        const Rows<const T> start = block.start.from(row, 0);
        const Rows<T> out = block.out.from(row, 0);
        Vec<T> sums[rows][vectors];
#pragma GCC unroll 32
        for (int i = 0; i < rows * vectors; ++i) {
            sums[i / vectors][i % vectors] = hn::LoadU(d, start[i / vectors] + i % vectors * lanes<T>);
        }
        const T* panel = block.panel;
        for (std::int64_t term = 0, depth = block.depth; term < depth; ++term, panel += vectors * lanes<T>) {
            Vec<T> right[vectors];
#pragma GCC unroll 8
            for (int v = 0; v < vectors; ++v) right[v] = hn::LoadU(d, panel + v * lanes<T>);
#pragma GCC unroll 8
            for (int r = 0; r < rows; ++r) {
                const Vec<T> factor = hn::Set(d, a[r][term]);
#pragma GCC unroll 8
                for (int v = 0; v < vectors; ++v) sums[r][v] = hn::MulAdd(factor, right[v], sums[r][v]);
            }
        }
#pragma GCC unroll 32
        for (int i = 0; i < rows * vectors; ++i) {
            hn::StoreU(sums[i / vectors][i % vectors], d, out[i / vectors] + i % vectors * lanes<T>);
        }
    }

    /// Covers the rows with tiles of 6, 4, 2 and 1. Eight go faster as two fours than as a six and a two.
    template <int vectors, int rows = 6>
    static HWY_NOINLINE void multiply_rows(const Block& block, std::int64_t row, std::int64_t end) {
        for (; row + rows <= end && (rows != 6 || end - row != 8); row += rows)
            multiply_tile<vectors, rows>(block, row);
        if constexpr (rows > 1) {
            if (row < end) multiply_rows<vectors, std::max(rows - 2, 1)>(block, row, end);
        }
    }

    std::int64_t depth_;
    std::int64_t width_;
    Scratch<T> panels_;
};

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
