#include <spool/detail/replay.hpp>

namespace spool::detail {
namespace {

constinit thread_local const Substitution* innermost_substitution = nullptr;

SlotValues paired(const ParameterRegistry& parameters, const std::vector<Tensor>& values) {
    SlotValues pairs;
    for (const NamedParameter& entry : parameters) pairs.emplace_back(entry.parameter, values[pairs.size()]);
    return pairs;
}

}  // namespace

Substitution::Substitution(SlotValues values)
    : aside_(std::move(values)), outer_(std::exchange(innermost_substitution, this)) {
    for (auto& [parameter, value] : aside_) std::swap(ParameterAccess::slot(parameter).value, value);
}

Substitution::Substitution(const ParameterRegistry& parameters, const std::vector<Tensor>& values)
    : Substitution(paired(parameters, values)) {}

Substitution::~Substitution() {
    for (auto entry = aside_.rbegin(); entry != aside_.rend(); ++entry)
        ParameterAccess::slot(entry->first).value = entry->second;
    innermost_substitution = outer_;
}

SlotValues Substitution::in_force() {
    SlotValues values;
    for (const Substitution* each = innermost_substitution; each; each = each->outer_) {
        for (const auto& [parameter, own] : each->aside_)
            values.emplace_back(parameter, ParameterAccess::slot(parameter).value);
    }
    return values;
}

void SideState::put_back() const {
    default_generator() = generator;
    for (const auto& [slot, value] : buffers) slot->value = value;
}

void SideEffects::on_slot_write(const std::shared_ptr<Slot>& slot) {
    if (slot->kind == SlotKind::buffer) before_.buffers.try_emplace(slot, slot->value);
}

Replay::Replay(const SideState& from) {
    for (const auto& [slot, value] : from.buffers) SideEffects::on_slot_write(slot);
    from.put_back();
}

}  // namespace spool::detail
