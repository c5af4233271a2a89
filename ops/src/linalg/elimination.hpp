// Square systems, inverses and determinants for a batch of matrices. Nothing here records.
#pragma once

#include "linalg/each_matrix.hpp"

namespace spool::detail {

/// Large matrices are factorized once, in their own type, or in `f64` if one of them is too ill-conditioned for `f32`.
/// Small ones are eliminated anew for each result, which takes less time than keeping factors would.
class Elimination {
public:
    /// Results have the type `dtype`. A right-hand side will have `columns` columns. A `triangle` needs no factors,
    /// and serves only to `solve`.
    Elimination(const Tensor& a, DType dtype, Index columns = 0, std::optional<Triangle> triangle = {});
    explicit Elimination(const Tensor& a) : Elimination(a, a.dtype()) {}

    // Given an op, these two throw in its name if a matrix is singular up to rounding.

    /// `a⁻¹ · b` or `a⁻ᵀ · b`, where `b` has each matrix's batch dimensions, or more.
    [[nodiscard]] Tensor solve(const Tensor& b, bool transposed, const Op* refusing = nullptr) const;
    [[nodiscard]] Tensor inverse(const Op* refusing = nullptr) const;

    [[nodiscard]] PoolVector<Unbounded> determinants() const;

private:
    bool factorize(DType dtype);
    template <class T>
    [[nodiscard]] Lu<T> factors_of(Index number) const;
    [[nodiscard]] DType working_type() const { return (factors_.defined() ? factors_ : a_).dtype(); }
    void require_regular(const Op* refusing) const;
    template <class T>
    void eliminate_small(Tensor a, SmallSystems<T> systems, const Op* refusing) const;

    Tensor a_;
    double epsilon_;
    std::optional<Triangle> triangle_;
    bool is_small_;
    Tensor factors_, scales_, order_, conditions_;  // Undefined for small matrices.
};

}  // namespace spool::detail
