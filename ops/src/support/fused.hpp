// What ops with a kernel of their own share.
#pragma once

#include <spool/detail/composing.hpp>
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

/// Which inputs' gradients a fused derivative is asked for: a bit for each.
using Wanted = std::int64_t;

inline bool wants(Wanted wanted, std::size_t input) { return (wanted >> input & 1) != 0; }

/// A derivative whose inputs share their work. `function(context, wanted)` gives an array with an entry for each input.
template <class Function>
std::unique_ptr<BackwardOp> joint_derivative(Function function) {
    return backward_of([gradients_of = std::move(function)](BackwardContext& context) mutable {
        constexpr std::size_t inputs = std::tuple_size_v<std::invoke_result_t<Function, BackwardContext&, Wanted>>;
        Wanted wanted = 0;
        for (std::size_t i = 0; i < inputs; ++i) wanted |= Wanted{context.needs_grad(i)} << i;
        auto gradients = gradients_of(context, wanted);
        for (std::size_t i = 0; i < inputs; ++i) {
            if (wants(wanted, i)) context.set_input_grad(i, std::move(gradients[i]));
        }
    });
}

inline Tensor packed_if_defined(const Tensor& x) { return x.defined() ? packed(x) : x; }

/// The elements of an optional tensor, or null.
template <class T>
T* raw_or_null(const Tensor& x) {
    return x.defined() ? raw_mut<T>(x) : nullptr;
}

}  // namespace spool::detail
