// Triangles and diagonals of matrices.
#include <spool/detail/parallel.hpp>
#include <spool/detail/storage.hpp>
#include <spool/ops/rearrange.hpp>
#include <spool/ops/sums.hpp>

#include "support/selection.hpp"

namespace spool {

using namespace detail;

namespace {

enum class Triangle : bool { lower, upper };

Tensor keep_triangle(OpName name, const Tensor& x, std::int64_t diagonal, Triangle kept) {
    Op op(name, x, attribute("diagonal", diagonal));
    if (x.dim() < 2) op.fail("needs a matrix or a batch of them, not ", x.shape());
    const std::int64_t rows = x.size(-2);
    const std::int64_t columns = x.size(-1);
    const std::int64_t first_cut = std::clamp(diagonal, -rows, columns) + (kept == Triangle::lower ? 1 : 0);
    const auto bytes = static_cast<std::int64_t>(size_of(x.dtype()));
    Tensor result = copy_of(x);
    parallel_for(x.empty() ? 0 : x.numel() / columns, grain_for(columns), [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t line = begin; line < end; ++line) {
            std::byte* const row = raw_mut<std::byte>(result) + line * columns * bytes;
            std::byte* const cut = row + std::clamp<std::int64_t>(first_cut + line % rows, 0, columns) * bytes;
            if (kept == Triangle::lower) {
                std::fill(cut, row + columns * bytes, std::byte{0});
            } else {
                std::fill(row, cut, std::byte{0});
            }
        }
    });
    return record(op, std::move(result),
                  wrt(x, [=](const Tensor& g) { return keep_triangle(name, g, diagonal, kept); }));
}

/// A diagonal in the plane of two dimensions.
class Diagonal {
public:
    Diagonal(const Op& op, const Shape& shape, std::int64_t offset, std::int64_t dim1, std::int64_t dim2)
        : offset_(std::clamp(offset, -max_elements, max_elements)),
          down_(wrap_dim(op.name(), dim1, shape)),
          across_(wrap_dim(op.name(), dim2, shape)) {
        if (down_ == across_) op.fail("needs two different dimensions of ", shape, ", not ", dim1, " and ", dim2);
    }

    [[nodiscard]] Tensor of(const Tensor& x) const {
        return view(x, shape_in(x.shape()), strides_in(x.strides()), start_in(x.shape(), x.strides()));
    }

    [[nodiscard]] Selection within(const Shape& whole) const {
        const Strides strides = row_major_strides(whole);
        return Selection::elements(whole, offsets_of(shape_in(whole), strides_in(strides), start_in(whole, strides)));
    }

    /// The least shape with square matrices in which this diagonal has the shape `part`.
    [[nodiscard]] Shape square_around(Shape part) const {
        const std::int64_t side = part.back() + first_row() + first_column();
        part.erase(part.rank() - 1);
        part.insert(std::min(down_, across_), side);
        part.insert(std::max(down_, across_), side);
        return part;
    }

private:
    [[nodiscard]] std::int64_t first_row() const { return std::max<std::int64_t>(-offset_, 0); }
    [[nodiscard]] std::int64_t first_column() const { return std::max<std::int64_t>(offset_, 0); }
    [[nodiscard]] std::int64_t length_in(const Shape& shape) const {
        return std::max<std::int64_t>(std::min(shape[down_] - first_row(), shape[across_] - first_column()), 0);
    }
    [[nodiscard]] Shape shape_in(const Shape& shape) const { return replacing_plane(shape, length_in(shape)); }
    [[nodiscard]] Strides strides_in(const Strides& strides) const {
        return replacing_plane(strides, strides[down_] + strides[across_]);
    }
    [[nodiscard]] std::int64_t start_in(const Shape& shape, const Strides& strides) const {
        return length_in(shape) == 0 ? 0 : first_row() * strides[down_] + first_column() * strides[across_];
    }
    [[nodiscard]] Shape replacing_plane(Shape values, std::int64_t last) const {
        values.erase(std::max(down_, across_));
        values.erase(std::min(down_, across_));
        values.push_back(last);
        return values;
    }

    std::int64_t offset_;
    std::int64_t down_;
    std::int64_t across_;
};

}  // namespace

Tensor tril(const Tensor& x, std::int64_t diagonal) { return keep_triangle("tril", x, diagonal, Triangle::lower); }
Tensor triu(const Tensor& x, std::int64_t diagonal) { return keep_triangle("triu", x, diagonal, Triangle::upper); }

Tensor diagonal(const Tensor& x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
    Op op("diagonal", x, attribute("offset", offset), attribute("dim1", dim1), attribute("dim2", dim2));
    const Diagonal line(op, x.shape(), offset, dim1, dim2);
    return record(op, line.of(x), wrt_adding(x, [line, shape = x.shape()](const Tensor& g, Tensor sum) {
                      return add_at(std::move(sum), line.within(shape), g);
                  }));
}

Tensor diag_embed(const Tensor& x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
    Op op("diag_embed", x, attribute("offset", offset), attribute("dim1", dim1), attribute("dim2", dim2));
    if (x.dim() == 0) op.fail("needs a vector or a batch of them, not a scalar");
    Shape widened = x.shape();
    widened.push_back(widened.back());
    const Diagonal line(op, widened, offset, dim1, dim2);
    const Shape whole = line.square_around(x.shape());
    static_cast<void>(whole.numel());  // Refuses a shape whose strides would overflow.
    return op.result(add_at({}, line.within(whole), x));
}

Tensor trace(const Tensor& x) {
    Op op("trace", x);
    if (x.dim() != 2) op.fail("needs a matrix, not ", x.shape());
    return op.result(sum(diagonal(x)));
}

}  // namespace spool
