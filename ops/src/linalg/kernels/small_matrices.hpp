// Elimination and Cholesky's method for batches of small matrices, with one matrix in each lane of a vector of `f64`.
#pragma once

#include <optional>

#include "linalg/kernels/triangular.hpp"

namespace spool::detail {

inline constexpr Index small_size = 12;

/// Matrices that lie evenly apart.
template <class T>
struct MatrixStack {
    MatrixView<T> first{};
    Index step = 0;

    MatrixView<T> operator[](Index i) const { return {first.data + i * step, first.row_stride, first.column_stride}; }
};

/// Neither `size` nor `columns` is above `small_size`. Outputs are contiguous, and null where they are not wanted.
template <class T>
struct SmallSystems {
    Index size;
    MatrixStack<T> a{};
    std::optional<Triangle> triangle{};  ///< If only a part of `a` is read. `x` is the only output then.
    Index columns = 0;
    MatrixStack<T> b{};
    T* x = nullptr;
    T* inverse = nullptr;
    Unbounded* determinants = nullptr;
    double epsilon = 0;  ///< Of the entries of `a`, to look for a singular matrix.
};

/// Both take the matrices [begin, end). They stop at the first that is singular, or not positive definite, and return
/// its number, or else `end`.
template <class T>
struct SmallKernels {
    Index (*solve)(const SmallSystems<T>& systems, Index begin, Index end);
    Index (*cholesky)(MatrixStack<T> a, Index size, T* l, Index begin, Index end);
};

const SmallKernels<float>& small_kernels(float);
const SmallKernels<double>& small_kernels(double);

}  // namespace spool::detail
