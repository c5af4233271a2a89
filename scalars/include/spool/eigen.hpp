// Tensors as Eigen matrices and back, and matrices of differentiable numbers. It is all inline, so your Eigen may be
// built with any flags.
//
//     const Tensor a = from_eigen(Eigen::Matrix2d{{4, 1}, {2, 3}});
//     const double determinant = as_eigen<double>(a).determinant();
#pragma once

#include <Eigen/Core>
#include <spool/detail/fail.hpp>
#include <spool/detail/storage.hpp>
#include <spool/scalars/eigen.hpp>
#include <spool/tensor.hpp>

namespace spool {

/// An Eigen matrix of any size, in a tensor's row-major order.
template <Element T>
using EigenMatrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// A read-only matrix over a tensor's elements, with any strides.
template <Element T>
using EigenView = Eigen::Map<const EigenMatrix<T>, Eigen::Unaligned, Eigen::Stride<Eigen::Dynamic, Eigen::Dynamic>>;

/// Maps a matrix, a vector (as one column) or a scalar without a copy. The map is good until `x` is written, assigned
/// or destroyed. Throws unless `x` holds `T`.
template <Element T>
EigenView<T> as_eigen(const Tensor& x) {
    if (x.dim() > 2) detail::fail<ShapeError>("as_eigen: needs at most two dimensions, not ", x.shape());
    if (x.dtype() != dtype_of<T>) detail::fail("as_eigen: the tensor holds ", x.dtype(), ", not ", dtype_of<T>);
    const void* const first = detail::elements_of(detail::TensorAccess::array(x), detail::Access::all_elements);
    const auto size = [&](std::int64_t dim) { return dim < x.dim() ? x.shape()[dim] : 1; };
    const auto stride = [&](std::int64_t dim) { return dim < x.dim() ? x.strides()[dim] : 1; };
    return {static_cast<const T*>(first), size(0), size(1), {stride(0), stride(1)}};
}

/// The map would outlive a temporary. Name the tensor first.
template <Element T>
void as_eigen(const Tensor&& x) = delete;

/// Copies a matrix, an array or an expression. One that is a vector at compile time gives one dimension.
template <class Derived>
    requires Number<typename Derived::Scalar>
Tensor from_eigen(const Eigen::DenseBase<Derived>& values) {
    using T = StoredAs<typename Derived::Scalar>;
    const Shape shape = Derived::IsVectorAtCompileTime ? Shape{values.size()} : Shape{values.rows(), values.cols()};
    Tensor result = detail::allocate(shape, dtype_of<T>);
    Eigen::Map<EigenMatrix<T>>(detail::raw_mut<T>(result), values.rows(), values.cols()) =
        values.derived().matrix().template cast<T>();
    return result;
}

}  // namespace spool
