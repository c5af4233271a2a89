// Copying and adding between strided layouts. Each is cut into planes of two axes, and a plane into lines or tiles.
#include <cstring>
#include <spool/detail/parallel.hpp>
#include <spool/detail/strided.hpp>

#include "runtime/kernels.hpp"

namespace spool::detail {
namespace {

/// An axis, with its steps in bytes through the target and the source.
struct SharedAxis {
    std::int64_t size = 1;
    std::int64_t to = 0;
    std::int64_t from = 0;
};

using PlaneKernel = void (*)(std::byte* to, const std::byte* from, SharedAxis rows, SharedAxis columns);

/// Floats are added. Anything else is copied, as the unsigned integer of its size.
template <class T>
struct Mover {
    static constexpr std::int64_t bytes = sizeof(T);
    static constexpr std::int64_t tile_side = 16 / bytes;
    // Every processor has vectors of 16 bytes, and they keep up with the outer caches.
    typedef T Vector __attribute__((vector_size(16)));

    template <class Value>
    static Value load(const std::byte* from) {
        Value value;
        std::memcpy(&value, from, sizeof value);
        return value;
    }

    template <class Value>
    static void store(std::byte* to, Value value) {
        if constexpr (std::is_floating_point_v<T>) value += load<Value>(to);
        std::memcpy(to, &value, sizeof value);
    }

    static void move_elements(std::byte* to, const std::byte* from, SharedAxis line) {
#pragma GCC unroll 4
        for (std::int64_t i = 0; i < line.size; ++i) store(to + i * line.to, load<T>(from + i * line.from));
    }

    /// Into contiguous rows, from every `step`th element.
    template <std::int64_t step>
    static void move_rows(std::byte* __restrict to, const std::byte* __restrict from, SharedAxis rows,
                          std::int64_t length) {
        for (std::int64_t r = 0; r < rows.size; ++r) {
            std::byte* const out = to + r * rows.to;
            const std::byte* const in = from + r * rows.from;
            const std::int64_t end = step == 2 ? length - 1 : length;  // The gap after the last one is not there.
            std::int64_t i = 0;
#pragma GCC unroll 4
            for (; i + tile_side <= end; i += tile_side)
                store(out + i * bytes, load_every<step>(in + i * step * bytes, std::make_index_sequence<tile_side>()));
            for (; i < length; ++i) store(out + i * bytes, load<T>(in + i * step * bytes));
        }
    }

    template <std::int64_t step, std::size_t... lane>
    static Vector load_every(const std::byte* from, std::index_sequence<lane...> /*lanes*/) {
        if constexpr (step == 0) {
            const auto value = load<T>(from);
            return Vector{(void(lane), value)...};
        } else if constexpr (step == -1) {
            const auto values = load<Vector>(from + bytes - 16);
            return __builtin_shufflevector(values, values, (tile_side - 1 - lane)...);
        } else if constexpr (step == 2) {
            return __builtin_shufflevector(load<Vector>(from), load<Vector>(from + 16), (2 * lane)...);
        } else {
            return load<Vector>(from);
        }
    }

    /// Interleaving the first half of a tile's rows with the second, once for each halving, transposes it.
    template <std::size_t... lane>
    static void transpose_tile(std::byte* to, const std::byte* from, std::int64_t to_step, std::int64_t from_step,
                               std::index_sequence<lane...> /*lanes*/) {
        constexpr std::size_t half = tile_side / 2;
        Vector tile[] = {load<Vector>(from + std::int64_t{lane} * from_step)...};
        for (std::size_t round = half; round > 0; round /= 2) {
            const Vector old[] = {tile[lane]...};
            for (std::size_t r = 0; r < half; ++r) {
                tile[2 * r] = __builtin_shufflevector(old[r], old[r + half], (lane / 2 + lane % 2 * tile_side)...);
                tile[2 * r + 1] =
                    __builtin_shufflevector(old[r], old[r + half], (half + lane / 2 + lane % 2 * tile_side)...);
            }
        }
        (store(to + std::int64_t{lane} * to_step, tile[lane]), ...);
    }

    static void transpose(std::byte* to, const std::byte* from, SharedAxis rows, SharedAxis columns) {
        const std::int64_t tiled_rows = rows.size / tile_side * tile_side;
        const std::int64_t tiled_columns = columns.size / tile_side * tile_side;
        for (std::int64_t r = 0; r < tiled_rows; r += tile_side) {
            for (std::int64_t c = 0; c < tiled_columns; c += tile_side) {
                transpose_tile(to + r * rows.to + c * bytes, from + r * bytes + c * columns.from, rows.to, columns.from,
                               std::make_index_sequence<tile_side>());
            }
        }
        move_lines(to + tiled_columns * bytes, from + tiled_columns * columns.from,
                   {columns.size - tiled_columns, bytes, columns.from}, {tiled_rows, rows.to, bytes});
        move_lines(to + tiled_rows * rows.to, from + tiled_rows * bytes, {rows.size - tiled_rows, rows.to, bytes},
                   columns);
    }

    [[gnu::noinline]] static void move_lines(std::byte* to, const std::byte* from, SharedAxis lines, SharedAxis line) {
        for (std::int64_t i = 0; i < lines.size; ++i) move_elements(to + i * lines.to, from + i * lines.from, line);
    }

    static void move_plane(std::byte* to, const std::byte* from, SharedAxis rows, SharedAxis columns) {
        const bool fills_vectors = columns.to == bytes && columns.size >= tile_side;
        if (fills_vectors && columns.from == bytes) {
            if constexpr (std::is_floating_point_v<T>) return move_rows<1>(to, from, rows, columns.size);
            if (columns.size * bytes < 2048)
                return engine_kernels().copy_rows(to, rows.to, from, rows.from, rows.size, columns.size * bytes);
            for (std::int64_t r = 0; r < rows.size; ++r) {
                std::memcpy(to + r * rows.to, from + r * rows.from, static_cast<std::size_t>(columns.size * bytes));
            }
            return;
        }
        if (fills_vectors && columns.from == 0) return move_rows<0>(to, from, rows, columns.size);
        if constexpr (bytes >= 4) {  // Not every processor can shuffle anything narrower.
            if (fills_vectors && columns.from == -bytes) return move_rows<-1>(to, from, rows, columns.size);
            if (fills_vectors && rows.from == bytes && rows.size >= tile_side)
                return transpose(to, from, rows, columns);
            if (fills_vectors && columns.from == 2 * bytes) return move_rows<2>(to, from, rows, columns.size);
        }
        if (columns.size < 8 && rows.size > columns.size) std::swap(rows, columns);
        move_lines(to, from, rows, columns);
    }
};

PlaneKernel copier_of(std::size_t bytes) {
    if (bytes == 4) return Mover<std::uint32_t>::move_plane;
    if (bytes == 8) return Mover<std::uint64_t>::move_plane;
    return bytes == 2 ? Mover<std::uint16_t>::move_plane : Mover<std::uint8_t>::move_plane;
}

using SharedAxes = boost::container::small_vector<SharedAxis, 6>;

/// As few axes as the strides allow, but at least two. Those of the plane come first: the one along which the target
/// is densest, and then the one along which the source is.
SharedAxes shared_axes(const Tensor& target, const Tensor& source) {
    const auto bytes = static_cast<std::int64_t>(size_of(target.dtype()));
    SharedAxes sorted;
    for (std::int64_t dim = target.dim() - 1; dim >= 0; --dim) {
        if (target.shape()[dim] == 1) continue;
        const SharedAxis axis{target.shape()[dim], target.strides()[dim] * bytes, source.strides()[dim] * bytes};
        const auto is_sparser = [&](const SharedAxis& other) { return std::abs(other.to) > std::abs(axis.to); };
        sorted.insert(std::ranges::find_if(sorted, is_sparser), axis);
    }
    SharedAxes axes;
    for (const SharedAxis& axis : sorted) {
        SharedAxis* const inner = axes.empty() ? nullptr : &axes.back();
        if (inner && axis.to == inner->size * inner->to && axis.from == inner->size * inner->from) {
            inner->size *= axis.size;
        } else {
            axes.push_back(axis);
        }
    }
    while (axes.size() < 2) axes.emplace_back();
    const auto dense = std::ranges::find(axes, bytes, &SharedAxis::from);
    if (dense != axes.end() && dense > axes.begin() + 1 && std::abs(axes[0].from) > bytes) std::swap(*dense, axes[1]);
    return axes;
}

void move_between(const Tensor& target, const Tensor& source, PlaneKernel move_plane) {
    if (target.empty()) return;
    SharedAxes axes = shared_axes(target, source);
    const SharedAxis columns = axes[0];
    const SharedAxis rows = axes[1];
    // A plane is cut into blocks that stay in the first-level cache, whichever way they are read.
    constexpr std::int64_t block_size = 4096;
    if (target.numel() <= block_size && axes.size() == 2) {
        return move_plane(raw_mut<std::byte>(target), raw<std::byte>(source), rows, columns);
    }
    const bool crosses = rows.from != 0 && std::abs(rows.from) < std::abs(columns.from);
    const std::int64_t width =
        std::min(columns.size, crosses ? block_size / std::min<std::int64_t>(rows.size, 64) : block_size);
    const std::int64_t height = std::min(rows.size, block_size / width);
    axes[0] = {ceil_div(columns.size, width), width * columns.to, width * columns.from};
    axes[1] = {ceil_div(rows.size, height), height * rows.to, height * rows.from};

    const std::int64_t blocks = target.numel() / (columns.size * rows.size) * axes[0].size * axes[1].size;
    parallel_for(blocks, grain_for(target.numel() / blocks), [&](std::int64_t begin, std::int64_t end) {
        std::int64_t index[max_rank];
        std::int64_t to = 0;
        std::int64_t from = 0;
        for (std::int64_t a = 0, rest = begin; const SharedAxis& axis : axes) {
            index[a] = std::exchange(rest, rest / axis.size) % axis.size;
            to += index[a] * axis.to;
            from += index[a++] * axis.from;
        }
        for (std::int64_t block = begin; block < end; ++block) {
            move_plane(raw_mut<std::byte>(target) + to, raw<std::byte>(source) + from,
                       {std::min(height, rows.size - index[1] * height), rows.to, rows.from},
                       {std::min(width, columns.size - index[0] * width), columns.to, columns.from});
            for (std::int64_t a = 0; const SharedAxis& axis : axes) {
                to += axis.to;
                from += axis.from;
                if (++index[a] < axis.size) break;
                to -= axis.size * axis.to;
                from -= axis.size * axis.from;
                index[a++] = 0;
            }
        }
    });
}

}  // namespace

void copy_into(const Tensor& target, const Tensor& source) {
    if (!target.is_contiguous() || !source.is_contiguous()) {
        return move_between(target, source, copier_of(size_of(target.dtype())));
    }
    constexpr std::int64_t grain_bytes = 4 * parallel_grain;
    parallel_for(target.nbytes(), grain_bytes, [&](std::int64_t begin, std::int64_t end) {
        std::memcpy(raw_mut<std::byte>(target) + begin, raw<std::byte>(source) + begin,
                    static_cast<std::size_t>(end - begin));
    });
}

void add_into(const Tensor& target, const Tensor& source) {
    if (target.empty()) return;
    for (std::int64_t dim = 0; dim < target.dim(); ++dim) {
        if (target.strides()[dim] != 0 || target.shape()[dim] == 1) continue;
        Shape once = target.shape();
        once[dim] = 1;
        return add_into(view(target, once, target.strides()), sum_values(source, once));
    }
    move_between(target, source, target.dtype() == DType::f32 ? Mover<float>::move_plane : Mover<double>::move_plane);
}

void StridedRuns::gather(const void* data, std::size_t bytes, std::int64_t first, std::int64_t count, void* out) const {
    const PlaneKernel move_plane = copier_of(bytes);
    const auto copy_rows = engine_kernels().copy_rows;
    const auto unit = static_cast<std::int64_t>(bytes);
    const std::int64_t step = axes_[0].stride * unit, pitch = axes_[1].stride * unit;
    auto* to = static_cast<std::byte*>(out);
    for_each_block(first, count, [&](std::int64_t offset, std::int64_t length, std::int64_t runs) {
        const std::byte* const from = static_cast<const std::byte*>(data) + offset * unit;
        if (step == unit && length * unit >= 16) {
            copy_rows(to, length * unit, from, pitch, runs, length * unit);
        } else {
            move_plane(to, from, {runs, length * unit, pitch}, {length, unit, step});
        }
        to += runs * length * unit;
    });
}

}  // namespace spool::detail
