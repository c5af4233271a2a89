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

[[gnu::always_inline]] inline bool can_donate(const MapInput& input, const Array& array, DType result) {
    return input.donor && array.dtype == result && array.exclusive();
}

Shape common_shape(Arrays inputs) {
    Shape shape;
    for (const Array* input : inputs) shape = broadcast_shapes("elementwise op", shape, input->shape);
    return shape;
}

/// Any shapes, strides and size.
[[gnu::noinline]] Tensor map_in_chunks(MapKernel kernel, DType result, std::initializer_list<MapInput> inputs,
                                       const void* context) {
    const Array* arrays[max_map_inputs] = {};
    std::size_t count = 0;
    for (const MapInput& input : inputs) arrays[count++] = &TensorAccess::array(*input.tensor);
    const Arrays used(arrays, count);
    const Shape shape = common_shape(used);
    const auto* const donor = std::ranges::find_if(inputs, [&](const MapInput& input) {
        const Array& array = TensorAccess::array(*input.tensor);
        return can_donate(input, array, result) && array.shape == shape;
    });
    Tensor output = donor != inputs.end() ? take_value(*donor->donor) : allocate(shape, result);
    const Array& out = TensorAccess::array(output);
    const MapChunk chunk{arrays[0]->dtype, 0, nullptr, {}, context};
    parallel_for(out.numel, parallel_grain,
                 [&](std::int64_t begin, std::int64_t end) { run_range(kernel, chunk, used, out, begin, end); });
    return output;
}

/// Small contiguous inputs of one shape take one call of the kernel. The loops over the inputs unroll.
template <std::size_t count>
Tensor map_inputs(MapKernel kernel, DType result, std::initializer_list<MapInput> list, const void* context) {
    const std::span<const MapInput, count> inputs(list.begin(), list.size());
    const Array& first = TensorAccess::array(*inputs[0].tensor);
    if (first.numel >= 2 * parallel_grain || !first.contiguous) return map_in_chunks(kernel, result, list, context);
    MapChunk chunk{first.dtype, first.numel, nullptr, {first.data}, context};
    Tensor* donor = can_donate(inputs[0], first, result) ? inputs[0].donor : nullptr;
    for (std::size_t k = 1; k < inputs.size(); ++k) {
        const Array& input = TensorAccess::array(*inputs[k].tensor);
        if (!input.contiguous || input.shape != first.shape) return map_in_chunks(kernel, result, list, context);
        chunk.in[k] = input.data;
        if (!donor && can_donate(inputs[k], input, result)) donor = inputs[k].donor;
    }
    Tensor output = donor ? take_value(*donor) : allocate(first.shape, result);
    chunk.out = raw_mut<void>(output);
    kernel(chunk);
    return output;
}

}  // namespace

[[gnu::flatten, gnu::noinline]] Tensor map(MapKernel kernel, DType result, std::initializer_list<MapInput> inputs,
                                           const void* context) {
    if (inputs.size() == 1) return map_inputs<1>(kernel, result, inputs, context);
    if (inputs.size() == 2) return map_inputs<2>(kernel, result, inputs, context);
    return map_inputs<std::dynamic_extent>(kernel, result, inputs, context);
}

}  // namespace spool::detail
