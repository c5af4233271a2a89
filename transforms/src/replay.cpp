#include <spool/detail/replay.hpp>

namespace spool::detail {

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
