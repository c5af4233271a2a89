// Trading time for memory: a block keeps none of its interior, and runs again in the backward pass.
//
//     for (Block& block : blocks) h = recompute(block, h);
#pragma once

#include <functional>
#include <memory>
#include <spool/tensor.hpp>
#include <type_traits>
#include <utility>
#include <vector>

namespace spool {

namespace detail {

std::vector<Tensor> recompute_call(std::function<std::vector<Tensor>()> block);

/// A handle that keeps a callable for later: by copy or move, or by reference if it allows neither.
template <class Function>
auto keep_callable(Function&& function) {
    if constexpr (std::is_constructible_v<std::decay_t<Function>, Function>) {
        return std::make_shared<std::decay_t<Function>>(std::forward<Function>(function));
    } else {
        return &function;
    }
}

}  // namespace detail

/// Returns `function(inputs...)`, a tensor or a vector of them, with the same derivatives of any order, also for the
/// weights that it captures. What it captures by reference, or the module that it is, must outlive the backward pass.
///
/// The replay draws the first pass's numbers from the default generator, sees buffers as that pass saw them, and leaves
/// them as they are. It throws `GraphError` if it does not repeat the first pass, as after an optimizer's step or a
/// change between training and evaluation.
template <class Function, class... Inputs>
auto recompute(Function&& function, const Inputs&... inputs) {
    auto call = [kept = detail::keep_callable(std::forward<Function>(function)), inputs...] {
        return (*kept)(inputs...);
    };
    if constexpr (std::is_convertible_v<decltype(call()), Tensor>) {
        return Tensor(detail::recompute_call([call = std::move(call)] { return std::vector<Tensor>{call()}; })[0]);
    } else {
        return detail::recompute_call(std::move(call));
    }
}

}  // namespace spool
