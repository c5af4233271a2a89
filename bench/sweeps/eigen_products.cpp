// Eigen's side of the sweep: the only file that is built with -march=native.
#include <Eigen/Core>

#include "products.hpp"

template <class T>
void sweep::multiply_with_eigen(const Product<T>& p) {
    using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
    using Stored = Eigen::Map<const Matrix>;
    Eigen::Map<Matrix> c(p.c, p.m, p.n);
    if (p.a_transposed) {
        c.noalias() = Stored(p.a, p.k, p.m).transpose() * Stored(p.b, p.k, p.n);
    } else if (p.b_transposed) {
        c.noalias() = Stored(p.a, p.m, p.k) * Stored(p.b, p.n, p.k).transpose();
    } else {
        c.noalias() = Stored(p.a, p.m, p.k) * Stored(p.b, p.k, p.n);
    }
}

template void sweep::multiply_with_eigen(const Product<float>&);
template void sweep::multiply_with_eigen(const Product<double>&);
