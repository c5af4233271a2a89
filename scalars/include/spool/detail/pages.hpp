// Memory from the system that grows without a copy, and takes no more addresses than it was asked for.
#pragma once

#include <cstddef>

namespace spool::detail {

struct TapeMemory;

class Pages {
public:
    Pages() = default;
    Pages(const Pages&) = delete;
    Pages& operator=(const Pages&) = delete;
    ~Pages();

    /// Keeps what it holds, perhaps at another address, and adds zeros. Throws a `MemoryError` if there is no room for
    /// `bytes`.
    void reserve(std::size_t bytes) {
        if (bytes > size_) grow(bytes);
    }
    [[nodiscard]] std::size_t size() const { return size_; }
    template <class T>
    [[nodiscard]] T* as() const {
        return static_cast<T*>(start_);
    }

private:
    void grow(std::size_t bytes);

    void* start_ = nullptr;
    std::size_t size_ = 0;
};

/// Lends the room of one of the thread's ended tapes, which keeps its last contents, until the lease ends.
class SparePages {
public:
    SparePages();
    SparePages(const SparePages&) = delete;
    SparePages& operator=(const SparePages&) = delete;
    ~SparePages();

    Pages* operator->() const { return pages_; }

private:
    TapeMemory* memory_;
    Pages* pages_;
};

}  // namespace spool::detail
