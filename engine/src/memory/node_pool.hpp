// Blocks for the tape's nodes. Nodes die in the reverse order of their making, and later than what they saved. Kept
// apart from other blocks, they therefore stay in address order from step to step, and a long tape streams.
#pragma once

#include <cstddef>

namespace spool::detail {

void* allocate_node(std::size_t bytes);
void free_node(void* block, std::size_t bytes) noexcept;

// Around a fork. A child forgets the caches of the other threads, whose storage its own threads will reuse.
void hold_pools();
void release_pools(bool is_child);

}  // namespace spool::detail
