// What ops with a kernel of their own share.
#pragma once

#include <spool/detail/op.hpp>
#include <spool/detail/storage.hpp>
#include <spool/record.hpp>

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

/// Which inputs' gradients a fused derivative is asked for: a bit for each.
using Wanted = std::int64_t;

inline bool wants(Wanted wanted, std::size_t input) { return (wanted >> input & 1) != 0; }

inline Wanted wanted_in(const BackwardContext& context, std::size_t inputs) {
    Wanted wanted = 0;
    for (std::size_t i = 0; i < inputs; ++i) wanted |= Wanted{context.needs_grad(i)} << i;
    return wanted;
}

/// Hands over a gradient for each input that needs one.
inline void set_input_grads(BackwardContext& context, std::span<Tensor> gradients) {
    for (std::size_t i = 0; i < gradients.size(); ++i) {
        if (context.needs_grad(i)) context.set_input_grad(i, std::move(gradients[i]));
    }
}

inline Tensor packed_if_defined(const Tensor& x) { return x.defined() ? packed(x) : x; }

/// The elements of an optional tensor, or null.
template <class T>
T* raw_or_null(const Tensor& x) {
    return x.defined() ? raw_mut<T>(x) : nullptr;
}

}  // namespace spool::detail
