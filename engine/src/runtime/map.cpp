#include <cstring>
#include <spool/detail/dims.hpp>
#include <spool/detail/map.hpp>

#include "common.hpp"
#include "runtime/kernels.hpp"

namespace spool::detail {
namespace {

using MapInputs = std::span<const MapInput>;
using MapOutputs = std::span<MapOutput>;

/// Elements that are unpacked at a time: few enough to stay in the first-level cache.
constexpr std::int64_t piece_size = 1024;
/// Elements that are summed at a time, from the second-level cache.
constexpr std::int64_t tile_size = 16384;
/// A row this long pays for a call of the kernel.
constexpr std::int64_t long_row = 128;

std::byte* element_at(const Array& array, std::int64_t index) {
    return static_cast<std::byte*>(array.data) + index * static_cast<std::int64_t>(size_of(array.dtype));
}

/// A donor's buffer if one fits, and otherwise a new one.
[[gnu::always_inline]] inline Tensor buffer_for(const Shape& shape, DType result, MapInputs inputs) {
    for (const MapInput& input : inputs) {
        if (!input.donor || !input.donor->defined()) continue;
        const Array& array = TensorAccess::array(*input.donor);
        if (array.dtype == result && array.exclusive() && array.shape == shape) return take_value(*input.donor);
    }
    return allocate(shape, result);
}

/// Sees a shape as [slabs..., rows, row...]. A tile is a run of rows in one slab, and a piece a run in one tile. Both
/// lie side by side in the result, and have the same layout in an input wherever they start.
struct Tiling {
    Tiling(const Shape& sizes, std::int64_t longest_row) : shape(sizes), axis(sizes.rank() - 1) {
        while (axis > 0 && row * shape[axis] <= longest_row) row *= shape[axis--];
        rows = shape[axis];
        tile_rows = std::min(rows, tile_size / row);
        piece_rows = row >= long_row ? 1 : std::min(rows, piece_size / row);
        tiles_per_slab = ceil_div(rows, tile_rows);
    }

    /// The part of a shape or of strides that spans the rows, with another first entry.
    [[nodiscard]] Shape from_axis(const Shape& all, std::int64_t first) const {
        return followed_by({first}, Shape(all.begin() + axis + 1, all.end()));
    }

    /// Whether a row of an input is neither an array nor one number, and also differs from the next.
    [[nodiscard]] bool gathers_each_row(const Strides& strides) const {
        bool plain = true;
        bool constant = true;
        for (std::int64_t dim = shape.rank() - 1, count = 1; dim > axis; count *= shape[dim--]) {
            plain &= shape[dim] == 1 || strides[dim] == count;
            constant &= shape[dim] == 1 || strides[dim] == 0;
        }
        return !plain && !constant && strides[axis] != 0;
    }

    Shape shape;
    std::int64_t axis, row = 1, rows, tile_rows, piece_rows, tiles_per_slab;
};

/// Gives one input's pieces as plain arrays: in place if they are, and otherwise unpacked, unless the last was the
/// same.
class PieceReader {
public:
    PieceReader(const Array& input, const Strides& strides, const Tiling& tiling)
        : input_(input),
          strides_(strides),
          bytes_(size_of(input.dtype)),
          row_step_(strides[tiling.axis] * static_cast<std::int64_t>(bytes_)) {
        const Shape piece = tiling.from_axis(tiling.shape, tiling.piece_rows);
        std::int64_t count = 1;
        bool plain = true;
        for (std::int64_t dim = piece.rank() - 1; dim >= 0; count *= piece[dim--]) {
            plain &= piece[dim] == 1 || strides[tiling.axis + dim] == count;
            constant_ &= piece[dim] == 1 || strides[tiling.axis + dim] == 0;
        }
        if (plain) return;
        if (!constant_) runs_ = {piece, tiling.from_axis(strides, strides[tiling.axis])};
        buffer_.emplace(count * static_cast<std::int64_t>(bytes_) + std::int64_t{block_alignment});
    }

    void enter(const Tiling& tiling, std::int64_t slab) {
        std::int64_t offset = 0;
        for (std::int64_t dim = tiling.axis - 1; dim >= 0; slab /= tiling.shape[dim--]) {
            offset += slab % tiling.shape[dim] * strides_[dim];
        }
        slab_ = element_at(input_, offset);
    }

    const void* read(std::int64_t first_row, std::int64_t count) {
        const std::byte* const first = slab_ + first_row * row_step_;
        if (!buffer_) return first;
        if (first != held_ || count > held_count_) {
            constant_ ? repeat_(first, bytes_, count, buffer_->data())
                      : runs_.gather(first, bytes_, 0, count, buffer_->data());
            held_ = first;
            held_count_ = count;
        }
        return buffer_->data();
    }

private:
    const Array& input_;
    const Strides& strides_;
    std::size_t bytes_;
    std::int64_t row_step_;
    bool constant_ = true;  ///< Within a piece.
    decltype(EngineKernels::repeat) repeat_ = engine_kernels().repeat;
    StridedRuns runs_;
    std::optional<Scratch<std::byte>> buffer_;
    const std::byte* slab_ = nullptr;
    const std::byte* held_ = nullptr;
    std::int64_t held_count_ = 0;
};

/// A `map` of any shapes, strides and size. An output that is summed first gets each tile's sums, whose places and
/// order do not depend on the threads.
class TiledMap {
public:
    TiledMap(MapKernel kernel, DType result, MapInputs inputs, MapOutputs outputs, const void* context)
        : kernel_(kernel), result_(result), outputs_(outputs), context_(context) {
        Shape shape;
        for (std::size_t k = 0; k < inputs.size(); ++k) {
            if (!inputs[k].tensor) continue;
            inputs_[k] = &TensorAccess::array(*inputs[k].tensor);
            if (inputs_[k]->shape != shape) shape = broadcast_shapes("elementwise op", shape, inputs_[k]->shape);
        }
        const std::int64_t count = shape.numel();
        const auto is_summed = [&](const MapOutput& output) {
            return output.wanted && output.summed_to && count > 2 * tile_size && output.summed_to->numel() < count;
        };
        const auto is_flat = [&](const Array* input) {
            return !input || input->numel == 1 || (input->contiguous && input->numel == count);
        };
        const bool sums = std::ranges::any_of(outputs, is_summed);
        const bool flat = !sums && std::ranges::all_of(inputs_, is_flat);
        Tiling tiling(flat || count == 0 ? Shape{std::max<std::int64_t>(count, 1)} : shape,
                      sums ? tile_size : 4 * piece_size);

        for (std::size_t k = 0; k < inputs.size(); ++k) {
            if (!inputs_[k]) continue;
            const Array& input = *inputs_[k];
            strides_[k] =
                flat ? Strides{input.numel == 1 ? 0 : 1} : broadcast_strides(input.shape, input.strides, shape);
            // If rows are copied anyway, several of them share a call.
            if (tiling.gathers_each_row(strides_[k]))
                tiling.piece_rows = std::clamp<std::int64_t>(2 * piece_size / tiling.row, 1, tiling.rows);
        }
        for (std::size_t k = 0; k < outputs.size(); ++k) {
            if (is_summed(outputs[k])) {
                outputs[k].value = allocate(plan_sums(k, tiling), result);
            } else if (outputs[k].wanted) {
                outputs[k].value = buffer_for(shape, result, inputs);
            }
        }
        const std::int64_t tiles = count / (tiling.rows * tiling.row) * tiling.tiles_per_slab;
        parallel_for(tiles, grain_for(tiling.tile_rows * tiling.row),
                     [&](std::int64_t begin, std::int64_t end) { run(tiling, begin, end); });
    }

private:
    /// The shape of all tiles' sums.
    Shape plan_sums(std::size_t output, const Tiling& tiling) {
        const Shape& target = *outputs_[output].summed_to;
        const Shape& kept = kept_[output] = followed_by(Shape::filled(tiling.shape.rank() - target.rank(), 1), target);
        Shape sums = kept;
        std::copy_n(tiling.shape.begin(), tiling.axis, sums.begin());
        if (kept[tiling.axis] == 1) sums[tiling.axis] = tiling.tiles_per_slab;
        return sums;
    }

    void run(const Tiling& tiling, std::int64_t begin, std::int64_t end) const {
        std::optional<PieceReader> readers[max_map_inputs];
        for (std::size_t k = 0; k < max_map_inputs; ++k) {
            if (inputs_[k]) readers[k].emplace(*inputs_[k], strides_[k], tiling);
        }
        const std::size_t result_bytes = size_of(result_);
        MapChunk chunk{inputs_[0]->dtype, 0, {}, {}, context_};
        for (std::int64_t tile = begin; tile < end; ++tile) {
            const std::int64_t slab = tile / tiling.tiles_per_slab;
            const std::int64_t first = tile % tiling.tiles_per_slab * tiling.tile_rows;
            const std::int64_t rows = std::min(tiling.tile_rows, tiling.rows - first);
            const std::int64_t position = slab * tiling.rows + first;
            Tensor terms[max_map_outputs];
            for (std::size_t k = 0; k < outputs_.size(); ++k) {
                if (!kept_[k].empty()) {
                    terms[k] = allocate(tiling.from_axis(tiling.shape, rows), result_);
                    chunk.out[k] = raw_mut<void>(terms[k]);
                } else if (outputs_[k].wanted) {
                    chunk.out[k] = element_at(TensorAccess::array(outputs_[k].value), position * tiling.row);
                }
            }
            for (auto& reader : readers) reader ? reader->enter(tiling, slab) : void();

            for (std::int64_t done = 0; done < rows; done += tiling.piece_rows) {
                chunk.count = std::min(tiling.piece_rows, rows - done) * tiling.row;
                for (std::size_t k = 0; k < max_map_inputs; ++k) {
                    chunk.in[k] = readers[k] ? readers[k]->read(first + done, chunk.count) : chunk.in[0];
                }
                kernel_(chunk);
                const std::size_t bytes = static_cast<std::size_t>(chunk.count) * result_bytes;
                for (void*& out : chunk.out) out = out ? static_cast<std::byte*>(out) + bytes : nullptr;
            }

            for (std::size_t k = 0; k < outputs_.size(); ++k) {
                if (kept_[k].empty()) continue;
                const bool keeps_rows = kept_[k][tiling.axis] > 1;
                const Tensor sums = sum_values(terms[k], tiling.from_axis(kept_[k], keeps_rows ? rows : 1));
                const std::int64_t at = keeps_rows ? position * (sums.numel() / rows) : tile * sums.numel();
                std::memcpy(element_at(TensorAccess::array(outputs_[k].value), at), raw<void>(sums),
                            static_cast<std::size_t>(sums.nbytes()));
            }
        }
    }

    MapKernel kernel_;
    DType result_;
    MapOutputs outputs_;
    const void* context_;
    const Array* inputs_[max_map_inputs] = {};
    Strides strides_[max_map_inputs];
    Shape kept_[max_map_outputs];  ///< For an output that is summed, its shape at the full rank.
};

/// Whether elements that are neighbours in memory lie in different rows, so that a row would touch a cache line for
/// each.
bool is_transposed(const Tensor& x) {
    if (x.is_contiguous() || x.numel() < 4 * piece_size || std::abs(x.strides().back()) < 8 || x.shape().back() < 8)
        return false;
    return std::ranges::count(x.strides(), 1) > 0 && std::ranges::count(x.strides(), 0) == 0;
}

/// A transposed input is first copied block by block, and the copy then takes the result.
[[gnu::noinline]] void map_in_tiles(MapKernel kernel, DType result, MapInputs given, MapOutputs outputs,
                                    const void* context) {
    Tensor copies[max_map_inputs];
    MapInput inputs[max_map_inputs];
    for (std::size_t k = 0; k < given.size(); ++k) {
        if (given[k].tensor) elements_of(TensorAccess::array(*given[k].tensor));  // Once, on the caller's thread.
        inputs[k] = given[k].tensor && is_transposed(*given[k].tensor) ? reuse(copies[k] = copy_of(*given[k].tensor))
                                                                       : given[k];
    }
    TiledMap(kernel, result, {inputs, given.size()}, outputs, context);
}

/// Small contiguous inputs of one shape, and a few copies of a scalar, take one call of the kernel.
[[gnu::always_inline]] inline bool map_at_once(MapKernel kernel, DType result, MapInputs inputs, MapOutputs outputs,
                                               const void* context) {
    const Array* shaped = &TensorAccess::array(*inputs[0].tensor);
    MapChunk chunk;  // Clearing all of it would take longer than a small kernel does.
    chunk.dtype = shaped->dtype;
    chunk.context = context;
    std::ranges::fill(chunk.out, nullptr);
    for (const MapInput& input : inputs.subspan(1)) {
        if (input.tensor && shaped->shape.empty()) shaped = &TensorAccess::array(*input.tensor);
    }
    chunk.count = shaped->numel;
    if (chunk.count >= 2 * parallel_grain) return false;
    alignas(block_alignment) std::byte repeated[piece_size * sizeof(double)];
    bool repeats = false;
#pragma GCC unroll 3
    for (std::size_t k = 0; k < inputs.size(); ++k) {
        const Array* const input = inputs[k].tensor ? &TensorAccess::array(*inputs[k].tensor) : nullptr;
        if (!input) {
            chunk.in[k] = chunk.in[0];
        } else if (input->contiguous && (input == shaped || input->shape == shaped->shape)) {
            chunk.in[k] = elements_of(*input);
        } else if (input->shape.empty() && chunk.count <= piece_size && !std::exchange(repeats, true)) {
            engine_kernels().repeat(elements_of(*input), size_of(input->dtype), chunk.count, repeated);
            chunk.in[k] = repeated;
        } else {
            return false;
        }
    }
    for (std::size_t k = 0; k < outputs.size(); ++k) {
        if (!outputs[k].wanted) continue;
        outputs[k].value = buffer_for(shaped->shape, result, inputs);
        chunk.out[k] = raw_mut<void>(outputs[k].value);
    }
    kernel(chunk);
    return true;
}

}  // namespace

[[gnu::flatten, gnu::noinline]] Tensor map(MapKernel kernel, DType result, std::initializer_list<MapInput> inputs,
                                           const void* context) {
    MapOutput output;
    if (!map_at_once(kernel, result, inputs, {&output, 1}, context)) {
        map_in_tiles(kernel, result, inputs, {&output, 1}, context);
    }
    return std::move(output.value);
}

[[gnu::noinline]] void map(MapKernel kernel, DType result, MapInputs inputs, MapOutputs outputs, const void* context) {
    // The value and the gradient of an op of one input get loops of a known length.
    const bool is_unary = outputs.size() == 1 && !outputs[0].summed_to;
    if (is_unary && inputs.size() == 1 && map_at_once(kernel, result, inputs.first(1), outputs.first(1), context))
        return;
    if (is_unary && inputs.size() == 3 && map_at_once(kernel, result, inputs.first(3), outputs.first(1), context))
        return;
    if (!map_at_once(kernel, result, inputs, outputs, context)) map_in_tiles(kernel, result, inputs, outputs, context);
    for (auto& [wanted, summed_to, value] : outputs) {
        if (wanted && summed_to && value.shape() != *summed_to) value = sum_values(value, *summed_to);
    }
}

}  // namespace spool::detail
