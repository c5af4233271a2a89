// The per-thread cache of memory blocks behind tensors, tape nodes and kernels' scratch space.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace spool::detail {

inline constexpr std::size_t block_alignment = 64;

/// Throws `MemoryError`. A block may be freed on any thread, with the size that was asked for.
void* pool_allocate(std::size_t bytes);
void pool_free(void* block, std::size_t bytes) noexcept;

/// Counts one copy that a write made because its storage was shared or strided.
void count_copy_on_write();

/// A base whose `new` and `delete` use the pool.
struct Pooled {
    // NOLINTNEXTLINE(misc-new-delete-overloads): the pool needs the sized delete, which an unsized one would hide.
    static void* operator new(std::size_t bytes) { return pool_allocate(bytes); }
    static void operator delete(void* block, std::size_t bytes) noexcept { pool_free(block, bytes); }
};

template <class T>
struct PoolAllocator {
    using value_type = T;

    PoolAllocator() = default;
    template <class Other>
    PoolAllocator(const PoolAllocator<Other>& /*other*/) noexcept {}

    // NOLINTNEXTLINE(bugprone-sizeof-expression): `T` may be a pointer.
    static std::size_t bytes_of(std::size_t count) { return count * sizeof(T); }

    T* allocate(std::size_t count) { return static_cast<T*>(pool_allocate(bytes_of(count))); }
    void deallocate(T* block, std::size_t count) noexcept { pool_free(static_cast<void*>(block), bytes_of(count)); }
    friend bool operator==(PoolAllocator, PoolAllocator) { return true; }
};

template <class T>
using PoolVector = std::vector<T, PoolAllocator<T>>;

/// Uninitialized, aligned working space for a kernel.
template <class T>
class Scratch {
public:
    explicit Scratch(std::int64_t count)
        : bytes_(static_cast<std::size_t>(count) * sizeof(T)), data_(static_cast<T*>(pool_allocate(bytes_))) {}
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
    ~Scratch() { pool_free(data_, bytes_); }

    [[nodiscard]] T* data() const { return data_; }
    T& operator[](std::int64_t i) const { return data_[i]; }

private:
    std::size_t bytes_;
    T* data_;
};

}  // namespace spool::detail
