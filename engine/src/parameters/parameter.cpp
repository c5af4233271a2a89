#include <spool/basic_ops.hpp>
#include <spool/detail/fail.hpp>
#include <spool/detail/slot_watch.hpp>
#include <spool/detail/storage.hpp>
#include <spool/parameter.hpp>

namespace spool {

using detail::fail;
using detail::SlotKind;

Parameter::Parameter(Tensor value, SlotKind kind) {
    if (!value.defined()) detail::fail_undefined();
    slot_ = std::make_shared<detail::Slot>(detail::Slot{.value = std::move(value), .kind = kind});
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
    if (detail::slot_watcher) [[unlikely]] {
        detail::slot_watcher->on_read(slot_);
    }
    return slot_->value;
}

void Parameter::set_value(const Tensor& value) const {
    Tensor& held = slot().value;
    if (value.shape() != shape()) {
        fail<ShapeError>("set_value: the value is ", value.shape(), " but the parameter is ", held.shape());
    }
    if (is_buffer() && detail::buffers_locked) return;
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
    held = std::move(converted);
}

void Parameter::freeze() const {
    zero_grad();
    slot().value.set_requires_grad(false);
}

void Parameter::unfreeze() const {
    if (slot().kind == SlotKind::weight) slot_->value.set_requires_grad();
}

}  // namespace spool
