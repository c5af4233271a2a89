// Eigen's products of matrices of differentiable numbers. Its own kernels cannot mix types, and may start threads,
// which have no tape. A product of `Real` is recorded as a whole if that saves entries, and any other is a plain loop.
#pragma once

#include <spool/detail/eigen/traits.hpp>
#include <spool/detail/matrix_entry.hpp>

namespace spool::detail {

template <class Lhs, class Rhs>
struct EigenProduct {
    using Scalar = typename Eigen::Product<Lhs, Rhs>::Scalar;

    // NOLINTBEGIN(readability-identifier-naming): Eigen's names.
    template <class Dst>
    static void evalTo(Dst& dst, const Lhs& lhs, const Rhs& rhs) {
        assign(dst, lhs, rhs, Eigen::internal::assign_op<Scalar, Scalar>());
    }
    template <class Dst>
    static void addTo(Dst& dst, const Lhs& lhs, const Rhs& rhs) {
        assign(dst, lhs, rhs, Eigen::internal::add_assign_op<Scalar, Scalar>());
    }
    template <class Dst>
    static void subTo(Dst& dst, const Lhs& lhs, const Rhs& rhs) {
        assign(dst, lhs, rhs, Eigen::internal::sub_assign_op<Scalar, Scalar>());
    }
    // NOLINTEND(readability-identifier-naming)

private:
    /// Number by number, each term takes two entries. A block pays for each element, and for its calls.
    static constexpr bool is_worth_a_block(Eigen::Index rows, Eigen::Index inner, Eigen::Index columns) {
        return 2 * rows * inner * columns > (rows + columns) * inner + 2 * rows * columns + 100;
    }

    template <class Derived>
    static Factor factor_of(const Derived& a) {
        if constexpr (std::is_same_v<typename Derived::Scalar, double>) {
            return {nullptr, a.data(), a.rowStride(), a.colStride()};
        } else {
            return {a.data(), nullptr, a.rowStride(), a.colStride()};
        }
    }

    template <class Derived>
    static decltype(auto) in_memory(const Derived& a) {
        if constexpr ((Derived::Flags & Eigen::DirectAccessBit) != 0) {
            return a;
        } else {
            return a.eval();
        }
    }

    template <class Dst, class Op>
    static void assign(Dst& dst, const Lhs& lhs, const Rhs& rhs, const Op& op) {
        if constexpr (std::is_same_v<Scalar, scalars::Real>) {
            if (is_worth_a_block(lhs.rows(), lhs.cols(), rhs.cols())) {
                const auto& a = in_memory(lhs);
                const auto& b = in_memory(rhs);
                typename Eigen::Product<Lhs, Rhs>::PlainObject c;
                c.resize(a.rows(), b.cols());
                if (record_product(factor_of(a), factor_of(b), a.rows(), a.cols(), b.cols(),
                                   {c.data(), c.rowStride(), c.colStride()}))
                    return Eigen::internal::call_assignment_no_alias(dst, c, op);
            }
        }
        if constexpr (std::is_same_v<Scalar, scalars::Symbolic>)
            symbols::note_product(lhs.rows(), lhs.cols(), rhs.cols());
        Eigen::internal::call_assignment_no_alias(dst, lhs.lazyProduct(rhs), op);
    }
};

}  // namespace spool::detail

namespace Eigen::internal {

template <class Lhs, class Rhs>
    requires spool::detail::Differentiable<typename Product<Lhs, Rhs>::Scalar>
struct generic_product_impl<Lhs, Rhs, DenseShape, DenseShape, GemmProduct> : spool::detail::EigenProduct<Lhs, Rhs> {};
template <class Lhs, class Rhs>
    requires spool::detail::Differentiable<typename Product<Lhs, Rhs>::Scalar>
struct generic_product_impl<Lhs, Rhs, DenseShape, DenseShape, GemvProduct> : spool::detail::EigenProduct<Lhs, Rhs> {};

}  // namespace Eigen::internal
