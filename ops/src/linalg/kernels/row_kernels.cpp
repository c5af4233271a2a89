#include "linalg/kernels/row_kernels.hpp"

#include <cmath>

#define HWY_TARGET_INCLUDE "linalg/kernels/row_kernels.cpp"
#include "support/kernels/pack-inl.hpp"
#include "support/kernels/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

template <class T>
constexpr int line_vectors = line_elements<T> / lanes<T>;

template <class T>
HWY_INLINE Pack<T> load(const T* from) {
    return Pack<T>::load(from);
}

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
    Pack<T> most = 0;
    Flags<T> finite = most == 0;
    for (Index at = 0; at < count; at += lanes<T>) {
        most = greater(most, abs(load(x + at)));
        finite = logical_and(finite, abs(load(x + at)) <= Pack<T>::Limits::max());
    }
    return all(finite) ? hn::GetLane(hn::MaxOfLanes(Tag<T>(), most.raw)) : Pack<T>::Limits::quiet_NaN();
}

template <class T>
HWY_NOINLINE T dot(const T* x, const T* y, Index count) {
    // Even and odd lines have sums of their own, so that fewer additions wait for each other.
    constexpr int parts = 2 * line_vectors<T>;
    Pack<T> sums[parts];
    for (Pack<T>& sum : sums) sum = 0;
    const auto add = [&](Index at, int vectors) HWY_ATTR {
        for (int i = 0; i < vectors; ++i, at += lanes<T>) sums[i] = fma(load(x + at), load(y + at), sums[i]);
    };
    Index at = 0;
    for (; at + line_elements<T> < count; at += 2 * line_elements<T>) add(at, parts);
    if (at < count) add(at, parts / 2);
#pragma GCC unroll 5
    for (int half = parts / 2; half > 0; half /= 2) {
        for (int i = 0; i < half; ++i) sums[i] = sums[i] + sums[i + half];
    }
    return fold_lanes(Tag<T>(), sums[0].raw);
}

template <class T>
void scale(T* x, T factor, Index count) {
    for (Index at = 0; at < count; at += lanes<T>) (load(x + at) * factor).store(x + at);
}

template <class T>
HWY_INLINE void add_multiple(T* y, T factor, const T* x, Index count) {
    for (Index at = 0; at < count; at += lanes<T>) fma(factor, load(x + at), load(y + at)).store(y + at);
}

template <class T>
void substitute(MatrixView<T> lower, Index size, bool unit_diagonal, Rows<T> x, Index columns) {
    for_strips<T>(columns, [=](auto vectors, Index at) HWY_ATTR {
        for (Index i = 0; i < size; ++i) {
            Pack<T> sums[vectors()];
            for (int v = 0; v < vectors; ++v) sums[v] = load(x[i] + at + v * lanes<T>);
            for (Index j = 0; j < i; ++j) {
                const Pack<T> factor = *lower.from(i, j).data;
                for (int v = 0; v < vectors; ++v) sums[v] = fnma(factor, load(x[j] + at + v * lanes<T>), sums[v]);
            }
            for (int v = 0; v < vectors && !unit_diagonal; ++v) sums[v] = sums[v] / *lower.from(i, i).data;
            for (int v = 0; v < vectors; ++v) sums[v].store(x[i] + at + v * lanes<T>);
        }
    });
}

template <class T>
Index eliminate(Rows<T> lines, Index rows, Index column) {
    const T pivot = lines[0][column] == 0 ? 1 : lines[0][column];  // Below a zero there are only zeros.
    const Index next = std::min(column + 1, line_elements<T> - 1);
    Pack<T> top[line_vectors<T>];
    for (int v = 0; v < line_vectors<T>; ++v) {
        const Flags<T> done{first_lanes<T>(std::max<Index>(column + 1 - v * lanes<T>, 0))};
        top[v] = where(done, 0, load(lines[0] + v * lanes<T>));
    }
    Index best = 1;
    T most = 0;
    for (Index i = 1; i < rows; ++i) {
        T* const line = lines[i];
        const T multiplier = line[column] / pivot;
        for (int v = 0; v < line_vectors<T>; ++v)
            fnma(multiplier, top[v], load(line + v * lanes<T>)).store(line + v * lanes<T>);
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
    // Each row's dot product is taken a row early, so that its latency hides behind the update of the row before.
    T next = rows > 0 ? dot(v, x[0], columns) : 0;
    for (Index i = 0; i < rows; ++i) {
        const T share = tau * next;
        if (i + 1 < rows) next = dot(v, x[i + 1], columns);
        add_multiple(x[i], -share, v, columns);
    }
}

void rotate(const Rotation* rotations, Index count, Rows<double> x, Index columns) {
    for_strips<double>(columns, [=](auto vectors, Index at) HWY_ATTR {
        Pack<double> upper[vectors()];
        for (int v = 0; v < vectors; ++v) upper[v] = load(x[0] + at + v * lanes<double>);
        for (Index i = 0; i < count; ++i) {
            const auto [cosine, sine] = rotations[i];
            for (int v = 0; v < vectors; ++v) {
                const Pack<double> lower = load(x[i + 1] + at + v * lanes<double>);
                fma(cosine, upper[v], sine * lower).store(x[i] + at + v * lanes<double>);
                upper[v] = fnma(sine, upper[v], cosine * lower);
            }
        }
        for (int v = 0; v < vectors; ++v) upper[v].store(x[count] + at + v * lanes<double>);
    });
}

template <int rows>
HWY_INLINE void update_rows(const SymmetricStep step, Index row) {
    Pack<double> v[rows], w[rows], next[rows];
    for (int r = 0; r < rows; ++r) {
        v[r] = step.v[row + r];
        w[r] = step.w[row + r];
        next[r] = step.next[row + r];
    }
    for (Index at = step.first / line_elements<double> * line_elements<double>; at < step.end; at += lanes<double>) {
        const Pack<double> across_v = load(step.v + at), across_w = load(step.w + at);
        Pack<double> sum = load(step.product + at);
        for (int r = 0; r < rows; ++r) {
            double* const a = step.a[row + r] + at;
            const Pack<double> updated = fnma(w[r], across_v, fnma(v[r], across_w, load(a)));
            updated.store(a);
            sum = fma(next[r], updated, sum);
        }
        sum.store(step.product + at);
    }
}

void update(const SymmetricStep& step) {
    Index row = step.first;
    for (; row + 3 <= step.end; row += 3) update_rows<3>(step, row);
    for (; row < step.end; ++row) update_rows<1>(step, row);
}

PoleSums pole_sums(const double* poles, const double* weights, Index count, double origin, double offset) {
    // Sums of the total, the magnitude and both slopes, with a partial one for each place in a line.
    HWY_ALIGN double partial[4][line_elements<double>];
    for (Index part = 0; part < line_elements<double>; part += lanes<double>) {
        Pack<double> sums[] = {0, 0, 0, 0};
        for (Index at = part; at < count; at += line_elements<double>) {
            const Pack<double> inverse = 1 / (load(poles + at) - origin - offset);
            const Pack<double> term = load(weights + at) * inverse;
            sums[0] = sums[0] + term;
            sums[1] = sums[1] + abs(term);
            sums[2] = fma(lesser(term, 0), inverse, sums[2]);
            sums[3] = fma(greater(term, 0), inverse, sums[3]);
        }
        for (int i = 0; i < 4; ++i) sums[i].store(partial[i] + part);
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
