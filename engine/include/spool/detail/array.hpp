// A tensor's value: a strided layout over storage.
#pragma once

#include <cstddef>
#include <memory>
#include <spool/detail/marks.hpp>
#include <spool/detail/ref.hpp>
#include <spool/dtype.hpp>
#include <spool/shape.hpp>

namespace spool::detail {

/// The layout never changes, and the elements only while there is one owner. An array with storage of its own has
/// the elements right after it, in the same block.
struct Array : Counted {
    Array(const Shape& sizes, DType type) : dtype(type), shape(sizes) {}

    DType dtype;
    bool contiguous : 1 = true;
    bool holds_elements : 1 = false;  ///< Whether they lie in its own block.
    /// Counts, while it is watched, the tensors that have left it for another array.
    std::atomic<std::uint8_t> departures = 0;
    /// How many of the references are held by compiled functions, which watch the number of the others.
    std::atomic<std::uint8_t> watching = 0;
    std::int64_t numel = 0;
    void* data = nullptr;
    Shape shape;
    Strides strides;
    Ref<Array> base;                 ///< For a view, the array that owns the storage.
    std::shared_ptr<void> external;  ///< Storage taken over from a user.
    Mark mark;

    [[nodiscard]] const Array& owner() const { return base ? *base : *this; }
    /// Whether a write can happen in place.
    [[nodiscard]] bool exclusive() const { return contiguous && refs.is_one() && owner().refs.is_one(); }
};

/// A tensor that holds `from` is about to be assigned or written to.
inline void note_departure(const Ref<Array>& from) {
    if (from && from->watching.load(std::memory_order_relaxed) != 0 && !is_any_thread_tracing()) [[unlikely]] {
        ++from->departures;
    }
}

/// Who takes elements out of an array: one of Spool's kernels, or the program, which may then branch on them.
enum class Access : std::uint8_t { kernel, all_elements, one_element };

[[gnu::cold]] void note_access(const Array& array, Access access);

/// The one way to the elements, so that no use of a traced value goes unnoticed.
inline void* elements_of(const Array& array, Access access = Access::kernel) {
    if (array.mark) [[unlikely]] {
        note_access(array, access);
    }
    return array.data;
}

}  // namespace spool::detail
