#include "linalg/kernels/triangular.hpp"

#include <numeric>
#include <span>

namespace spool::detail {
namespace {

/// Turns `rows` rows of a symmetric matrix's upper triangle, from the diagonal on, into those of the `u` in `uᵀ · u`.
template <class T>
void factorize_rows(Rows<T> a, Index rows, Index columns) {
    if (rows > leaf_size) {
        const Index half = first_half(rows);
        const MatrixView<T> right = a.from(0, half).view();
        factorize_rows(a, half, columns);
        subtract_upper_product(rows - half, columns - half, half, right.transposed(), right, a.from(half, half));
        return factorize_rows(a.from(half, half), rows - half, columns - half);
    }
    for (Index i = 0; i < rows; ++i) {
        a[i][i] = std::sqrt(a[i][i]);
        for (Index j = i + 1; j < rows; ++j) a[i][j] /= a[i][i];
        for (Index k = i + 1; k < rows; ++k) {
            for (Index j = k; j < rows; ++j) a[k][j] -= a[i][k] * a[i][j];
        }
    }
    row_kernels(T{}).substitute(a.view().transposed(), rows, false, a.from(0, rows), columns - rows);
}

/// The same steps in reverse. `s` comes with the gradient of `u` in its upper triangle, and is left with twice the
/// symmetric gradient of the matrix.
template <class T>
void reverse_factorization(MatrixView<T> u, Rows<T> s, Index size) {
    if (size > leaf_size) {
        const Index half = first_half(size);
        const Index rest = size - half;
        const Rows<T> corner = s.from(0, half);
        reverse_factorization(u.from(half, half), s.from(half, half), rest);
        subtract_product(half, rest, rest, u.from(0, half), s.from(half, half).view(), corner);
        Triangular<T>::solve(u, half, {.upper = true}, corner, rest);
        row_kernels(T{}).copy(corner.view().transposed(), rest, half, s.from(half, 0));
        subtract_upper_product(half, half, rest, u.from(0, half), s.from(half, 0).view(), s);
        return reverse_factorization(u, s, half);
    }
    for (Index i = size - 1; i >= 0; --i) {
        const auto factor = [&](Index k) { return *u.from(i, k).data; };
        for (Index k = i + 1; k < size; ++k) {
            for (Index j = i + 1; j < size; ++j) s[i][j] -= factor(k) * s[k][j];
        }
        for (Index j = i + 1; j < size; ++j) {
            s[j][i] = s[i][j] /= factor(i);
            s[i][i] -= factor(j) * s[i][j];
        }
        s[i][i] /= factor(i);
    }
}

/// Eliminates `count` columns from `first` on, with partial pivoting. Rows are swapped whole.
template <class T>
void eliminate_columns(const Lu<T>& lu, Index first, Index count) {
    const Rows<T> a = lu.factors.from(first, first);
    const Index rows = lu.size - first;
    if (count > line_elements<T>) {
        const Index half = first_half(count, line_elements<T>);
        eliminate_columns(lu, first, half);
        Triangular<T>::solve(a.view(), half, {.unit_diagonal = true}, a.from(0, half), count - half);
        subtract_product(rows - half, count - half, half, a.from(half, 0).view(), a.from(0, half).view(),
                         a.from(half, half));
        return eliminate_columns(lu, first + half, count - half);
    }
    Index best = 0;
    for (Index i = 1; i < rows; ++i) {
        if (std::abs(a[i][0]) > std::abs(a[best][0])) best = i;
    }
    for (Index j = 0; j < count; ++j) {
        if (best != j) {
            std::swap_ranges(lu.factors[first + j], lu.factors[first + j] + lu.size, lu.factors[first + best]);
            std::swap(lu.order[first + j], lu.order[first + best]);
        }
        best = j + row_kernels(T{}).eliminate(a.from(j, 0), rows - j, j);
    }
}

/// Scales the rows if they need it, and returns the largest magnitude.
template <class T>
T level_rows(const Lu<T>& lu) {
    const RowKernels<T>& kernels = row_kernels(T{});
    const std::span scales(lu.scales, lu.scales + lu.size);
    for (Index i = 0; i < lu.size; ++i) lu.scales[i] = kernels.largest(lu.factors[i], lu.size);
    const auto [least, most] = std::ranges::minmax(scales);
    std::ranges::fill(scales, 1);
    if (are_level(least, most)) return most;
    find_row_scales(lu.factors.view(), lu.size, lu.scales);
    for (Index i = 0; i < lu.size; ++i) kernels.scale(lu.factors[i], lu.scales[i], lu.size);
    return kernels.largest(lu.factors.data, lu.size * lu.factors.stride);
}

template <class T>
void solve_with_factors(const Lu<T>& lu, bool transposed, Rows<T> x, Index columns) {
    const MatrixView<T> factors = transposed ? lu.factors.view().transposed() : lu.factors.view();
    Triangular<T>::solve(factors, lu.size, {.upper = false, .unit_diagonal = !transposed}, x, columns);
    Triangular<T>::solve(factors, lu.size, {.upper = true, .unit_diagonal = transposed}, x, columns);
}

}  // namespace

template <class T>
void find_row_scales(MatrixView<T> a, Index size, T* scales) {
    const auto largest = [&](const auto& magnitude) {
        double most = std::numeric_limits<double>::min();
        for (Index k = 0; k < size; ++k) most = std::max(most, magnitude(k));
        return std::min(most, std::numeric_limits<double>::max());
    };
    const auto entry = [&](Index i, Index j) -> double { return std::abs(*a.from(i, j).data); };
    const Scratch<double> rows(size);
    const Scratch<double> columns(size);
    Index excess = 0;
    for (Index k = 0; k < size; ++k) {
        rows[k] = largest([&](Index j) { return entry(k, j); });
        columns[k] = largest([&](Index i) { return entry(i, k); });
        excess += std::ilogb(rows[k]) - std::ilogb(columns[k]);
    }
    // Both products of maxima bound the determinant. Where the columns give the tighter bound, it is they that differ
    // in scale. That is harmless, but it must not be mistaken for a scale of the rows.
    const bool by_columns = excess > 8;
    PoolVector<int> exponents;
    int top = std::numeric_limits<int>::min();
    for (Index i = 0; i < size; ++i) {
        exponents.push_back(
            std::ilogb(by_columns ? largest([&](Index j) { return entry(i, j) / columns[j]; }) : rows[i]));
        top = std::max(top, std::ilogb(rows[i]) - exponents.back());
    }
    // The rows meet midway, unless that puts the largest entry near an end of the range.
    const auto [least, most] = std::ranges::minmax(exponents);
    constexpr int limit = std::numeric_limits<T>::max_exponent - 2;
    const int level = std::clamp(top + (least + most) / 2, -limit / 2, limit - 10) - top;
    std::ranges::transform(exponents, scales,
                           [&](int own) { return std::ldexp(T{1}, std::clamp(level - own, -limit, limit)); });
}

template <class T>
void Triangular<T>::solve(MatrixView<T> a, Index size, Triangle triangle, Rows<T> x, Index columns) {
    if (size <= leaf_size) {
        if (triangle.upper) {  // Read backwards, it is a lower one.
            a = {a.from(size - 1, size - 1).data, -a.row_stride, -a.column_stride};
            x = {x[size - 1], -x.stride};
        }
        return row_kernels(T{}).substitute(a, size, triangle.unit_diagonal, x, columns);
    }
    const Index half = first_half(size);
    const Index early = triangle.upper ? half : 0;
    const Index late = half - early;
    const Index early_size = triangle.upper ? size - half : half;
    solve(a.from(early, early), early_size, triangle, x.from(early, 0), columns);
    subtract_product(size - early_size, columns, early_size, a.from(late, early), x.from(early, 0).view(),
                     x.from(late, 0));
    solve(a.from(late, late), size - early_size, triangle, x.from(late, 0), columns);
}

template <class T>
T Triangular<T>::cholesky(MatrixView<T> a, Index size, Rows<T> l) {
    const Workspace<T> u(a.transposed(), size, size);
    factorize_rows<T>(u, size, size);
    T least = 1;
    for (Index i = 0; i < size; ++i) {
        if (!(u[i][i] > 0)) return 0;
        least = std::min(least, u[i][i] / *a.from(i, i).data * u[i][i]);
        std::fill_n(u[i], i, T{0});
    }
    row_kernels(T{}).copy(u.view().transposed(), size, size, l);
    return least;
}

template <class T>
void Triangular<T>::cholesky_backward(MatrixView<T> l, MatrixView<T> l_grad, Index size, Rows<T> a_grad) {
    const Workspace<T> s(l_grad.transposed(), size, size);
    reverse_factorization<T>(l.transposed(), s, size);
    for (Index i = 0; i < size; ++i) std::transform(s[i], s[i] + size, a_grad[i], [](T twice) { return twice / 2; });
}

template <class T>
T Lu<T>::factorize(MatrixView<T> a) const {
    row_kernels(T{}).copy(a, size, size, factors);
    for (Index i = 0; i < size; ++i) std::fill(factors[i] + size, factors[i + 1], T{0});
    std::iota(order, order + size, 0);
    const T level = level_rows(*this);
    eliminate_columns(*this, 0, size);

    // The inverse stretches nearly every vector by about its own norm. A few without a pattern cost as much as one.
    constexpr Index probes = 4;
    const Workspace<T> x(size, probes);
    std::uint32_t state = 1;
    for (Index i = 0; i < size * probes; ++i) {
        state = state * 1664525 + 1013904223;
        x[i / probes][i % probes] = level * (static_cast<T>(state >> 8) * T{0x1p-23} - 1);
    }
    solve_with_factors<T>(*this, false, x, probes);
    T squares = 0;
    for (Index i = 0; i < size; ++i) squares += std::inner_product(x[i], x[i] + probes, x[i], T{0});
    return std::sqrt(squares);
}

template <class T>
void Lu<T>::solve(MatrixView<T> b, Index columns, bool transposed, Rows<T> x) const {
    const Workspace<T> work(size, columns);
    if (transposed) {
        row_kernels(T{}).copy(b, size, columns, work);
    } else {
        for (Index i = 0; i < size; ++i) {
            for (Index j = 0; j < columns; ++j) work[i][j] = *b.from(order[i], j).data * scales[order[i]];
        }
    }
    solve_with_factors<T>(*this, transposed, work, columns);
    if (!transposed) return row_kernels(T{}).copy(work.view(), size, columns, x);
    for (Index i = 0; i < size; ++i) {
        for (Index j = 0; j < columns; ++j) x[order[i]][j] = work[i][j] * scales[order[i]];
    }
}

template <class T>
void Lu<T>::invert(Rows<T> inverse) const {
    const Workspace<T> x(size, size);
    for (Index i = 0; i < size; ++i) x[i][i] = scales[order[i]];
    // The inverse of `l` is triangular too, so each strip of its columns starts at the diagonal.
    const Index strip = first_half(size / 4 + 1);
    for (Index at = 0; at < size; at += strip) {
        Triangular<T>::solve(factors.from(at, at).view(), size - at, {.unit_diagonal = true}, x.from(at, at),
                             std::min(strip, size - at));
    }
    Triangular<T>::solve(factors.view(), size, {.upper = true}, x, size);
    for (Index i = 0; i < size; ++i) {
        for (Index j = 0; j < size; ++j) inverse[i][order[j]] = x[i][j];
    }
}

template <class T>
Unbounded Lu<T>::determinant() const {
    Unbounded product(1);
    PoolVector<Index> places(order, order + size);
    for (Index i = 0; i < size; ++i) {
        product *= factors[i][i];
        product *= 1.0 / scales[i];
        for (Index* const place = places.data(); place[i] != i; product *= -1) std::swap(place[i], place[place[i]]);
    }
    return product;
}

template void find_row_scales(MatrixView<float>, Index, float*);
template void find_row_scales(MatrixView<double>, Index, double*);
template struct Triangular<float>;
template struct Triangular<double>;
template struct Lu<float>;
template struct Lu<double>;

}  // namespace spool::detail
