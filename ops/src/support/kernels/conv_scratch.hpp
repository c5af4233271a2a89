// Working memory for convolution and pooling.
#pragma once

#include <algorithm>
#include <bit>
#include <spool/detail/parallel.hpp>
#include <spool/detail/pool.hpp>
#include <spool/shape.hpp>

namespace spool::detail {

/// Elements in a cache line, which is also the widest vector.
template <class T>
inline constexpr std::int64_t line_size = block_alignment / sizeof(T);

template <class T>
constexpr std::int64_t whole_lines(std::int64_t count) {
    return ceil_div(count, line_size<T>) * line_size<T>;
}

/// Columns that a product computes at no extra cost, and without a partial vector where those are slow.
template <class T>
constexpr std::int64_t half_lines(std::int64_t count) {
    return whole_lines<T>(2 * count) / 2;
}

/// Arrays that lie an odd number of lines apart do not evict each other from the cache.
template <class T>
constexpr std::int64_t odd_lines(std::int64_t count) {
    return whole_lines<T>(count) | line_size<T>;
}

/// The grain for items of `vectors * terms` multiply-adds each, on whole vectors.
constexpr std::int64_t grain_for_products(std::int64_t vectors, std::int64_t terms) {
    return grain_for(std::min(vectors, parallel_grain) * std::min(terms, parallel_grain));
}

/// Scratch space that starts as zeros, so that lanes which nothing fills hold harmless numbers.
template <class T>
struct ZeroedScratch : Scratch<T> {
    explicit ZeroedScratch(std::int64_t count) : Scratch<T>(count) { std::fill_n(this->data(), count, T{0}); }
};

/// A sum over many samples, cut into slabs that threads add up separately. Their number depends on the sizes alone.
template <class T>
class SlabSums {
public:
    /// Each sum has `size` elements. A slab of fewer than `grain` samples would not pay.
    SlabSums(std::int64_t samples, std::int64_t grain, std::int64_t size)
        : samples_(samples),
          size_(whole_lines<T>(size)),
          count_(static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(
              std::clamp<std::int64_t>(samples / grain, 1, std::clamp<std::int64_t>(budget / size, 2, 32)))))),
          sums_(count_ * size_) {}

    [[nodiscard]] std::int64_t count() const { return count_; }
    [[nodiscard]] std::int64_t first_sample(std::int64_t slab) const { return samples_ * slab / count_; }
    /// Not set at first.
    [[nodiscard]] T* sum(std::int64_t slab) const { return sums_.data() + slab * size_; }

    /// Adds up the slabs, in order, into the first.
    const T* total() {
        parallel_for(size_, grain_for(count_), [&](std::int64_t begin, std::int64_t end) {
            for (std::int64_t slab = 1; slab < count_; ++slab) {
                std::transform(sum(0) + begin, sum(0) + end, sum(slab) + begin, sum(0) + begin, std::plus<>());
            }
        });
        return sum(0);
    }

private:
    static constexpr std::int64_t budget = 1 << 18;  // Elements in all slabs, if they are more than two.

    std::int64_t samples_;
    std::int64_t size_;
    std::int64_t count_;
    Scratch<T> sums_;
};

}  // namespace spool::detail
