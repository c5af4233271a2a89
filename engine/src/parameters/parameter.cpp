#include <limits>
#include <spool/parameter.hpp>

#include "tape/node.hpp"

namespace spool {

using namespace detail;

namespace {

/// Gives a slot a value with a new cell or none. The hooks move along.
void replace_leaf(detail::Slot& slot, Tensor leaf) {
    if (const Edge& old = TensorAccess::edge(slot.value); old && old.node->is_cell) slot.hooks = old.node->extras;
    if (const Edge& fresh = TensorAccess::edge(leaf)) fresh.node->extras = std::move(slot.hooks);
    slot.value = std::move(leaf);
}

Tensor first_leaf(const Tensor& value) {
    Tensor leaf = skips_init ? placeholder(value.shape(), value.dtype()) : value.detach();
    return leaf.dtype() == DType::bf16 ? leaf : variable(leaf);
}

}  // namespace

Tensor detail::placeholder(const Shape& shape, DType dtype) {
    const Tensor nan = full({}, std::numeric_limits<float>::quiet_NaN(), dtype);
    return view(nan, shape, Strides::filled(shape.rank(), 0));
}

void detail::require_in_range(std::string_view what, const Tensor& x, DType dtype) {
    const auto range_of = [](DType type) -> std::pair<double, double> {
        constexpr double largest_bf16 = 0x1.fefffep127;  // Anything larger rounds to infinity.
        if (type == DType::bf16) return {-largest_bf16, largest_bf16};
        return visit(type, []<class T>(T) {
            return std::pair<double, double>(std::numeric_limits<T>::lowest(), std::numeric_limits<T>::max());
        });
    };
    const auto range = range_of(dtype), own = range_of(x.dtype());
    if (range.first <= own.first && own.second <= range.second) return;
    const Tensor values = packed(widen(x.detach()));
    visit(values.dtype(), [&]<class T>(T) {
        for (const T element : std::span(raw<T>(values), static_cast<std::size_t>(values.numel()))) {
            const auto value = static_cast<double>(element);
            if ((value < range.first || value > range.second) && std::isfinite(value))
                fail(what, " holds ", value, ", which does not fit ", dtype);
        }
    });
}

bool detail::converts(std::string_view name, const Parameter& parameter, DType dtype) {
    if (!is_floating(wider(dtype))) fail("a parameter converts to f32, f64 or bf16, not ", dtype);
    const Slot& slot = ParameterAccess::slot(parameter);
    if (!is_floating(wider(slot.value.dtype())) || slot.value.dtype() == dtype || slot.keeps_type) return false;
    if (dtype == DType::bf16 && parameter.is_buffer()) return false;
    if (!slot.awaits_value) require_in_range(name, slot.value, dtype);
    return true;
}

void detail::replace_value(const Parameter& parameter, const Tensor& value) {
    if (value.dtype() != parameter.dtype()) {
        const Replace<bool> unread(ParameterAccess::slot(parameter).awaits_value, true);
        parameter.convert_to(value.dtype());
    }
    parameter.set_value(value);
}

Parameter::Parameter(Tensor value, SlotKind kind) {
    if (!value.defined()) fail_undefined();
    slot_ = std::make_shared<Slot>(Slot{.value = std::move(value), .kind = kind});
    slot_->shape = slot_->value.shape();
    claim_slot();
}

Parameter::Parameter(const Tensor& value) : Parameter(first_leaf(value), SlotKind::weight) {
    slot_->awaits_value = skips_init;
}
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
    if (slot_ && slot_->awaits_value) [[unlikely]] {
        fail("a parameter of ", slot_->shape, " was made under nn::SkipInit, and has been neither loaded nor set");
    }
    return held();
}

const Tensor& Parameter::held() const {
    static const Tensor none;
    if (!slot_) return none;
    const Tensor* shown = &slot_->value;
    tell_watchers(&Watcher::on_slot_read, slot_, shown);
    return *shown;
}

Tensor& Parameter::for_writing() const {
    Tensor& target = slot().value;
    tell_watchers(&Watcher::on_slot_write, slot_);
    return target;
}

void Parameter::set_value(const Tensor& value) const {
    Tensor& target = for_writing();
    if (value.shape() != shape()) {
        fail<ShapeError>("set_value: the value is ", value.shape(), " but the parameter is ", target.shape());
    }
    Tensor fitted = packed(cast(value.detach(), target.dtype()));
    TensorAccess::array_ref(target) = std::move(TensorAccess::array_ref(fitted));
    slot_->awaits_value = false;
}

void Parameter::convert_to(DType dtype) const {
    if (!converts("convert_to: the parameter", *this, dtype)) return;
    const Tensor& old = slot().value;
    Tensor converted = slot_->awaits_value ? placeholder(old.shape(), dtype) : cast(old.detach(), dtype);
    if (dtype == DType::bf16) freeze();
    converted.set_requires_grad(old.requires_grad());
    if (old.has_grad()) converted.set_grad(old.grad());
    replace_leaf(*slot_, std::move(converted));
}

void Parameter::freeze() const {
    zero_grad();
    replace_leaf(slot(), slot().value.detach());
}

void Parameter::unfreeze() const {
    if (slot().kind != SlotKind::weight || slot_->value.requires_grad() || slot_->value.dtype() == DType::bf16) return;
    replace_leaf(*slot_, variable(slot_->value));
}

}  // namespace spool
