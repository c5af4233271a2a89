#include "linalg/kernels/orthogonal.hpp"

#include "linalg/kernels/reflectors.hpp"

namespace spool::detail {
namespace {

constexpr double epsilon = std::numeric_limits<double>::epsilon();

/// Scales a matrix so that its squares are as large as they safely can be, which leaves the most room for its small
/// entries. Returns the factor, a power of two, or NaN if the matrix is not finite.
double scale_up(Rows<double> a, Index rows, Index columns) {
    const double largest = row_kernels(0.0).largest(a.data, (rows - 1) * a.stride + columns);
    const double factor = std::isnan(largest) ? largest : 0x1p400 / std::max(power_below(largest), 0x1p-600);
    for (Index i = 0; i < rows; ++i) row_kernels(0.0).scale(a[i], factor, columns);
    return factor;
}

void mirror_upper_triangle(Rows<double> a, Index size) {
    for (Index i = 0; i < size; ++i) {
        for (Index j = 0; j < i; ++j) a[i][j] = a[j][i];
    }
}

/// The sign of the entry with the largest magnitude.
double direction_of(const double* x, Index count) {
    const double largest = row_kernels(0.0).largest(x, count);
    return std::find(x, x + count, largest) == x + count ? -1 : 1;
}

/// Reduces a symmetric matrix by reflections from both sides, which take its place.
void reduce_to_tridiagonal(Rows<double> a, Index size, const Reflectors<double>& reflectors, Tridiagonal result) {
    // A reflection subtracts v · wᵀ + w · vᵀ. That waits for the next one's pass over the matrix.
    const Workspace<double> room(2, size);
    double* w = room[0];
    double* product = room[1];
    const double* v = w;
    for (Index j = 0; j < size; ++j) {
        double* const row = a[j];
        for (Index i = j; i < size; ++i) row[i] -= v[j] * w[i] + w[j] * v[i];
        result.diagonal[j] = row[j];
        if (j + 1 == size) break;
        result.beside[j] = reflectors.make(j);
        std::fill_n(product, size, 0.0);
        row_kernels(0.0).update_and_multiply({a, j + 1, size, v, w, row, product});
        std::fill_n(product, j + 1, 0.0);
        const double tau = reflectors.tau(j);
        const double excess = tau / 2 * row_kernels(0.0).dot(product, row, size);
        for (Index i = j + 1; i < size; ++i) product[i] = tau * (product[i] - excess * row[i]);
        std::swap(w, product);
        v = row;
    }
}

/// Writes the eigenvalues of a symmetric matrix that was scaled up, in no order. Rows of zeros in `vectors` get their
/// eigenvectors.
void find_spectrum(Rows<double> a, Index size, double* values, Rows<double> vectors) {
    const Scratch<double> beside(size);
    const Reflectors<double> reflectors(a, size - 1, size, 1);
    reduce_to_tridiagonal(a, size, reflectors, {values, beside.data()});
    diagonalize({values, beside.data()}, size, vectors);
    if (vectors.data) reflectors.apply_in_reverse(vectors, size);
}

/// Makes the reflectors [first, end) from the rows of `columns`, and moves the entries above the diagonal to `r`.
template <class T>
void reduce_columns(const Reflectors<T>& reflectors, Rows<T> columns, Index first, Index end, Rows<T> r) {
    if (end - first > leaf_size) {
        const Index middle = first + first_half(end - first);
        reduce_columns(reflectors, columns, first, middle, r);
        reflectors.apply(first, middle, false, columns.from(middle, 0), end - middle);
        return reduce_columns(reflectors, columns, middle, end, r);
    }
    for (Index j = first; j < end; ++j) {
        for (Index i = 0; i < j; ++i) r[i][j] = columns[j][i];
        r[j][j] = reflectors.make(j);
        reflectors.apply(j, j + 1, false, columns.from(j + 1, 0), end - j - 1);
    }
}

/// Rotates pairs of the `count` rows until their first `length` entries are orthogonal. Rows whose lengths have a
/// product above `apart` are known to be so already.
void orthogonalize_rows(Rows<double> x, Index count, Index length, Index columns, double tolerance, double apart,
                        double* lengths) {
    const RowKernels<double>& kernels = row_kernels(0.0);
    for (Index i = 0; i < count; ++i) lengths[i] = length_of(x[i], length);
    const double negligible = epsilon * epsilon * *std::max_element(lengths, lengths + count);
    const Scratch<int> last_rotated(count);
    std::fill_n(last_rotated.data(), count, 0);
    bool rotated = true;
    for (int sweep = 0; rotated && sweep < 60; ++sweep) {
        rotated = false;
        for (Index i = 0; i < count; ++i) {
            for (Index j = i + 1; j < count; ++j) {
                if (std::max(last_rotated[i], last_rotated[j]) < sweep - 1) continue;
                const double both = lengths[i] * lengths[j];
                if (both > apart || std::min(lengths[i], lengths[j]) <= negligible) continue;
                const double overlap = kernels.dot(x[i], x[j], length);
                if (std::abs(overlap) <= tolerance * both) continue;
                const double gap = (lengths[i] - lengths[j]) * (lengths[i] + lengths[j]) / (2 * overlap);
                const double tangent = std::copysign(1 / (std::abs(gap) + std::sqrt(1 + gap * gap)), gap);
                const double cosine = 1 / std::sqrt(1 + tangent * tangent);
                const Rotation turn{cosine, cosine * tangent};
                kernels.rotate(&turn, 1, {x[i], (j - i) * x.stride}, columns);
                lengths[i] = length_of(x[i], length);
                lengths[j] = length_of(x[j], length);
                last_rotated[i] = last_rotated[j] = sweep;
                rotated = true;
            }
        }
    }
}

/// Whether so many rows are so far below the square `resolved` that rotating them would take many sweeps. `squares`
/// holds their squared lengths, negated. For a random square matrix the work comes to about `count / 4`.
bool needs_many_sweeps(const double* squares, Index count, double resolved) {
    double work = 0;
    for (Index i = 0; i < count; ++i) {
        if (-squares[i] < resolved) work += 1 - std::log(std::max(-squares[i] / resolved, epsilon));
    }
    return work > 12 + static_cast<double>(count) / 3;
}

/// Completes `count` orthogonal rows, of which the last may be zero, to an orthonormal basis of `rows` rows.
void complete_basis(Rows<double> basis, Index count, Index rows, Index length) {
    const Workspace<double> q(length, rows);
    const Workspace<double> r(rows, count);
    householder_qr(basis.view().transposed(), length, count, rows, Rows<double>(q), Rows<double>(r));
    row_kernels(0.0).copy(q.view().transposed(), rows, length, basis);
    for (Index i = 0; i < count; ++i) row_kernels(0.0).scale(basis[i], r[i][i] < 0 ? -1 : 1, length);
}

}  // namespace

template <class T>
void householder_qr(MatrixView<T> a, Index m, Index n, Index inner, Rows<T> q, Rows<T> r) {
    const RowKernels<T>& kernels = row_kernels(T{});
    const Index count = std::min(m, n);
    const Workspace<T> columns(a.transposed(), n, m);
    // Scaling a column only scales that of `r`.
    const Scratch<T> powers(n);
    for (Index j = 0; j < n; ++j) {
        powers[j] = power_below(kernels.largest(columns[j], m));
        kernels.scale(columns[j], 1 / powers[j], m);
    }
    for (Index i = 0; i < inner; ++i) std::fill_n(r[i], n, T{0});
    const Reflectors<T> reflectors(columns, count, m);
    for (Index first = 0; first < count; first += reflectors.block()) {
        const Index end = std::min(first + reflectors.block(), count);
        reduce_columns<T>(reflectors, columns, first, end, r);
        reflectors.apply(first, end, false, columns.from(end, 0), n - end);
    }
    kernels.copy(columns.from(count, 0).view().transposed(), count, n - count, r.from(0, count));
    for (Index i = 0; i < count; ++i) std::transform(r[i], r[i] + n, powers.data(), r[i], std::multiplies<>());

    const Workspace<T> basis(inner, m);
    for (Index i = 0; i < inner; ++i) basis[i][i] = 1;
    reflectors.apply_in_reverse(basis, inner, true);
    kernels.copy(basis.view().transposed(), m, inner, q);
}

template void householder_qr(MatrixView<float>, Index, Index, Index, Rows<float>, Rows<float>);
template void householder_qr(MatrixView<double>, Index, Index, Index, Rows<double>, Rows<double>);

bool symmetric_eigen(MatrixView<double> a, Index size, double* values, Rows<double> vectors) {
    const Workspace<double> work(a.transposed(), size, size);
    mirror_upper_triangle(work, size);
    const double factor = scale_up(work, size, size);
    if (std::isnan(factor)) return false;
    const Scratch<double> found(size);
    const Workspace<double> basis(vectors.data ? size : 0, size);
    find_spectrum(work, size, found.data(), vectors.data ? Rows<double>(basis) : vectors);

    const PoolVector<Index> order = sorted_order(found.data(), size);
    for (Index i = 0; const Index from : order) {
        if (vectors.data) {
            std::copy_n(basis[from], work.stride, work[i]);
            row_kernels(0.0).scale(work[i], direction_of(work[i], size), size);
        }
        values[i++] = found[from] / factor;
    }
    if (vectors.data) row_kernels(0.0).copy(work.view().transposed(), size, size, vectors);
    return true;
}

bool singular_values(MatrixView<double> a, Index m, Index n, const SvdRequest& request) {
    const RowKernels<double>& kernels = row_kernels(0.0);
    const bool wide = n > m;
    const Index count = std::min(m, n);
    const Index length = std::max(m, n);
    const Workspace<double> given(wide ? a : a.transposed(), count, length);
    const double factor = count > 0 ? scale_up(given, count, length) : 1;
    if (std::isnan(factor)) return false;

    // Each row holds a long vector, and after it the short one that says which mix of the given rows it is.
    const Index split = ceil_div(length, line_elements<double>) * line_elements<double>;
    const Workspace<double> pairs(count, split + count);
    const Rows<double> mixes = pairs.from(0, split);
    const Scratch<double> lengths(count);
    const double tolerance = std::max(8 * std::sqrt(length) * epsilon, request.epsilon / 16);
    double apart = std::numeric_limits<double>::infinity();
    bool is_graded = false;
    if (count > 12) {
        // Jacobi's method is accurate but takes many sweeps. Mixed by the eigenvectors of their products, the rows are
        // nearly orthogonal already: all but the short ones are so within rounding.
        const Workspace<double> products(count, count);
        subtract_upper_product<double>(count, count, length, given.view(), given.view().transposed(), products);
        mirror_upper_triangle(products, count);
        const double again = scale_up(products, count, count);
        find_spectrum(products, count, lengths.data(), mixes);
        const double largest = -*std::min_element(lengths.data(), lengths.data() + count);
        is_graded = needs_many_sweeps(lengths.data(), count, largest * std::min(1.0 / 256, epsilon / tolerance));
        apart = is_graded ? -1 : largest / again * static_cast<double>(length) * epsilon / tolerance;
    } else {
        kernels.copy(given.view(), count, length, pairs);
        for (Index i = 0; i < count; ++i) mixes[i][i] = 1;
    }
    // The mixed rows of a graded matrix are right to the root of epsilon. That is enough for `f32`, whose rows are
    // not rotated at all, and only made orthogonal below. For `f64` the work starts anew.
    const bool starts_anew = is_graded && request.epsilon < std::sqrt(epsilon);
    if (starts_anew) {
        std::fill_n(pairs.data, count * pairs.stride, 0.0);
        decompose_by_bidiagonal(given, count, length, lengths.data(), request.u.data ? mixes : Rows<double>{}, pairs);
    } else if (count > 0) {
        if (count > 12) gemm(Gemm<double>{count, split, count, mixes.view(), given.view(), pairs.data, pairs.stride});
        orthogonalize_rows(pairs, count, length, request.u.data ? split + count : length, tolerance, apart,
                           lengths.data());
    }

    const PoolVector<Index> order = sorted_order(lengths.data(), count, -1);
    std::ranges::transform(order, request.s, [&](Index i) { return lengths[i] / factor; });
    if (!request.u.data) return true;

    const Index long_count = request.full ? length : count;
    const Workspace<double> long_vectors(long_count, length);
    const Workspace<double> short_vectors(count, count);
    bool is_complete = long_count == count && (starts_anew || !is_graded);
    for (Index i = 0; const Index from : order) {
        const double norm = starts_anew ? 1 : lengths[from];
        const bool counts = starts_anew || norm > 2 * epsilon * epsilon * count * lengths[order[0]];
        const double sign = direction_of(mixes[from], count);
        std::copy_n(pairs[from], length, long_vectors[i]);
        std::copy_n(mixes[from], count, short_vectors[i]);
        kernels.scale(long_vectors[i], counts ? sign / norm : 0, length);
        kernels.scale(short_vectors[i++], sign, count);
        is_complete &= counts;
    }
    if (!is_complete) complete_basis(long_vectors, count, long_count, length);
    kernels.copy((wide ? short_vectors : long_vectors).view().transposed(), m, wide ? count : long_count, request.u);
    kernels.copy((wide ? long_vectors : short_vectors).view(), wide ? long_count : count, n, request.vh);
    return true;
}

}  // namespace spool::detail
