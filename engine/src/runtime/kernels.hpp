// The engine's own SIMD kernels, for the best instruction set that the processor has.
#pragma once

#include <spool/detail/map.hpp>

namespace spool::detail {

struct EngineKernels {
    MapKernel add;
    MapKernel mul;
    /// The first input times the second, and times the third.
    MapKernel mul_twice;
    /// Multiplies by the `double` that the context points to.
    MapKernel scale;
    /// Writes `count` copies of an element of `bytes`, and goes on to the end of the aligned block of 64 bytes.
    void (*repeat)(const void* element, std::size_t bytes, std::int64_t count, void* to);
    /// Copies `rows` runs of `bytes` each, at least 16, which start `to_step` and `from_step` bytes apart.
    void (*copy_rows)(std::byte* to, std::int64_t to_step, const std::byte* from, std::int64_t from_step,
                      std::int64_t rows, std::int64_t bytes);
};

const EngineKernels& engine_kernels();

}  // namespace spool::detail
