// Raw access to tensors' storage, for kernels. Nothing here records.
#pragma once

#include <memory>
#include <spool/tensor.hpp>

namespace spool::detail {

/// A contiguous tensor whose elements are not set yet.
Tensor allocate(const Shape& shape, DType dtype);

/// A contiguous tensor over `data`, which `owner` keeps alive.
Tensor adopt(void* data, const Shape& shape, DType dtype, std::shared_ptr<void> owner);

/// Another layout over the storage of `x`, `offset` elements after its first. The caller keeps it within bounds.
Tensor view(const Tensor& x, const Shape& shape, const Strides& strides, std::int64_t offset = 0);

/// The values of `x` in a new contiguous buffer.
Tensor copy_of(const Tensor& x);

/// The values of `x`, contiguous: copied only if it is strided.
Tensor packed(const Tensor& x);

/// Gives `x` contiguous storage that nothing shares, by copying if need be. Its cell or history stays.
void make_exclusive(Tensor& x);

/// Writes the elements of `source` through `target`, a view of the same shape and type into exclusive storage.
void copy_into(const Tensor& target, const Tensor& source);

inline bool is_exclusive(const Tensor& x) { return TensorAccess::array(x).exclusive(); }

/// Moves the value out of `x`, which keeps only its place on the tape: `wrt(x, ...)` still works.
inline Tensor take_value(Tensor& x) { return TensorAccess::wrap(std::move(TensorAccess::array_ref(x))); }

/// The first element. Neither the type nor the strides are checked.
template <class T>
const T* raw(const Tensor& x) {
    return static_cast<const T*>(elements_of(TensorAccess::array(x)));
}

/// The same for writing, to a tensor that is new or exclusive.
template <class T>
T* raw_mut(const Tensor& x) {
    return static_cast<T*>(elements_of(TensorAccess::array(x)));
}

}  // namespace spool::detail
