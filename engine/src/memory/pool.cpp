#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <mutex>
#include <spool/detail/fail.hpp>
#include <spool/detail/pool.hpp>
#include <spool/memory.hpp>
#include <utility>

#include "memory/node_pool.hpp"

namespace spool {
namespace {

using namespace detail;

// A thread caches up to twice the most that it has had in use, within these bounds.
constexpr std::int64_t least_cache_limit = std::int64_t{16} << 20;
constexpr std::int64_t greatest_cache_limit = std::int64_t{2} << 30;

constexpr std::size_t class_count = 512;

struct SizeClass {
    std::size_t index;
    std::int64_t bytes;
};

/// Steps of 64 bytes up to 1 KiB, then eight steps for each doubling.
SizeClass size_class(std::size_t bytes) {
    const std::size_t units = bytes == 0 ? 0 : (bytes - 1) / block_alignment;
    if (units < 16) [[likely]] {
        return {units, static_cast<std::int64_t>((units + 1) * block_alignment)};
    }
    const auto shift = static_cast<std::size_t>(std::bit_width(units) - 4);
    const std::size_t step = units >> shift;
    return {8 * shift + step, static_cast<std::int64_t>(((step + 1) << shift) * block_alignment)};
}

/// Written by one thread and read by any, so it needs no locked instruction.
class Counter {
public:
    void add(std::int64_t amount) { value_.store(get() + amount, std::memory_order_relaxed); }
    [[nodiscard]] std::int64_t get() const { return value_.load(std::memory_order_relaxed); }

private:
    std::atomic<std::int64_t> value_{0};
};

enum Use : std::uint8_t { general, nodes, use_count };

struct FreeBlock {
    FreeBlock* next;
    std::int64_t bytes;
};

/// Small blocks are cut from slabs. They then lie side by side, so a long tape streams through the cache, where blocks
/// from the system heap would each be a miss. This is the head of one. Its blocks follow it, and may go on any thread.
struct alignas(block_alignment) Slab {
    static constexpr std::int64_t largest_block = 512, alignment = 16384;
    /// It leaves space for the heap's own header, so that the next slab can follow without a gap.
    static constexpr std::int64_t room = alignment - 2 * block_alignment;

    std::atomic<std::int64_t> blocks;
};

/// Gives up a block for good. The last one of a slab takes that with it.
void release(void* block, std::int64_t bytes) {
    if (bytes > Slab::largest_block) return std::free(block);
    const std::uintptr_t offset = reinterpret_cast<std::uintptr_t>(block) % Slab::alignment;
    auto* const slab = reinterpret_cast<Slab*>(static_cast<std::byte*>(block) - offset);
    if (slab->blocks.fetch_sub(1, std::memory_order_acq_rel) == 1) std::free(slab);
}

/// Trivially destructible, so that tensors which outlive their thread's clean-up can still be freed.
struct Cache {
    enum class Stage : std::uint8_t { fresh, listed, retired };

    Stage stage = Stage::fresh;
    std::int64_t limit = 0;  // Zero unless listed, which sends every call down the slow path.
    Counter live, cached, allocated, system_allocations, copies_on_write;
    Cache* next = nullptr;
    FreeBlock* free[use_count][class_count] = {};

    void add_to(MemoryStats& stats) const {
        stats.live_bytes += live.get();
        stats.cached_bytes += cached.get();
        stats.allocated_bytes += allocated.get();
        stats.system_allocations += system_allocations.get();
        stats.copies_on_write += copies_on_write.get();
    }

    void push(Use use, SizeClass size, void* block) {
        FreeBlock*& list = free[use][size.index];
        list = new (block) FreeBlock{list, size.bytes};
        cached.add(size.bytes);
        ASAN_POISON_MEMORY_REGION(list + 1, static_cast<std::size_t>(size.bytes) - sizeof(FreeBlock));
    }

    /// Releases the blocks of at least `least_bytes`.
    void flush(std::int64_t least_bytes = 0) {
        for (auto& lists : free) {
            for (FreeBlock*& list : lists) {
                while (list && list->bytes >= least_bytes) {
                    const FreeBlock block = *list;
                    cached.add(-block.bytes);
                    release(std::exchange(list, block.next), block.bytes);
                }
            }
        }
    }
};

constinit thread_local Cache cache;

constinit std::mutex caches_mutex;
constinit Cache* caches = nullptr;
constinit MemoryStats retired_stats;

/// Lists this thread's cache for `memory_stats`, and hands its counts on when the thread ends.
struct Listing {
    Listing() {
        const std::scoped_lock lock(caches_mutex);
        cache.next = std::exchange(caches, &cache);
        cache.stage = Cache::Stage::listed;
        cache.limit = least_cache_limit;
    }
    Listing(const Listing&) = delete;
    Listing& operator=(const Listing&) = delete;
    ~Listing() {
        cache.flush();
        cache.stage = Cache::Stage::retired;
        cache.limit = 0;
        const std::scoped_lock lock(caches_mutex);
        cache.add_to(retired_stats);
        Cache** link = &caches;
        while (*link != &cache) link = &(*link)->next;
        *link = cache.next;
    }
};

void list_cache() {
    if (cache.stage == Cache::Stage::fresh) {
        thread_local const Listing listing;
    }
}

void count_live(std::int64_t bytes) {
    if (cache.stage != Cache::Stage::retired) return cache.live.add(bytes);
    const std::scoped_lock lock(caches_mutex);
    retired_stats.live_bytes += bytes;
}

/// One new block, or null. The rest of its slab, if it has one, goes to the cache.
void* new_block(Use use, SizeClass size) {
    if (size.bytes > Slab::largest_block)
        return std::aligned_alloc(block_alignment, static_cast<std::size_t>(size.bytes));
    const std::int64_t count = cache.stage == Cache::Stage::listed ? Slab::room / size.bytes : 1;
    void* memory = nullptr;
    if (posix_memalign(&memory, Slab::alignment, sizeof(Slab) + Slab::room) != 0) return nullptr;
    auto* const first = reinterpret_cast<std::byte*>(new (memory) Slab{count} + 1);
    for (std::int64_t i = count - 1; i > 0; --i) cache.push(use, size, first + i * size.bytes);
    return first;
}

[[gnu::noinline]] void* allocate_from_system(Use use, SizeClass size) {
    list_cache();
    void* block = new_block(use, size);
    if (!block) {
        cache.flush();
        block = new_block(use, size);
    }
    const std::int64_t bytes = size.bytes;
    if (!block) fail<MemoryError>("out of memory: the system refused ", bytes, " bytes");
    count_live(bytes);
    cache.allocated.add(bytes);
    cache.system_allocations.add(1);
    if (cache.stage == Cache::Stage::listed) {
        cache.limit = std::clamp(2 * cache.live.get(), cache.limit, greatest_cache_limit);
    }
    return block;
}

/// A full cache holds sizes that are no longer asked for. Emptying it lets the current ones refill it.
[[gnu::noinline]] void free_to_system(void* block, std::int64_t bytes) {
    list_cache();
    release(block, bytes);
    count_live(-bytes);
    if (bytes > cache.limit) return;
    // Small blocks go last, since one that is still in use would keep its slab.
    cache.flush(Slab::largest_block + 1);
    if (2 * cache.cached.get() > cache.limit) cache.flush();
}

template <Use use>
void* take_block(std::size_t bytes) {
    const SizeClass size = size_class(bytes);
    FreeBlock*& list = cache.free[use][size.index];
    FreeBlock* const block = list;
    if (!block) return allocate_from_system(use, size);
    list = block->next;
    cache.cached.add(-size.bytes);
    cache.live.add(size.bytes);
    cache.allocated.add(size.bytes);
    ASAN_UNPOISON_MEMORY_REGION(block, bytes);
    return block;
}

template <Use use>
void return_block(void* block, std::size_t bytes) {
    const SizeClass size = size_class(bytes);
    if (cache.cached.get() + size.bytes > cache.limit) return free_to_system(block, size.bytes);
    cache.push(use, size, block);
    cache.live.add(-size.bytes);
}

}  // namespace

void* detail::pool_allocate(std::size_t bytes) { return take_block<general>(bytes); }
void detail::pool_free(void* block, std::size_t bytes) noexcept { return_block<general>(block, bytes); }
void* detail::allocate_node(std::size_t bytes) { return take_block<nodes>(bytes); }
void detail::free_node(void* block, std::size_t bytes) noexcept { return_block<nodes>(block, bytes); }

void detail::count_copy_on_write() { cache.copies_on_write.add(1); }

void detail::hold_pools() { caches_mutex.lock(); }

void detail::release_pools(bool is_child) {
    if (is_child) {
        for (const Cache* each = caches; each; each = each->next) {
            if (each != &cache) each->add_to(retired_stats);
        }
        cache.next = nullptr;
        caches = cache.stage == Cache::Stage::listed ? &cache : nullptr;
    }
    caches_mutex.unlock();
}

MemoryStats memory_stats() {
    const std::scoped_lock lock(caches_mutex);
    MemoryStats stats = retired_stats;
    for (const Cache* each = caches; each; each = each->next) each->add_to(stats);
    return stats;
}

void release_cached_memory() { cache.flush(); }

}  // namespace spool
