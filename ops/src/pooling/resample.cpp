#include "pooling/resample.hpp"

#include <spool/detail/layout.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/visit.hpp>
#include <spool/factories.hpp>

namespace spool::detail {
namespace {

/// The bands along one dimension of a tensor, or their transpose, which is their derivative.
struct AxisMap {
    std::shared_ptr<const Bands> bands;
    std::int64_t dim;
    std::int64_t from, to;
    bool transposed = false;

    [[nodiscard]] AxisMap reversed() const { return {bands, dim, to, from, !transposed}; }
};

/// Calls `visit(output, input, weight)` for each entry of the matrix, row by row.
template <class T, class Visit>
void for_band_entries(const Bands& bands, const Visit& visit) {
    const double* weight = bands.weights.empty() ? nullptr : bands.weights.data();
    std::int64_t o = 0;
    for (const Interval sources : bands.sources) {
        for (std::int64_t i = sources.begin; i < sources.end; ++i) visit(o, i, static_cast<T>(weight ? *weight++ : 1));
        ++o;
    }
}

/// Maps `count` slices of [from, inner] to [to, inner], a whole row at a time.
template <class T>
void map_rows(const AxisMap& map, const T* in, T* out, std::int64_t count, std::int64_t inner) {
    for (; count > 0; --count, in += map.from * inner, out += map.to * inner) {
        std::fill_n(out, map.to * inner, T{0});
        for_band_entries<T>(*map.bands, [&](std::int64_t o, std::int64_t i, T weight) {
            const T* __restrict const source = in + (map.transposed ? o : i) * inner;
            T* __restrict const target = out + (map.transposed ? i : o) * inner;
            for (std::int64_t j = 0; j < inner; ++j) target[j] += weight * source[j];
        });
    }
}

/// Along the last axis a row is one element. Several slices are laid side by side, to make rows of them.
template <class T>
void map_elements(const AxisMap& map, const T* in, T* out, std::int64_t count) {
    constexpr std::int64_t width = 16;
    if (count >= width) {
        const Scratch<T> sources(map.from * width);
        const Scratch<T> targets(map.to * width);
        for (; count >= width; count -= width, in += width * map.from, out += width * map.to) {
            for (std::int64_t i = 0; i < map.from; ++i) {
                for (std::int64_t j = 0; j < width; ++j) sources[i * width + j] = in[j * map.from + i];
            }
            map_rows(map, sources.data(), targets.data(), 1, width);
            for (std::int64_t o = 0; o < map.to; ++o) {
                for (std::int64_t j = 0; j < width; ++j) out[j * map.to + o] = targets[o * width + j];
            }
        }
    }
    map_rows(map, in, out, count, 1);
}

Tensor apply(const AxisMap& map, const Tensor& x) {
    Op op("resample", x, attribute("dim", map.dim));
    Shape shape = x.shape();
    shape[map.dim] = map.to;
    Tensor y = allocate(shape, x.dtype());
    const Tensor source = packed(x);
    const Around around(shape, map.dim);
    const std::int64_t grain = grain_for((map.from + map.to) * around.inner);
    visit_float(x.dtype(), [&]<class T>(T) {
        parallel_for(around.outer, grain, [&](std::int64_t begin, std::int64_t end) {
            const T* const in = raw<T>(source) + begin * map.from * around.inner;
            T* const out = raw_mut<T>(y) + begin * map.to * around.inner;
            around.inner == 1 ? map_elements(map, in, out, end - begin)
                              : map_rows(map, in, out, end - begin, around.inner);
        });
    });
    return record(op, std::move(y), wrt(x, [map](const Tensor& g) { return apply(map.reversed(), g); }));
}

/// Zeros that depend on `x`, for a result in which no element of `x` has a part.
Tensor unrelated(const Tensor& x, const Shape& shape) {
    Op op("resample", x);
    return record(op, zeros(shape, x.dtype()),
                  wrt(x, [from = x.shape()](const Tensor& g) { return unrelated(g, from); }));
}

}  // namespace

Tensor resample(Tensor x, const Dims& sizes, const std::function<Bands(std::int64_t)>& bands_of) {
    const std::int64_t first = x.dim() - sizes.rank();
    const Shape before = x.shape();
    Shape after = before;
    std::ranges::copy(sizes, after.begin() + first);
    if (after.numel() == 0) return unrelated(x, after);

    const auto map_axis = [&](std::int64_t a) {
        auto bands = std::allocate_shared<const Bands>(PoolAllocator<Bands>(), bands_of(a));
        x = apply({std::move(bands), first + a, before[first + a], sizes[a]}, x);
    };
    // Shrinking comes first, and the last axis, which is the slowest, is mapped while the tensor is smallest.
    for (std::int64_t a = 0; a < sizes.rank(); ++a) {
        if (sizes[a] <= before[first + a]) map_axis(a);
    }
    for (std::int64_t a = sizes.rank() - 1; a >= 0; --a) {
        if (sizes[a] > before[first + a]) map_axis(a);
    }
    return x;
}

}  // namespace spool::detail
