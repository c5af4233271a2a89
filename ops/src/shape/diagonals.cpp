// Triangles and diagonals of matrices.
#include <cstring>

#include "support/common.hpp"
#include "support/region.hpp"

namespace spool {

using namespace detail;

namespace {

enum class Triangle : bool { lower, upper };

Tensor keep_triangle(Tensor x, std::int64_t diagonal, Triangle kept) {
    if (is_bf16(x)) x = widen(x);
    const bool lower = kept == Triangle::lower;
    Op op(lower ? tril_op : triu_op, x, attribute("diagonal", diagonal));
    if (x.dim() < 2) op.fail("needs a matrix or a batch of them, not ", x.shape());
    const std::int64_t rows = x.size(-2);
    const std::int64_t columns = x.size(-1);
    const std::int64_t lines = x.empty() ? 0 : x.numel() / columns;
    const std::int64_t first_cut = std::clamp(diagonal, -rows, columns) + (lower ? 1 : 0);
    const std::size_t bytes = size_of(x.dtype());
    const std::size_t length = static_cast<std::size_t>(columns) * bytes;
    const Overwrite buffers(x);
    parallel_each(lines, grain_for(columns), [&](std::int64_t line) {
        const std::byte* const in = raw<std::byte>(buffers.input) + static_cast<std::size_t>(line) * length;
        std::byte* const out = raw_mut<std::byte>(buffers.output) + static_cast<std::size_t>(line) * length;
        const auto cut =
            static_cast<std::size_t>(std::clamp<std::int64_t>(first_cut + line % rows, 0, columns)) * bytes;
        if (in != out) lower ? std::memcpy(out, in, cut) : std::memcpy(out + cut, in + cut, length - cut);
        lower ? std::memset(out + cut, 0, length - cut) : std::memset(out, 0, cut);
    });
    return record(op, buffers.output, wrt(x, [=](Tensor g) { return keep_triangle(std::move(g), diagonal, kept); }));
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

    void narrow(Layout& layout) const {
        const auto& [shape, strides, offset] = layout;
        const std::int64_t length =
            std::max<std::int64_t>(std::min(shape[down_] - first_row(), shape[across_] - first_column()), 0);
        const std::int64_t start = length == 0 ? 0 : first_row() * strides[down_] + first_column() * strides[across_];
        layout = {replacing_plane(shape, length), replacing_plane(strides, strides[down_] + strides[across_]),
                  offset + start};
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

const Definition detail::tril_op = linear_op<tril>("tril", leading);
const Definition detail::triu_op = linear_op<triu>("triu", leading);

Tensor tril(const Tensor& x, std::int64_t diagonal) { return keep_triangle(x, diagonal, Triangle::lower); }
Tensor triu(const Tensor& x, std::int64_t diagonal) { return keep_triangle(x, diagonal, Triangle::upper); }

const Definition detail::diagonal_op = linear_op<diagonal>("diagonal", along_dims);

Tensor diagonal(Tensor x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
    Op op(diagonal_op, x, attribute("offset", offset), attribute("dim1", dim1), attribute("dim2", dim2));
    return record_part(op, std::move(x), Diagonal(op, x.shape(), offset, dim1, dim2));
}

const Definition detail::diag_embed_op = linear_op<diag_embed>("diag_embed", along_dims);

Tensor diag_embed(const Tensor& x, std::int64_t offset, std::int64_t dim1, std::int64_t dim2) {
    if (is_bf16(x)) return diag_embed(widen(x), offset, dim1, dim2);
    Op op(diag_embed_op, x, attribute("offset", offset), attribute("dim1", dim1), attribute("dim2", dim2));
    if (x.dim() == 0) op.fail("needs a vector or a batch of them, not a scalar");
    const Diagonal line(op, followed_by(x.shape(), {x.size(-1)}), offset, dim1, dim2);
    Tensor value = zeros(line.square_around(x.shape()), x.dtype());
    copy_into(view_of(value, line), x);
    return record(op, std::move(value), wrt(x, [=](const Tensor& g) { return diagonal(g, offset, dim1, dim2); }));
}

Tensor trace(const Tensor& x) {
    Op op("trace", x);
    if (x.dim() != 2) op.fail("needs a matrix, not ", x.shape());
    return op.result(sum(diagonal(x)));
}

}  // namespace spool
