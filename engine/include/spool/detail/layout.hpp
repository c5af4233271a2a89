// Arithmetic on shapes and strides, with the checks that ops share. `op` is the name for the message.
#pragma once

#include <boost/container/small_vector.hpp>
#include <spool/shape.hpp>
#include <string_view>
#include <utility>

namespace spool::detail {

Strides row_major_strides(const Shape& shape);

/// `dim` as an index from the front. As in PyTorch, a scalar accepts 0 and -1.
std::int64_t wrap_dim(std::string_view op, std::int64_t dim, const Shape& shape);

/// Each of `dims` as an index from the front, in the order given. None may repeat.
Dims wrap_dims(std::string_view op, const Dims& dims, const Shape& shape);

/// `index` along `dim` as an index from the front.
std::int64_t wrap_index(std::string_view op, std::int64_t index, std::int64_t dim, const Shape& shape);

[[gnu::noinline]] Shape broadcast_shapes(std::string_view op, const Shape& a, const Shape& b);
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
        for_each_block(first, count, [&](std::int64_t offset, std::int64_t length, std::int64_t runs) {
            for (const std::int64_t pitch = axes_[1].stride; runs > 0; --runs, offset += pitch) run(offset, length);
        });
    }

    /// Copies those elements, of `bytes` each, side by side into `out`.
    void gather(const void* data, std::size_t bytes, std::int64_t first, std::int64_t count, void* out) const;

private:
    struct Axis {
        std::int64_t size;
        std::int64_t stride;
    };

    /// Whole runs go together, as far as they are evenly spaced.
    template <class Block>
    void for_each_block(std::int64_t first, std::int64_t count, const Block& block) const {
        std::int64_t index[max_rank];
        std::int64_t offset = index[0] = index[1] = 0;
        for (std::size_t a = 0; a < axes_.size(); ++a) {
            index[a] = first == 0 ? 0 : std::exchange(first, first / axes_[a].size) % axes_[a].size;
            offset += index[a] * axes_[a].stride;
        }
        for (const Axis run = axes_[0]; count > 0;) {
            const std::int64_t length = std::min(count, run.size - index[0]);
            std::int64_t runs = length < run.size ? 1 : axes_[1].size - index[1];
            if (runs * length > count) runs = count / length;
            block(offset, length, runs);
            count -= runs * length;
            offset -= std::exchange(index[0], 0) * run.stride;
            for (std::size_t a = 1; a < axes_.size(); ++a, runs = 1) {
                offset += runs * axes_[a].stride;
                if ((index[a] += runs) < axes_[a].size) break;
                offset -= std::exchange(index[a], 0) * axes_[a].stride;
            }
        }
    }

    boost::container::small_vector<Axis, 5> axes_;  // Innermost first, and at least two.
};

}  // namespace spool::detail
