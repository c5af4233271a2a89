// A right-hand factor that is packed once and multiplied many times, by a few rows each time.
#include <spool/detail/parallel.hpp>
#include <spool/detail/pool.hpp>

#include "support/kernels/gemm_tiles-inl.hpp"
#include "support/kernels/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

/// It goes to `gemm` a panel at a time. Then each element is summed in one order however many rows a call has, so
/// threads may share out the rows in any way.
template <class T>
class PackedMatrix {
public:
    PackedMatrix(MatrixView<T> matrix, std::int64_t depth, std::int64_t columns)
        : depth_(depth), width_(ceil_div(columns, widest_lanes<T>) * widest_lanes<T>), panels_(depth * width_) {
        for_each_panel(depth * panel_width<T>, [&](std::int64_t column, std::int64_t width, T* panel) HWY_ATTR {
            const std::int64_t filled = std::min(width, columns - column);
            if (filled < width) std::fill_n(panel, depth * width, T{0});
            if (filled > 0) copy_matrix(matrix.from(0, column), depth, filled, panel, width);
        });
    }

    /// The columns with their padding of zeros. `bias` and the rows of `out` must be this long.
    [[nodiscard]] std::int64_t width() const { return width_; }

    /// `out = a · this + bias`, or `out += a · this` without a bias. A large product runs on threads, if any are free.
    void multiply(std::int64_t rows, MatrixView<T> a, const T* bias, Rows<T> out) const {
        const std::int64_t work = std::max<std::int64_t>(rows, 4) * depth_ * panel_width<T> / 12;
        for_each_panel(work, [&](std::int64_t column, std::int64_t width, const T* panel) HWY_ATTR {
            for (std::int64_t term = 0; term < depth_; term += depth_block) {
                gemm<T>(rows, width, std::min(depth_block, depth_ - term), a.from(0, term),
                        {panel + term * width, width, 1}, out.from(0, column),
                        {.bias = bias ? bias + column : nullptr, .accumulate = !bias || term > 0});
            }
        });
    }

private:
    /// Calls `body(column, width, panel)`.
    template <class Body>
    void for_each_panel(std::int64_t work, const Body& body) const {
        parallel_each(ceil_div(width_, panel_width<T>), grain_for(work), [&](std::int64_t panel) HWY_ATTR {
            const std::int64_t column = panel * panel_width<T>;
            body(column, std::min(panel_width<T>, width_ - column), panels_.data() + column * depth_);
        });
    }

    std::int64_t depth_;
    std::int64_t width_;
    Scratch<T> panels_;
};

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
