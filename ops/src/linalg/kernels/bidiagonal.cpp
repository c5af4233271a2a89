// Golub and Kahan's method: reflections from both sides leave two lines, and the QR iteration clears one of them.
#include "linalg/kernels/orthogonal.hpp"
#include "linalg/kernels/reflectors.hpp"

namespace spool::detail {
namespace {

/// Leaves the diagonal `d` and the line `e` below it. The reflectors `right` are made in `a`, and `left` in `columns`.
void reduce_to_bidiagonal(Rows<double> a, Index count, Index length, const Reflectors<double>& right,
                          Rows<double> columns, const Reflectors<double>& left, double* d, double* e) {
    const RowKernels<double>& kernels = row_kernels(0.0);
    // A reflection from the left subtracts u · wᵀ. That waits for the next step's pass over the matrix.
    const Workspace<double> room(2, length);
    double* w = room[0];
    double* product = room[1];
    const double* u = columns[0];
    for (Index j = 0; j < count; ++j) {
        const Index from = line_start<double>(j);
        const Index width = length - from;
        kernels.add_multiple(a[j] + from, -u[j], w + from, width);
        d[j] = right.make(j);
        if (j + 1 == count) break;
        std::fill_n(product, length, 0.0);
        for (Index top = j + 1; top < count; top += 4) {  // A few rows at a time stay in the nearest cache.
            const Index end = std::min(top + 4, count);
            for (Index i = top; i < end; ++i) kernels.add_multiple(a[i] + from, -u[i], w + from, width);
            kernels.reflect(a[j] + from, right.tau(j), a.from(top, from), end - top, width);
            for (Index i = top; i < end; ++i) {
                columns[j][i] = a[i][j];
                if (i > j + 1) kernels.add_multiple(product + from, a[i][j], a[i] + from, width);
            }
        }
        e[j] = left.make(j);
        kernels.scale(product + from, left.tau(j) == 0 ? 0 : -1 / e[j], width);
        kernels.add_multiple(product + from, left.tau(j), a[j + 1] + from, width);
        std::swap(w, product);
        u = columns[j];
    }
}

/// Sets `turn` to the rotation that clears `y`, and returns what it makes of `x`.
double rotate_onto_first(double x, double y, Rotation& turn) {
    const double squares = x * x + y * y;
    if (squares < 0x1p-1000) {
        turn = {1, 0};
        return x;
    }
    const double length = std::sqrt(squares);
    const double inverse = 1 / squares;  // The root and the division run side by side.
    turn = {x * inverse * length, y * inverse * length};
    return length;
}

/// One implicit QR step on the rows [0, last], with Wilkinson's shift.
void step_with_shift(double* d, double* e, Index last, Rotation* left, Rotation* right) {
    const double outer = std::abs(d[last - 1]) + std::abs(d[last]);
    const double inner = std::abs(d[last - 1]) - std::abs(d[last]);
    const double link = e[last - 1] * e[last - 1];
    const double larger = (std::sqrt(outer * outer + link) + std::sqrt(inner * inner + link)) / 2;
    const double shift = std::abs(d[last - 1] * d[last]) / larger;
    double x = (d[0] - shift) * (d[0] + shift) / d[0];
    double bulge = e[0];
    for (Index k = 0; k < last; ++k) {
        const double before = rotate_onto_first(x, bulge, left[k]);
        if (k > 0) e[k - 1] = before;
        const auto [c, s] = left[k];
        const double beside = c * e[k] - s * d[k];
        const double next = c * d[k + 1];
        d[k] = rotate_onto_first(c * d[k] + s * e[k], s * d[k + 1], right[k]);
        x = right[k].cosine * beside + right[k].sine * next;
        d[k + 1] = right[k].cosine * next - right[k].sine * beside;
        if (k + 1 == last) break;
        bulge = right[k].sine * e[k + 1];
        e[k + 1] *= right[k].cosine;
    }
    e[last - 1] = x;
}

/// Demmel and Kahan's step. It moves a zero of the diagonal, where a shift would get lost, to the end.
void step_without_shift(double* d, double* e, Index last, Rotation* left, Rotation* right) {
    Rotation first{1, 0};
    Rotation second{1, 0};
    for (Index k = 0; k < last; ++k) {
        const double length = rotate_onto_first(d[k] * first.cosine, e[k], first);
        if (k > 0) e[k - 1] = second.sine * length;
        d[k] = rotate_onto_first(second.cosine * length, d[k + 1] * first.sine, second);
        left[k] = first;
        right[k] = second;
    }
    e[last - 1] = d[last] * first.cosine * second.sine;
    d[last] *= first.cosine * second.cosine;
}

void diagonalize_bidiagonal(double* d, double* e, Index count, Rows<double> short_vectors, Rows<double> long_vectors) {
    const double largest = std::max(row_kernels(0.0).largest(d, count), row_kernels(0.0).largest(e, count));
    const auto is_negligible = [=](double x) {
        return std::abs(x) <= std::numeric_limits<double>::epsilon() * largest;
    };
    const Scratch<Rotation> left(count);
    const Scratch<Rotation> right(count);
    // A value takes about two steps. The bound only rules out an endless loop.
    for (Index last = count - 1, steps = 0; last > 0 && steps < 100 * count; ++steps) {
        Index first = last;
        while (first > 0 && !is_negligible(e[first - 1])) --first;
        if (first == last) {
            --last;
            continue;
        }
        const auto step = std::any_of(d + first, d + last + 1, is_negligible) ? step_without_shift : step_with_shift;
        step(d + first, e + first, last - first, left.data(), right.data());
        if (!short_vectors.data) continue;
        row_kernels(0.0).rotate(left.data(), last - first, short_vectors.from(first, 0), count);
        row_kernels(0.0).rotate(right.data(), last - first, long_vectors.from(first, 0), count);
    }
}

}  // namespace

void decompose_by_bidiagonal(Rows<double> a, Index count, Index length, double* values, Rows<double> short_vectors,
                             Rows<double> long_vectors) {
    const Workspace<double> columns(count, count);
    const Workspace<double> lines(2, count);
    const Reflectors<double> right(a, count, length);
    const Reflectors<double> left(columns, count - 1, count, 1);
    reduce_to_bidiagonal(a, count, length, right, columns, left, lines[0], lines[1]);
    for (Index i = 0; short_vectors.data && i < count; ++i) short_vectors[i][i] = long_vectors[i][i] = 1;
    diagonalize_bidiagonal(lines[0], lines[1], count, short_vectors, long_vectors);
    for (Index i = 0; i < count; ++i) {
        values[i] = std::abs(lines[0][i]);
        if (short_vectors.data && lines[0][i] < 0) row_kernels(0.0).scale(long_vectors[i], -1, count);
    }
    if (!short_vectors.data) return;
    left.apply_in_reverse(short_vectors, count);
    right.apply_in_reverse(long_vectors, count);
}

}  // namespace spool::detail
