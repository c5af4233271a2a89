// A tensor's value: a strided layout over storage.
#pragma once

#include <cstddef>
#include <memory>
#include <spool/detail/ref.hpp>
#include <spool/dtype.hpp>
#include <spool/shape.hpp>

namespace spool::detail {

/// The layout never changes, and the elements only while there is one owner. An array with storage of its own has
/// the elements right after it, in the same block.
struct Array : Counted {
    Array(const Shape& sizes, DType type) : dtype(type), shape(sizes) {}

    DType dtype;
    bool contiguous = true;
    std::int64_t numel = 0;
    void* data = nullptr;
    Shape shape;
    Strides strides;
    Ref<Array> base;                 ///< For a view, the array that owns the storage.
    std::shared_ptr<void> external;  ///< Storage taken over from a user.
    std::size_t block_bytes = 0;

    [[nodiscard]] const Array& owner() const { return base ? *base : *this; }
    /// Whether a write can happen in place.
    [[nodiscard]] bool exclusive() const { return contiguous && refs.is_one() && owner().refs.is_one(); }
};

}  // namespace spool::detail
