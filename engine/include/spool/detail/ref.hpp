// An intrusive, atomically counted pointer.
#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

#if __has_include(<sys/single_threaded.h>)
#include <sys/single_threaded.h>
#endif

namespace spool::detail {

/// Whether the process has never started a second thread. `std::shared_ptr` asks the same, to skip locked steps.
inline bool is_only_thread() noexcept {
#if __has_include(<sys/single_threaded.h>)
    return __libc_single_threaded != 0;
#else
    return false;
#endif
}

class RefCount {
public:
    void add() noexcept {
        if (is_only_thread())
            return count_.store(count_.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
        count_.fetch_add(1, std::memory_order_relaxed);
    }
    /// Whether this was the last reference. A sole owner has nobody to race with, so it skips the locked step.
    bool drop() noexcept {
        const std::uint32_t count = count_.load(std::memory_order_acquire);
        if (count == 1) return true;
        if (!is_only_thread()) return count_.fetch_sub(1, std::memory_order_acq_rel) == 1;
        count_.store(count - 1, std::memory_order_relaxed);
        return false;
    }
    [[nodiscard]] std::uint32_t count() const noexcept { return count_.load(std::memory_order_acquire); }
    [[nodiscard]] bool is_one() const noexcept { return count() == 1; }

private:
    std::atomic<std::uint32_t> count_{1};
};

/// The base of whatever a `Ref` points to. It lets `Ref<T>` count while `T` is incomplete.
struct Counted {
    RefCount refs;
};

struct Array;
struct Node;

/// Drops a reference, and destroys the object with the last. Inline, it would be most of every op's code.
template <class T>
void release(Counted* object) noexcept;
template <>
void release<Array>(Counted* object) noexcept;
template <>
void release<Node>(Counted* object) noexcept;

template <class T>
class Ref {
public:
    Ref() = default;
    /// Takes over the count of one that a new object starts with.
    explicit Ref(T* fresh) noexcept : object_(fresh) {}
    Ref(const Ref& other) noexcept : object_(other.object_) {
        if (object_) object_->refs.add();
    }
    Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
    Ref& operator=(Ref other) noexcept {
        std::swap(object_, other.object_);
        return *this;
    }
    ~Ref() {
        if (object_) release<T>(object_);
    }

    static Ref share(T* object) noexcept {
        object->refs.add();
        return Ref(object);
    }

    [[nodiscard]] T* get() const noexcept { return static_cast<T*>(object_); }
    T* operator->() const noexcept { return get(); }
    T& operator*() const noexcept { return *get(); }
    explicit operator bool() const noexcept { return object_ != nullptr; }
    friend bool operator==(const Ref&, const Ref&) = default;

private:
    Counted* object_ = nullptr;
};

}  // namespace spool::detail
