// A module as a function of its weights: on other weights, and with a gradient for each sample.
//
//     const Tensor adapted = w - rate * grad(loss, w, {.create_graph = true});
//     const Tensor y = nn::functional_call(net, {{"weight", adapted}}, [&] { return net(x); });
//
// Other tensors stand in the module's slots for a while, so no other thread may use the module meanwhile.
#pragma once

#include <memory>
#include <spool/functional.hpp>
#include <spool/nn/module.hpp>

namespace spool {

namespace detail {
/// The slots hold `values` for as long as the result lives.
std::shared_ptr<void> stand_in(const nn::Module& module, const NamedTensors& values);
}  // namespace detail

namespace nn {

/// Returns `call()`, during which the named parameters and buffers hold `values`, history and all. So gradients go to
/// where those came from. One name is enough for tied weights. Afterwards the module is as it was, its buffers too.
template <class Call>
auto functional_call(const Module& module, const NamedTensors& values, Call&& call) {
    const auto substitution = detail::stand_in(module, values);
    return std::forward<Call>(call)();
}

/// Cuts a vector like that of `to_flat` into the parameters' shapes, under their names and with its history. So a
/// module becomes a function of one vector, as a Gauss-Newton step needs it.
NamedTensors split_flat(const ParameterRegistry& parameters, const Tensor& flat);

/// For each trainable parameter, the gradient of `loss` for each sample, along a new first dimension. `loss` gets
/// `batch` cut down to one sample, still with its first dimension. It runs under `vmap`, and no cell is written.
NamedTensors per_sample_gradients(const Module& module, const TensorFunction& loss, const std::vector<Tensor>& batch);

}  // namespace nn
}  // namespace spool
