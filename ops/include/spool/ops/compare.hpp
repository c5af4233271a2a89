// Comparisons, logic, and choosing elements by a mask.
#pragma once

#include <optional>
#include <spool/operand.hpp>
#include <utility>

namespace spool {

// Each of these gives a boolean tensor.
Tensor eq(Operand a, Operand b);   ///< Where `a == b`.
Tensor ne(Operand a, Operand b);   ///< Where `a != b`.
Tensor lt(Operand a, Operand b);   ///< Where `a < b`.
Tensor le(Operand a, Operand b);   ///< Where `a <= b`.
Tensor gt(Operand a, Operand b);   ///< Where `a > b`.
Tensor ge(Operand a, Operand b);   ///< Where `a >= b`.
Tensor isnan(const Tensor& x);     ///< Where `x` is NaN.
Tensor isinf(const Tensor& x);     ///< Where `x` is infinite, of either sign.
Tensor isfinite(const Tensor& x);  ///< Where `x` is neither.

// Any element that is not zero counts as true.
Tensor logical_and(Operand a, Operand b);  ///< Where both are true.
Tensor logical_or(Operand a, Operand b);   ///< Where at least one is.
Tensor logical_xor(Operand a, Operand b);  ///< Where exactly one is.
Tensor logical_not(const Tensor& x);       ///< Where `x` is zero.

inline Tensor operator==(Operand a, Operand b) { return eq(std::move(a), std::move(b)); }  ///< `eq`
inline Tensor operator!=(Operand a, Operand b) { return ne(std::move(a), std::move(b)); }  ///< `ne`
inline Tensor operator<(Operand a, Operand b) { return lt(std::move(a), std::move(b)); }   ///< `lt`
inline Tensor operator<=(Operand a, Operand b) { return le(std::move(a), std::move(b)); }  ///< `le`
inline Tensor operator>(Operand a, Operand b) { return gt(std::move(a), std::move(b)); }   ///< `gt`
inline Tensor operator>=(Operand a, Operand b) { return ge(std::move(a), std::move(b)); }  ///< `ge`

// These operators take boolean tensors only.
Tensor operator&(const Tensor& a, const Tensor& b);                          ///< `logical_and`
Tensor operator|(const Tensor& a, const Tensor& b);                          ///< `logical_or`
Tensor operator^(const Tensor& a, const Tensor& b);                          ///< `logical_xor`
Tensor operator~(const Tensor& x);                                           ///< `logical_not`
inline Tensor& operator&=(Tensor& a, const Tensor& b) { return a = a & b; }  ///< Assigns `a & b`.
inline Tensor& operator|=(Tensor& a, const Tensor& b) { return a = a | b; }  ///< Assigns `a | b`.
inline Tensor& operator^=(Tensor& a, const Tensor& b) { return a = a ^ b; }  ///< Assigns `a ^ b`.

/// `a` where the boolean `condition` holds, and `b` elsewhere. All three broadcast.
Tensor where(const Tensor& condition, Operand a, Operand b);

/// `x` with `value`, a number or a tensor of rank 0, where the boolean `mask` holds.
Tensor masked_fill(Tensor x, const Tensor& mask, Operand value);

/// `x` with numbers in place of NaN and the infinities, by default 0 and the ends of its type's range.
Tensor nan_to_num(const Tensor& x, double nan = 0, std::optional<double> posinf = std::nullopt,
                  std::optional<double> neginf = std::nullopt);

/// Whether the shapes and all values are the same. NaN equals nothing.
bool equal(const Tensor& a, const Tensor& b);

/// The tolerances of `isclose` and `allclose`.
struct AllcloseOptions {
    double rtol = 1e-5;      ///< Relative to `b`.
    double atol = 1e-8;      ///< Absolute.
    bool equal_nan = false;  ///< Whether two NaN count as close.
};

/// Where `|a - b| <= atol + rtol * |b|`, or both are the same infinity. The operands broadcast.
Tensor isclose(Operand a, Operand b, const AllcloseOptions& options = {});
/// Whether `isclose` holds everywhere.
bool allclose(Operand a, Operand b, const AllcloseOptions& options = {});

}  // namespace spool
