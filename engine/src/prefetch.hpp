// A long tape outgrows the cache, and its blocks lie in no order that the processor could guess.
#pragma once

#include <cstdint>
#include <spool/detail/pool.hpp>

namespace spool::detail {

/// Starts to load the head of a block, which is all of a node or of a small tensor.
inline void prefetch_block(const void* block) {
    const auto address = reinterpret_cast<std::uintptr_t>(block);
    for (std::size_t line = 0; line < 4; ++line) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the address may lie outside any object.
        __builtin_prefetch(reinterpret_cast<const void*>(address + line * block_alignment));
    }
}

}  // namespace spool::detail
