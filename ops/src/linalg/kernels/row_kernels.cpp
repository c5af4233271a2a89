#include "linalg/kernels/row_kernels.hpp"

#include <cmath>

#define HWY_TARGET_INCLUDE "linalg/kernels/row_kernels.cpp"
#include "support/kernels/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

template <class T>
constexpr int line_vectors = line_elements<T> / lanes<T>;

/// Calls `body(vectors, at)` on strips of columns: wide ones, which have enough independent work, and then the rest.
template <class T, class Body>
HWY_INLINE void for_strips(Index columns, const Body& body) {
    Index at = 0;
    for (; at + 3 * lanes<T> < columns; at += 4 * lanes<T>) body(std::integral_constant<int, 4>(), at);
    for (; at < columns; at += lanes<T>) body(std::integral_constant<int, 1>(), at);
}

template <class T>
void copy(MatrixView<T> from, Index rows, Index columns, Rows<T> to) {
    copy_matrix(from, rows, columns, to.data, to.stride);
}

template <class T>
T largest(const T* x, Index count) {
    const Tag<T> d;
    Vec<T> most = hn::Zero(d);
    auto finite = hn::Eq(most, most);
    for (Index at = 0; at < count; at += lanes<T>) {
        const Vec<T> magnitude = hn::Abs(hn::Load(d, x + at));
        most = hn::Max(most, magnitude);
        finite = hn::And(finite, hn::Le(magnitude, hn::Set(d, std::numeric_limits<T>::max())));
    }
    return hn::AllTrue(d, finite) ? hn::GetLane(hn::MaxOfLanes(d, most)) : std::numeric_limits<T>::quiet_NaN();
}

template <class T>
HWY_NOINLINE T dot(const T* x, const T* y, Index count) {
    const Tag<T> d;
    // Even and odd lines have sums of their own, so that fewer additions wait for each other.
    constexpr int parts = 2 * line_vectors<T>;
    Vec<T> sums[parts];
    for (Vec<T>& sum : sums) sum = hn::Zero(d);
    const auto add = [&](Index at, int vectors) HWY_ATTR {
        for (int i = 0; i < vectors; ++i, at += lanes<T>)
            sums[i] = hn::MulAdd(hn::Load(d, x + at), hn::Load(d, y + at), sums[i]);
    };
    Index at = 0;
    for (; at + line_elements<T> < count; at += 2 * line_elements<T>) add(at, parts);
    if (at < count) add(at, parts / 2);
#pragma GCC unroll 5
    for (int half = parts / 2; half > 0; half /= 2) {
        for (int i = 0; i < half; ++i) sums[i] = sums[i] + sums[i + half];
    }
    return fold_lanes(d, sums[0]);
}

template <class T>
void scale(T* x, T factor, Index count) {
    const Tag<T> d;
    for (Index at = 0; at < count; at += lanes<T>) hn::Store(hn::Load(d, x + at) * hn::Set(d, factor), d, x + at);
}

template <class T>
void add_multiple(T* y, T factor, const T* x, Index count) {
    const Tag<T> d;
    for (Index at = 0; at < count; at += lanes<T>)
        hn::Store(hn::MulAdd(hn::Set(d, factor), hn::Load(d, x + at), hn::Load(d, y + at)), d, y + at);
}

template <class T>
void substitute(MatrixView<T> lower, Index size, bool unit_diagonal, Rows<T> x, Index columns) {
    const Tag<T> d;
    for_strips<T>(columns, [=](auto vectors, Index at) HWY_ATTR {
        for (Index i = 0; i < size; ++i) {
            Vec<T> sums[vectors()];
            for (int v = 0; v < vectors; ++v) sums[v] = hn::Load(d, x[i] + at + v * lanes<T>);
            for (Index j = 0; j < i; ++j) {
                const Vec<T> factor = hn::Set(d, *lower.from(i, j).data);
                for (int v = 0; v < vectors; ++v)
                    sums[v] = hn::NegMulAdd(factor, hn::Load(d, x[j] + at + v * lanes<T>), sums[v]);
            }
            for (int v = 0; v < vectors && !unit_diagonal; ++v) sums[v] = sums[v] / hn::Set(d, *lower.from(i, i).data);
            for (int v = 0; v < vectors; ++v) hn::Store(sums[v], d, x[i] + at + v * lanes<T>);
        }
    });
}

template <class T>
Index eliminate(Rows<T> lines, Index rows, Index column) {
    const Tag<T> d;
    const T pivot = lines[0][column] == 0 ? 1 : lines[0][column];  // Below a zero there are only zeros.
    const Index next = std::min(column + 1, line_elements<T> - 1);
    Vec<T> top[line_vectors<T>];
    for (int v = 0; v < line_vectors<T>; ++v) {
        const auto done = hn::FirstN(d, static_cast<std::size_t>(std::max<Index>(column + 1 - v * lanes<T>, 0)));
        top[v] = hn::IfThenZeroElse(done, hn::Load(d, lines[0] + v * lanes<T>));
    }
    Index best = 1;
    T most = 0;
    for (Index i = 1; i < rows; ++i) {
        T* const line = lines[i];
        const T multiplier = line[column] / pivot;
        for (int v = 0; v < line_vectors<T>; ++v) {
            hn::Store(hn::NegMulAdd(hn::Set(d, multiplier), top[v], hn::Load(d, line + v * lanes<T>)), d,
                      line + v * lanes<T>);
        }
        if (HWY_UNLIKELY(std::abs(line[next]) > most)) {
            most = std::abs(line[next]);
            best = i;
        }
        line[column] = multiplier;
    }
    return best;
}

template <class T>
void reflect(const T* v, T tau, Rows<T> x, Index rows, Index columns) {
    const Tag<T> d;
    // Each row's dot product is taken a row early, so that its latency hides behind the update of the row before.
    T next = rows > 0 ? dot(v, x[0], columns) : 0;
    for (Index i = 0; i < rows; ++i) {
        const Vec<T> share = hn::Set(d, tau * next);
        if (i + 1 < rows) next = dot(v, x[i + 1], columns);
        T* const row = x[i];
        for (Index at = 0; at < columns; at += lanes<T>)
            hn::Store(hn::NegMulAdd(share, hn::Load(d, v + at), hn::Load(d, row + at)), d, row + at);
    }
}

void rotate(const Rotation* rotations, Index count, Rows<double> x, Index columns) {
    const Tag<double> d;
    for_strips<double>(columns, [=](auto vectors, Index at) HWY_ATTR {
        Vec<double> upper[vectors()];
        for (int v = 0; v < vectors; ++v) upper[v] = hn::Load(d, x[0] + at + v * lanes<double>);
        for (Index i = 0; i < count; ++i) {
            const Vec<double> cosine = hn::Set(d, rotations[i].cosine);
            const Vec<double> sine = hn::Set(d, rotations[i].sine);
            for (int v = 0; v < vectors; ++v) {
                const Vec<double> lower = hn::Load(d, x[i + 1] + at + v * lanes<double>);
                hn::Store(hn::MulAdd(cosine, upper[v], sine * lower), d, x[i] + at + v * lanes<double>);
                upper[v] = hn::NegMulAdd(sine, upper[v], cosine * lower);
            }
        }
        for (int v = 0; v < vectors; ++v) hn::Store(upper[v], d, x[count] + at + v * lanes<double>);
    });
}

template <int rows>
HWY_INLINE void update_rows(const SymmetricStep step, Index row) {
    const Tag<double> d;
    Vec<double> v[rows], w[rows], next[rows];
    for (int r = 0; r < rows; ++r) {
        v[r] = hn::Set(d, step.v[row + r]);
        w[r] = hn::Set(d, step.w[row + r]);
        next[r] = hn::Set(d, step.next[row + r]);
    }
    for (Index at = step.first / line_elements<double> * line_elements<double>; at < step.end; at += lanes<double>) {
        const Vec<double> across_v = hn::Load(d, step.v + at);
        const Vec<double> across_w = hn::Load(d, step.w + at);
        Vec<double> sum = hn::Load(d, step.product + at);
        for (int r = 0; r < rows; ++r) {
            double* const a = step.a[row + r] + at;
            const Vec<double> updated = hn::NegMulAdd(w[r], across_v, hn::NegMulAdd(v[r], across_w, hn::Load(d, a)));
            hn::Store(updated, d, a);
            sum = hn::MulAdd(next[r], updated, sum);
        }
        hn::Store(sum, d, step.product + at);
    }
}

void update(const SymmetricStep& step) {
    Index row = step.first;
    for (; row + 3 <= step.end; row += 3) update_rows<3>(step, row);
    for (; row < step.end; ++row) update_rows<1>(step, row);
}

PoleSums pole_sums(const double* poles, const double* weights, Index count, double origin, double offset) {
    const Tag<double> d;
    // Sums of the total, the magnitude and both slopes, with a partial one for each place in a line.
    HWY_ALIGN double partial[4][line_elements<double>];
    for (Index part = 0; part < line_elements<double>; part += lanes<double>) {
        Vec<double> sums[] = {hn::Zero(d), hn::Zero(d), hn::Zero(d), hn::Zero(d)};
        for (Index at = part; at < count; at += line_elements<double>) {
            const Vec<double> distance = hn::Load(d, poles + at) - hn::Set(d, origin) - hn::Set(d, offset);
            const Vec<double> inverse = hn::Set(d, 1) / distance;
            const Vec<double> term = hn::Load(d, weights + at) * inverse;
            sums[0] = sums[0] + term;
            sums[1] = sums[1] + hn::Abs(term);
            sums[2] = hn::MulAdd(hn::Min(term, hn::Zero(d)), inverse, sums[2]);
            sums[3] = hn::MulAdd(hn::Max(term, hn::Zero(d)), inverse, sums[3]);
        }
        for (int i = 0; i < 4; ++i) hn::Store(sums[i], d, partial[i] + part);
    }
    return {fold_sums(partial[0]), fold_sums(partial[1]), fold_sums(partial[2]), fold_sums(partial[3])};
}

template <class T>
constexpr RowKernels<T> kernels{copy<T>,      largest<T>, dot<T>, scale<T>, add_multiple<T>, substitute<T>,
                                eliminate<T>, reflect<T>, rotate, update,   pole_sums};

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

SPOOL_DISPATCH_FLOATS(row_kernels, kernels)
