// What ops with a kernel of their own share.
#pragma once

#include <memory>
#include <spool/detail/op.hpp>
#include <spool/detail/storage.hpp>

namespace spool::detail {

/// Contiguous buffers for a kernel that can write over its input: the same one, if nothing shares it.
struct Overwrite {
    /// `x` may keep only its place on the tape.
    explicit Overwrite(Tensor& x)
        : input(is_exclusive(x) ? take_value(x) : packed(x)),
          output(is_exclusive(input) ? input : allocate(input.shape(), input.dtype())) {}

    Tensor input;
    Tensor output;
};

/// Records an op with one output and a derivative in class form, and takes nothing from the system heap.
template <class Derivative, class... Arguments>
Tensor record_fused(Op& op, Tensor value, std::initializer_list<const Tensor*> inputs, Arguments&&... arguments) {
    if (std::ranges::any_of(inputs, [](const Tensor* input) { return needs_grad(*input); })) {
        attach({.name = op.name(), .order = Order::any}, {&value, 1}, {inputs.begin(), inputs.size()},
               std::make_unique<Derivative>(std::forward<Arguments>(arguments)...));
    }
    return op.result(std::move(value));
}

/// The elements of an optional tensor, or null.
template <class T>
T* raw_or_null(const Tensor& x) {
    return x.defined() ? raw_mut<T>(x) : nullptr;
}

}  // namespace spool::detail
