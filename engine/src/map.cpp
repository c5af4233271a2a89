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

bool can_donate(const MapInput& input, DType result) {
    return input.donor && is_exclusive(*input.donor) && input.donor->dtype() == result;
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
    const auto* const donor = std::ranges::find_if(
        inputs, [&](const MapInput& input) { return can_donate(input, result) && input.tensor->shape() == shape; });
    Tensor output = donor != inputs.end() ? take_value(*donor->donor) : allocate(shape, result);
    const Array& out = TensorAccess::array(output);
    const MapChunk chunk{arrays[0]->dtype, 0, nullptr, {}, context};
    parallel_for(out.numel, parallel_grain,
                 [&](std::int64_t begin, std::int64_t end) { run_range(kernel, chunk, used, out, begin, end); });
    return output;
}

/// Small contiguous inputs of one shape, which take one call of the kernel.
Tensor map_at_once(MapKernel kernel, DType result, std::initializer_list<MapInput> inputs, const void* context) {
    const Array& first = TensorAccess::array(*inputs.begin()->tensor);
    MapChunk chunk{first.dtype, first.numel, nullptr, {}, context};
    const void** in = chunk.in;
    Tensor* donor = nullptr;
    for (const MapInput& input : inputs) {
        *in++ = raw<void>(*input.tensor);
        if (!donor && can_donate(input, result)) donor = input.donor;
    }
    Tensor output = donor ? take_value(*donor) : allocate(first.shape, result);
    chunk.out = raw_mut<void>(output);
    kernel(chunk);
    return output;
}

}  // namespace

Tensor map(MapKernel kernel, DType result, std::initializer_list<MapInput> inputs, const void* context) {
    const Tensor& first = *inputs.begin()->tensor;
    bool at_once = first.numel() < 2 * parallel_grain && first.is_contiguous();
    for (const MapInput* input = inputs.begin() + 1; at_once && input != inputs.end(); ++input) {
        at_once = input->tensor->is_contiguous() && input->tensor->shape() == first.shape();
    }
    return at_once ? map_at_once(kernel, result, inputs, context) : map_in_chunks(kernel, result, inputs, context);
}

}  // namespace spool::detail
