// One matrix product, as each library in the sweep gets it.
#pragma once

namespace sweep {

/// `c = a · b` in row-major storage, with `a` of [m, k] and `b` of [k, n]. At most one is stored as its transpose.
template <class T>
struct Product {
    int m, k, n;
    bool a_transposed, b_transposed;
    const T* a;
    const T* b;
    T* c;
};

template <class T>
void multiply_with_eigen(const Product<T>& p);

}  // namespace sweep
