// Small blocks are cut from slabs. They then lie side by side, so a long tape streams through the cache, where blocks
// from the system heap would each be a miss.
#pragma once

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <new>
#include <spool/detail/pool.hpp>

namespace spool::detail {

/// The head of a slab. Its blocks follow it, and may be released on any thread.
class alignas(block_alignment) Slab {
public:
    static constexpr std::int64_t largest_block = 512;

    static constexpr std::int64_t capacity(std::int64_t block_bytes) { return room / block_bytes; }

    /// The first of `count` blocks, or null if the system has no memory.
    static std::byte* allocate(std::int64_t count) {
        void* memory = nullptr;
        if (posix_memalign(&memory, alignment, sizeof(Slab) + room) != 0) return nullptr;
        return reinterpret_cast<std::byte*>(new (memory) Slab(count) + 1);
    }

    /// Gives up a block for good. The last one takes the slab with it.
    static void release(void* block) {
        const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(block) % alignment;
        auto* const slab = reinterpret_cast<Slab*>(static_cast<std::byte*>(block) - offset);
        if (slab->blocks_.fetch_sub(1, std::memory_order_acq_rel) == 1) std::free(slab);
    }

private:
    static constexpr std::size_t alignment = 16384;
    /// It leaves space for the heap's own header, so that the next slab can follow without a gap.
    static constexpr std::int64_t room = alignment - 2 * block_alignment;

    explicit Slab(std::int64_t blocks) : blocks_(blocks) {}

    std::atomic<std::int64_t> blocks_;
};

}  // namespace spool::detail
