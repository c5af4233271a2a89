// What Spool has allocated, for finding leaks and needless copies.
#pragma once

#include <cstdint>

namespace spool {

/// Totals over all threads. Bytes count whole blocks: tensors, tape nodes and scratch space.
struct MemoryStats {
    std::int64_t live_bytes = 0;          ///< In use now.
    std::int64_t cached_bytes = 0;        ///< Freed, and kept for reuse.
    std::int64_t allocated_bytes = 0;     ///< Handed out so far, from the cache or the system.
    std::int64_t system_allocations = 0;  ///< Blocks that the cache could not supply.
    std::int64_t copies_on_write = 0;     ///< Writes that first had to copy their tensor.
};

/// The totals at this moment.
MemoryStats memory_stats();

/// Returns the calling thread's cached blocks to the system.
void release_cached_memory();

}  // namespace spool
