// Arithmetic on shapes and strides, with the checks that ops share. `op` is the name for the message.
#pragma once

#include <boost/container/small_vector.hpp>
#include <spool/shape.hpp>
#include <string_view>

namespace spool::detail {

Strides row_major_strides(const Shape& shape);

/// `dim` as an index from the front. As in PyTorch, a scalar accepts 0 and -1.
std::int64_t wrap_dim(std::string_view op, std::int64_t dim, const Shape& shape);

/// Each of `dims` as an index from the front, in the order given. None may repeat.
Dims wrap_dims(std::string_view op, const Dims& dims, const Shape& shape);

/// `index` along `dim` as an index from the front.
std::int64_t wrap_index(std::string_view op, std::int64_t index, std::int64_t dim, const Shape& shape);

Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);
bool broadcasts_to(const Shape& from, const Shape& to);

/// The strides that read a tensor as if it had the shape `to`.
Strides broadcast_strides(const Shape& shape, const Strides& strides, const Shape& to);

/// A contiguous tensor seen as [outer, size, inner] around one dimension.
struct Around {
    Around(const Shape& shape, std::int64_t dim);
    std::int64_t outer = 1;
    std::int64_t size = 1;
    std::int64_t inner = 1;
};

/// Walks a strided layout in row-major order, in runs that are as long as the strides allow.
class StridedRuns {
public:
    StridedRuns() = default;
    StridedRuns(const Shape& shape, const Strides& strides);

    /// The stride within a run.
    [[nodiscard]] std::int64_t step() const { return axes_[0].stride; }

    /// Calls `run(offset, length)` until the `count` elements from number `first` on are covered.
    template <class Run>
    void for_each(std::int64_t first, std::int64_t count, const Run& run) const {
        std::int64_t index[max_rank];
        std::int64_t offset = 0;
        for (std::size_t a = 0; a < axes_.size(); ++a) {
            index[a] = first == 0 ? 0 : first % axes_[a].size;
            first = first == 0 ? 0 : first / axes_[a].size;
            offset += index[a] * axes_[a].stride;
        }
        std::int64_t skipped = index[0];
        while (count > 0) {
            const std::int64_t length = std::min(count, axes_[0].size - skipped);
            run(offset, length);
            count -= length;
            offset -= skipped * axes_[0].stride;
            skipped = 0;
            for (std::size_t a = 1; a < axes_.size(); ++a) {
                offset += axes_[a].stride;
                if (++index[a] < axes_[a].size) break;
                offset -= axes_[a].size * axes_[a].stride;
                index[a] = 0;
            }
        }
    }

    /// Copies those elements, of `bytes` each, side by side into `out`.
    void gather(const void* data, std::size_t bytes, std::int64_t first, std::int64_t count, void* out) const;

private:
    struct Axis {
        std::int64_t size;
        std::int64_t stride;
    };
    boost::container::small_vector<Axis, 5> axes_;  // Innermost first.
};

}  // namespace spool::detail
