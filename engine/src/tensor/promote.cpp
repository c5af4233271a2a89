#include <spool/record.hpp>

#include "common.hpp"

namespace spool::detail {
namespace {

/// The type of a tensor combined with a C++ number, which counts only by its kind.
DType with_number(DType stored, Scalar number) {
    const DType dtype = wider(stored);
    if (is_floating(dtype) || number.dtype() == DType::boolean) return dtype;
    if (is_floating(number.dtype())) return DType::f32;
    // A number that no byte holds would wrap, and `bytes < 300` would be wrong.
    const auto value = number.as<std::int64_t>();
    return dtype == DType::u8 && value >= 0 && value <= 255 ? DType::u8 : DType::i64;
}

[[gnu::noinline]] void bring_to_one_type(Operand& a, Operand& b, DType least) {
    const DType dtype = wider(result_type(a, b), least);
    for (Operand* x : {&a, &b}) OperandAccess::tensor(*x) = as_tensor(std::move(*x), dtype);
}

}  // namespace

DType result_type(const Operand& a, const Operand& b) {
    if (OperandAccess::is_number(a) && OperandAccess::is_number(b)) {
        return with_number(with_number(DType::boolean, OperandAccess::number(a)), OperandAccess::number(b));
    }
    if (OperandAccess::is_number(a)) return with_number(OperandAccess::tensor(b).dtype(), OperandAccess::number(a));
    const Tensor& x = OperandAccess::tensor(a);
    if (OperandAccess::is_number(b)) return with_number(x.dtype(), OperandAccess::number(b));
    const Tensor& y = OperandAccess::tensor(b);
    const auto keeps_bytes = [](const Tensor& bytes, const Tensor& other) {
        return bytes.dtype() == DType::u8 && bytes.dim() > 0 && other.dtype() == DType::i64 && other.dim() == 0;
    };
    return keeps_bytes(x, y) || keeps_bytes(y, x) ? DType::u8 : wider(x.dtype(), y.dtype());
}

Tensor as_tensor(Operand&& x, DType dtype) {
    if (OperandAccess::is_number(x)) return scalar(OperandAccess::number(x), dtype);
    return as_type(std::move(OperandAccess::tensor(x)), dtype);
}

Tensor as_type(Tensor x, DType dtype) { return x.dtype() == dtype ? std::move(x) : cast(std::move(x), dtype); }

Tensor as_floating(Tensor x) {
    if (is_floating(x.dtype())) return x;
    return cast(std::move(x), DType::f32);
}

Tensor widen(const Tensor& x) { return as_type(x, wider(x.dtype())); }

Promoted promote(std::string_view op, Operand&& a, Operand&& b, DType least) {
    Tensor& x = OperandAccess::tensor(a);
    Tensor& y = OperandAccess::tensor(b);
    if (!x.defined() || !y.defined() || x.dtype() != y.dtype() || wider(x.dtype(), least) != x.dtype()) {
        bring_to_one_type(a, b, least);
    }
    Promoted both{std::move(x), std::move(y)};
    const Shape& first = both.a.shape();
    const Shape& second = both.b.shape();
    if (!first.empty() && !second.empty() && first != second) broadcast_shapes(op, first, second);
    return both;
}

Tensor& update(std::string_view name, Tensor& x, Operand&& y, Tensor (*op)(Operand, Operand), DType least) {
    const DType dtype = wider(result_type(x, y), least);
    Tensor other = as_tensor(std::move(y), dtype);
    const bool keeps_form = dtype == x.dtype() && broadcast_shapes(name, x.shape(), other.shape()) == x.shape();
    const bool keeps_leaf = !grad_enabled() && x.requires_grad() && x.is_leaf();
    if (keeps_leaf && !keeps_form) {
        fail<ShapeError>(name, ": a leaf of ", x.shape(), " ", x.dtype(),
                         " cannot change shape or type, as it would with ", other.shape(), " ", other.dtype());
    }
    // Only an op that has nothing left to fail at gets the sole copy of `x`.
    const bool in_place = keeps_form && is_floating(dtype) && is_exclusive(x) && !observed && !needs_grad(x, other);
    Tensor result = in_place ? op(take_value(x), std::move(other)) : op(x, std::move(other));
    if (keeps_leaf) TensorAccess::edge(result) = TensorAccess::edge(x);
    return x = std::move(result);
}

}  // namespace spool::detail
