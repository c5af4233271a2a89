// Comparisons, logic, and choosing elements by a mask.
#pragma once

#include <spool/operand.hpp>
#include <utility>

namespace spool {

// Each of these gives a boolean tensor.
Tensor eq(Operand a, Operand b);
Tensor ne(Operand a, Operand b);
Tensor lt(Operand a, Operand b);
Tensor le(Operand a, Operand b);
Tensor gt(Operand a, Operand b);
Tensor ge(Operand a, Operand b);
Tensor isnan(const Tensor& x);
Tensor isinf(const Tensor& x);
Tensor isfinite(const Tensor& x);

// Any element that is not zero counts as true.
Tensor logical_and(Operand a, Operand b);
Tensor logical_or(Operand a, Operand b);
Tensor logical_xor(Operand a, Operand b);
Tensor logical_not(const Tensor& x);

inline Tensor operator==(Operand a, Operand b) { return eq(std::move(a), std::move(b)); }
inline Tensor operator!=(Operand a, Operand b) { return ne(std::move(a), std::move(b)); }
inline Tensor operator<(Operand a, Operand b) { return lt(std::move(a), std::move(b)); }
inline Tensor operator<=(Operand a, Operand b) { return le(std::move(a), std::move(b)); }
inline Tensor operator>(Operand a, Operand b) { return gt(std::move(a), std::move(b)); }
inline Tensor operator>=(Operand a, Operand b) { return ge(std::move(a), std::move(b)); }

/// The logical ops as operators. They take boolean tensors only.
Tensor operator&(const Tensor& a, const Tensor& b);
Tensor operator|(const Tensor& a, const Tensor& b);
Tensor operator^(const Tensor& a, const Tensor& b);
Tensor operator~(const Tensor& x);
inline Tensor& operator&=(Tensor& a, const Tensor& b) { return a = a & b; }
inline Tensor& operator|=(Tensor& a, const Tensor& b) { return a = a | b; }
inline Tensor& operator^=(Tensor& a, const Tensor& b) { return a = a ^ b; }

/// `a` where the boolean `condition` holds, and `b` elsewhere. All three broadcast.
Tensor where(const Tensor& condition, Operand a, Operand b);

/// `x` with `value`, a number or a tensor of rank 0, where the boolean `mask` holds.
Tensor masked_fill(Tensor x, const Tensor& mask, Operand value);

/// Whether the shapes and all values are the same. NaN equals nothing.
bool equal(const Tensor& a, const Tensor& b);

struct AllcloseOptions {
    double rtol = 1e-5;
    double atol = 1e-8;
    bool equal_nan = false;
};

/// Where `|a - b| <= atol + rtol * |b|`, or both are the same infinity. The operands broadcast.
Tensor isclose(Operand a, Operand b, const AllcloseOptions& options = {});
bool allclose(Operand a, Operand b, const AllcloseOptions& options = {});

}  // namespace spool
