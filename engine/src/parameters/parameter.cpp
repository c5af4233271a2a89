#include <spool/basic_ops.hpp>
#include <spool/detail/fail.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/watcher.hpp>
#include <spool/parameter.hpp>

#include "tape/node.hpp"

namespace spool {

using detail::fail;
using detail::SlotKind;

namespace {

/// Gives a slot a value with a new cell or none. The hooks move along.
void replace_leaf(detail::Slot& slot, Tensor leaf) {
    if (const detail::Edge& old = detail::TensorAccess::edge(slot.value); old && old.node->is_cell)
        slot.hooks = old.node->extras;
    if (const detail::Edge& fresh = detail::TensorAccess::edge(leaf)) fresh.node->extras = std::move(slot.hooks);
    slot.value = std::move(leaf);
}

}  // namespace

Parameter::Parameter(Tensor value, SlotKind kind) {
    if (!value.defined()) detail::fail_undefined();
    slot_ = std::make_shared<detail::Slot>(detail::Slot{.value = std::move(value), .kind = kind});
    slot_->shape = slot_->value.shape();
    claim_slot();
}

Parameter::Parameter(const Tensor& value) : Parameter(variable(value), SlotKind::weight) {}
Parameter Parameter::fixed(const Tensor& value) { return {value.detach(), SlotKind::fixed}; }
Parameter Parameter::buffer(const Tensor& value) { return {value.detach(), SlotKind::buffer}; }

Parameter& Parameter::operator=(Parameter other) & {
    if (claim_ && slot_ != other.slot_) slot_->reassigned = true;
    // A registry's own handles claim nothing, even when one is assigned over another.
    const bool is_listing = slot_ && !claim_;
    slot_ = std::move(other.slot_);
    claim_ = std::move(other.claim_);
    if (slot_ && !claim_ && !is_listing) claim_slot();
    return *this;
}

void Parameter::claim_slot() {
    claim_ = slot_->claim.lock();
    if (!claim_) slot_->claim = claim_ = std::make_shared<bool>();
}

detail::Slot& Parameter::slot() const {
    if (!slot_) fail("this parameter is empty");
    return *slot_;
}

const Tensor& Parameter::value() const {
    static const Tensor none;
    if (!slot_) return none;
    detail::tell_watchers(&detail::Watcher::on_slot_read, slot_);
    return slot_->value;
}

Tensor& Parameter::for_writing() const {
    Tensor& held = slot().value;
    detail::tell_watchers(&detail::Watcher::on_slot_write, slot_);
    return held;
}

void Parameter::set_value(const Tensor& value) const {
    Tensor& held = for_writing();
    if (value.shape() != shape()) {
        fail<ShapeError>("set_value: the value is ", value.shape(), " but the parameter is ", held.shape());
    }
    Tensor fitted = detail::packed(cast(value.detach(), held.dtype()));
    detail::TensorAccess::array_ref(held) = std::move(detail::TensorAccess::array_ref(fitted));
}

void Parameter::convert_to(DType dtype) const {
    if (!is_floating(dtype)) fail("a parameter converts to f32 or f64, not ", dtype);
    Tensor& held = slot().value;
    if (!is_floating(held.dtype()) || held.dtype() == dtype) return;
    Tensor converted = cast(held.detach(), dtype);
    converted.set_requires_grad(held.requires_grad());
    if (held.has_grad()) converted.set_grad(held.grad());
    replace_leaf(*slot_, std::move(converted));
}

void Parameter::freeze() const {
    zero_grad();
    replace_leaf(slot(), slot().value.detach());
}

void Parameter::unfreeze() const {
    if (slot().kind == SlotKind::weight && !slot_->value.requires_grad()) replace_leaf(*slot_, variable(slot_->value));
}

}  // namespace spool
