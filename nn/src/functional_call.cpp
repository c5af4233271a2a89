#include <spool/detail/replay.hpp>
#include <spool/nn/functional_call.hpp>
#include <spool/vmap.hpp>

#include "common.hpp"

namespace spool {

std::shared_ptr<void> detail::stand_in(const nn::Module& module, const NamedTensors& values) {
    const ParameterRegistry parameters = module.parameters();
    const ParameterRegistry buffers = module.buffers();
    SlotValues slots;
    // A buffer stands in for itself, so that what the call writes to it is dropped.
    for (const NamedParameter& entry : buffers) slots.emplace_back(entry.parameter, entry.parameter.value());
    std::map<const Slot*, const NamedTensors::Entry*> given;
    for (const NamedTensors::Entry& entry : values) {
        const auto& [name, value] = entry;
        if (!parameters.contains(name) && !buffers.contains(name)) {
            fail("functional_call: ", module.kind(), " has no parameter or buffer \"", name, "\"");
        }
        const Parameter slot = (parameters.contains(name) ? parameters : buffers).at(name);
        if (value.shape() != slot.shape()) {
            fail<ShapeError>("functional_call: the value for \"", name, "\" is ", value.shape(), " but the slot is ",
                             slot.shape());
        }
        const auto& [first_name, first] = *given.try_emplace(&ParameterAccess::slot(slot), &entry).first->second;
        if (TensorAccess::array_ref(first) != TensorAccess::array_ref(value) ||
            TensorAccess::edge(first) != TensorAccess::edge(value)) {
            fail("functional_call: \"", first_name, "\" and \"", name, "\" are tied, but were given different tensors");
        }
        slots.emplace_back(slot, as_type(value, is_bf16(value) ? slot.dtype() : wider(slot.dtype())));
    }
    return std::make_shared<Substitution>(std::move(slots));
}

NamedTensors nn::split_flat(const ParameterRegistry& parameters, const Tensor& flat) {
    const Shape wanted{parameters.statistics().total};
    if (flat.shape() != wanted) {
        detail::fail<ShapeError>("split_flat: the vector is ", flat.shape(), " but the parameters need ", wanted);
    }
    NamedTensors parts;
    std::int64_t offset = 0;
    for (const auto& [name, parameter] : parameters) {
        parts.add(name, reshape(narrow(flat, 0, offset, parameter.numel()), parameter.shape()));
        offset += parameter.numel();
    }
    return parts;
}

NamedTensors nn::per_sample_gradients(const Module& module, const TensorFunction& loss,
                                      const std::vector<Tensor>& batch) {
    using Tensors = std::vector<Tensor>;
    const ParameterRegistry trainable = module.parameters().trainable();
    const auto gradients_of = [&](Tensors sample) {
        for (Tensor& part : sample) part = unsqueeze(std::move(part), 0);
        const auto loss_at = [&](const Tensors& weights) {
            const detail::Substitution substitution(trainable, weights);
            return loss(sample);
        };
        return value_and_grad(loss_at, trainable.values()).grads;
    };
    const GradMode mode(detail::nesting.differentiated && grad_enabled());  // Only a transform can want their history.
    const Tensors gradients = vmap(gradients_of, batch);
    NamedTensors named;
    for (const NamedParameter& entry : trainable) named.add(entry.name, gradients[named.size()]);
    return named;
}

}  // namespace spool
