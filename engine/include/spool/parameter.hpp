// A parameter is a place: a shared handle to a slot that holds a tensor. Layers, registries and optimizers hold the
// same slot, so each sees what the others write.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <spool/tensor.hpp>

namespace spool {

namespace detail {

enum class SlotKind : std::uint8_t { weight, fixed, buffer };

struct NodeExtras;

struct Slot {
    Tensor value;
    SlotKind kind = SlotKind::weight;
    /// That of the value. It never changes, so a reference to it outlives any write.
    Shape shape{};
    /// The cell's hooks, which pass to the next cell.
    std::shared_ptr<NodeExtras> hooks{};
    /// Alive while a handle outside a registry holds this slot.
    std::weak_ptr<void> claim{};
    bool reassigned = false;
    /// The value only stands for a shape and a type, until the first write.
    bool awaits_value = false;
    /// It needs the digits of its type, so a conversion passes over it.
    bool keeps_type = false;
};

/// Whether an `nn::SkipInit` is alive on this thread.
extern constinit thread_local bool skips_init;

/// A shape and a type that take no memory.
Tensor placeholder(const Shape& shape, DType dtype = DType::f32);

struct ParameterAccess;

}  // namespace detail

/// A handle to a slot that holds a tensor. Copies share the slot, and an op takes one wherever it takes a tensor.
class Parameter {
public:
    /// An empty handle, such as the bias of a layer that has none. It converts to an undefined tensor.
    Parameter() = default;
    /// A trainable parameter in a new slot. One of `bf16` is frozen.
    explicit Parameter(const Tensor& value);
    /// A parameter that is counted and saved, but that nothing can make trainable.
    static Parameter fixed(const Tensor& value);
    /// State that is saved but never trained, such as running statistics.
    static Parameter buffer(const Tensor& value);

    Parameter(const Parameter&) = default;
    Parameter(Parameter&&) noexcept = default;
    /// Ties this handle to the other's slot. An optimizer that still holds the abandoned slot throws at its next step.
    Parameter& operator=(Parameter other) &;
    ~Parameter() = default;

    /// False for an empty handle.
    [[nodiscard]] bool defined() const { return slot_ != nullptr; }
    /// The tensor in the slot. Throws for a parameter that was made under `nn::SkipInit` and has had no value since.
    [[nodiscard]] const Tensor& value() const;
    /// The same as `value()`.
    operator const Tensor&() const { return value(); }
    /// The value's shape, which never changes.
    [[nodiscard]] const Shape& shape() const { return held().defined() ? slot_->shape : held().shape(); }
    /// The value's element type.
    [[nodiscard]] DType dtype() const { return held().dtype(); }
    /// The number of elements.
    [[nodiscard]] std::int64_t numel() const { return held().numel(); }
    /// The only element, converted to `T`.
    template <Number T = double>
    [[nodiscard]] T item() const {
        return value().item<T>();
    }
    /// The number of dimensions.
    [[nodiscard]] std::int64_t dim() const { return shape().rank(); }
    /// The size of one dimension. A negative one counts from the end.
    [[nodiscard]] std::int64_t size(std::int64_t dim) const { return slot().value.size(dim); }
    /// A part of the value, as for a tensor.
    [[nodiscard]] Tensor operator[](const indexing::Subscript& subscript) const { return value()[subscript]; }
    /// Whether both handles hold one slot.
    [[nodiscard]] bool is_tied_to(const Parameter& other) const { return slot_ && slot_ == other.slot_; }

    // The rest acts on the slot, which handles share, so it is const.

    /// Replaces the values, cast to the slot's type. The shape must match, and the cell stays. No gradient flows back
    /// to where `value` came from: for that, use `nn::functional_call`.
    void set_value(const Tensor& value) const;
    /// As `Tensor::mutable_data`.
    template <Element T>
    [[nodiscard]] std::span<T> mutable_data() const {
        const std::span<T> elements = for_writing().mutable_data<T>();
        slot_->awaits_value = false;
        return elements;
    }
    /// Changes a floating slot's type, and its gradient's. Hooks stay. Other slots stay as they are. `bf16` freezes
    /// a parameter, and passes over a buffer. Throws if a finite value would become infinite.
    void convert_to(DType dtype) const;

    /// Whether `buffer` made the slot.
    [[nodiscard]] bool is_buffer() const { return slot_ && slot_->kind == detail::SlotKind::buffer; }
    /// Whether the slot has a gradient cell.
    [[nodiscard]] bool trainable() const { return held().requires_grad(); }
    /// Drops the cell and its gradient, so that ops record nothing for it and optimizers skip it. Hooks stay.
    void freeze() const;
    /// Makes it trainable again. It has no effect on a buffer, a fixed parameter or one of `bf16`.
    void unfreeze() const;

    /// Whether its cell holds a gradient.
    [[nodiscard]] bool has_grad() const { return held().has_grad(); }
    /// The gradient, as for a tensor.
    [[nodiscard]] Tensor grad() const { return value().grad(); }
    /// Replaces the gradient.
    void set_grad(const Tensor& gradient) const { value().set_grad(gradient); }
    /// Adds to the gradient.
    void accumulate_grad(const Tensor& gradient) const { value().accumulate_grad(gradient); }
    /// Multiplies the gradient, if there is one.
    void scale_grad(double factor) const { value().scale_grad(factor); }
    /// Empties the cell, if there is one.
    void zero_grad() const { held().zero_grad(); }

private:
    friend struct detail::ParameterAccess;

    Parameter(Tensor value, detail::SlotKind kind);
    [[nodiscard]] detail::Slot& slot() const;
    /// The value, or what stands for it.
    [[nodiscard]] const Tensor& held() const;
    [[nodiscard]] Tensor& for_writing() const;
    void claim_slot();

    std::shared_ptr<detail::Slot> slot_;
    std::shared_ptr<void> claim_;
};

namespace detail {

struct ParameterAccess {
    static Slot& slot(const Parameter& parameter) { return parameter.slot(); }
    static Tensor& for_writing(const Parameter& parameter) { return parameter.for_writing(); }
    /// A handle that lists the slot without counting as one of its users.
    static Parameter listing(const Parameter& parameter) {
        Parameter listed;
        listed.slot_ = parameter.slot_;
        return listed;
    }

    /// Whether assignments have moved every user of this slot to another.
    static bool abandoned(const Parameter& parameter) {
        return parameter.slot().reassigned && parameter.slot().claim.expired();
    }
};

/// Throws, naming `what`, if a finite element of `x` lies outside the range of `dtype`.
void require_in_range(std::string_view what, const Tensor& x, DType dtype);

/// Whether `convert_to` would change the slot. Throws if that would.
bool converts(std::string_view name, const Parameter& parameter, DType dtype);

/// Like `set_value`, but the slot takes the type of `value`, and its old values are not converted on the way.
void replace_value(const Parameter& parameter, const Tensor& value);

}  // namespace detail

}  // namespace spool
