#include <spool/detail/layout.hpp>
#include <spool/detail/map.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/detail/pool.hpp>
#include <spool/detail/storage.hpp>

namespace spool::detail {
namespace {

/// Elements that are unpacked at a time: few enough to stay in the first-level cache.
constexpr std::int64_t chunk_size = 512;

using Arrays = std::span<const Array* const>;

bool is_plain(const Array& input, const Array& out) { return input.contiguous && input.numel == out.numel; }

void* element_at(const Array& array, std::int64_t index) {
    return static_cast<std::byte*>(array.data) + static_cast<std::size_t>(index) * size_of(array.dtype);
}

void run_range(MapKernel kernel, MapChunk chunk, Arrays inputs, const Array& out, std::int64_t begin,
               std::int64_t end) {
    alignas(block_alignment) std::byte buffers[max_map_inputs][chunk_size * sizeof(double)];
    StridedRuns runs[max_map_inputs];
    for (std::size_t k = 0; k < inputs.size(); ++k) {
        const Array& input = *inputs[k];
        if (!is_plain(input, out)) runs[k] = {out.shape, broadcast_strides(input.shape, input.strides, out.shape)};
    }
    for (std::int64_t at = begin; at < end; at += chunk_size) {
        chunk.count = std::min(chunk_size, end - at);
        chunk.out = element_at(out, at);
        for (std::size_t k = 0; k < inputs.size(); ++k) {
            const Array& input = *inputs[k];
            if (is_plain(input, out)) {
                chunk.in[k] = element_at(input, at);
            } else if (at == begin || input.numel > 1) {
                runs[k].gather(input.data, size_of(input.dtype), at, chunk.count, buffers[k]);
                chunk.in[k] = buffers[k];
            }
        }
        kernel(chunk);
    }
}

Tensor result_for(const Shape& shape, DType dtype, std::initializer_list<MapInput> inputs) {
    for (const MapInput& input : inputs) {
        if (input.donor && is_exclusive(*input.donor) && input.donor->dtype() == dtype &&
            input.donor->shape() == shape) {
            return take_value(*input.donor);
        }
    }
    return allocate(shape, dtype);
}

Shape common_shape(Arrays inputs) {
    Shape shape;
    for (const Array* input : inputs) shape = broadcast_shapes("elementwise op", shape, input->shape);
    return shape;
}

}  // namespace

Tensor map(MapKernel kernel, DType result, std::initializer_list<MapInput> inputs, const void* context) {
    const Array* arrays[max_map_inputs] = {};
    MapChunk chunk{};
    std::size_t count = 0;
    bool same_shapes = true;
    bool contiguous = true;
    for (const MapInput& input : inputs) {
        const Array& array = TensorAccess::array(*input.tensor);
        same_shapes = same_shapes && (count == 0 || array.shape == arrays[0]->shape);
        contiguous = contiguous && array.contiguous;
        chunk.in[count] = array.data;
        arrays[count++] = &array;
    }
    const Arrays used(arrays, count);
    Tensor output =
        same_shapes ? result_for(arrays[0]->shape, result, inputs) : result_for(common_shape(used), result, inputs);
    const Array& out = TensorAccess::array(output);
    chunk.dtype = arrays[0]->dtype;
    chunk.context = context;
    if (same_shapes && contiguous && out.numel < 2 * parallel_grain) {
        chunk.count = out.numel;
        chunk.out = out.data;
        kernel(chunk);
    } else {
        parallel_for(out.numel, parallel_grain,
                     [&](std::int64_t begin, std::int64_t end) { run_range(kernel, chunk, used, out, begin, end); });
    }
    return output;
}

}  // namespace spool::detail
