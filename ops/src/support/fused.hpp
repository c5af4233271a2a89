// What ops with a kernel of their own share.
#pragma once

#include <spool/detail/op.hpp>
#include <spool/detail/storage.hpp>

namespace spool::detail {

/// The value of `x` in storage that may be written. `x` keeps its place on the tape.
inline Tensor writable_value(Tensor& x) { return is_exclusive(x) ? take_value(x) : copy_of(x); }

/// Contiguous buffers for a kernel that can write over its input: the same one, if nothing shares it.
struct Overwrite {
    /// `x` may keep only its place on the tape.
    explicit Overwrite(Tensor& x)
        : input(is_exclusive(x) ? take_value(x) : packed(x)),
          output(is_exclusive(input) ? input : allocate(input.shape(), input.dtype())) {}

    Tensor input;
    Tensor output;
};

/// The elements of an optional tensor, or null.
template <class T>
T* raw_or_null(const Tensor& x) {
    return x.defined() ? raw_mut<T>(x) : nullptr;
}

}  // namespace spool::detail
