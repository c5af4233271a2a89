#include "linalg/kernels/small_matrices.hpp"

#define HWY_TARGET_INCLUDE "linalg/kernels/small_matrices.cpp"
#include "support/kernels/pack-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

constexpr Index group_size = lanes<double>;

/// One entry of each matrix in a group.
using Entry = Pack<double>;

HWY_INLINE double& lane(Entry& entry, Index k) { return reinterpret_cast<double*>(&entry)[k]; }

/// The matrices [first, first + count). Lanes past them repeat the last.
struct Group {
    Index first, count;

    template <class T>
    HWY_NOINLINE void load(MatrixStack<T> from, Index rows, Index columns, Rows<Entry> to) const {
        const T* starts[group_size];
        for (Index k = 0; k < group_size; ++k) starts[k] = from[first + std::min(k, count - 1)].data;
        for (Index i = 0; i < rows; ++i) {
            for (Index j = 0; j < columns; ++j) {
                const Index at = i * from.first.row_stride + j * from.first.column_stride;
                for (Index k = 0; k < group_size; ++k) lane(to[i][j], k) = starts[k][at];
            }
        }
    }

    template <class T>
    HWY_NOINLINE void store(Rows<Entry> from, Index rows, Index columns, T* to) const {
        to += first * rows * columns;
        for (Index k = 0; k < count; ++k) {
            for (Index i = 0; i < rows; ++i) {
                for (Index j = 0; j < columns; ++j) *to++ = static_cast<T>(lane(from[i][j], k));
            }
        }
    }
};

// The next three work on square matrices of `size` rows, with their right-hand sides in further columns.

/// Scales the rows of those matrices that need it, and divides `determinants` by the scales.
HWY_NOINLINE void level_rows(Rows<Entry> a, Index size, Unbounded* determinants, Index count) {
    Entry least = HUGE_VAL, most = 0;
    for (Index i = 0; i < size; ++i) {
        Entry largest = 0;
        for (Index j = 0; j < size; ++j) largest = greater(largest, abs(a[i][j]));
        least = lesser(least, largest);
        most = greater(most, largest);
    }
    for (Index k = 0; k < count; ++k) {
        if (are_level(lane(least, k), lane(most, k))) continue;
        double scales[small_size];
        find_row_scales<double>({&lane(*a.data, k), a.stride * group_size, group_size}, size, scales);
        for (Index i = 0; i < size; ++i) {
            for (Index j = 0; j < a.stride; ++j) lane(a[i][j], k) *= scales[i];
            if (determinants) determinants[k] *= 1 / scales[i];
        }
    }
}

/// Makes the matrices upper triangular, with partial pivoting, and multiplies `determinants` by theirs.
HWY_NOINLINE void eliminate(Rows<Entry> a, Index size, Unbounded* determinants, Index count) {
    for (Index j = 0; j < size; ++j) {
        Entry* const top = a[j];
        Entry parity = 1;
        for (Entry* row = a[j + 1]; row < a[size]; row += a.stride) {
            const Flags<double> swaps = abs(row[j]) > abs(top[j]);
            if (all(logical_not(swaps))) continue;
            parity = where(swaps, -parity, parity);
            for (Index c = j; c < a.stride; ++c) {
                const Entry upper = top[c];
                top[c] = where(swaps, row[c], upper);
                row[c] = where(swaps, upper, row[c]);
            }
        }
        const Entry pivot = top[j];
        for (Entry* row = a[j + 1]; row < a[size]; row += a.stride) {
            const Entry multiplier = where(pivot == 0, 0, row[j] / pivot);
            for (Index c = j + 1; c < a.stride; ++c) row[c] = fnma(multiplier, top[c], row[c]);
        }
        Entry factor = pivot * parity;
        for (Index k = 0; determinants && k < count; ++k) determinants[k] *= lane(factor, k);
    }
}

HWY_NOINLINE void substitute(Rows<Entry> a, Index size, Triangle triangle) {
    for (Index done = 0; done < size; ++done) {
        const Index i = triangle.upper ? size - 1 - done : done;
        const Index first = triangle.upper ? i + 1 : 0;
        for (Index c = size; c < a.stride; ++c) {
            Entry sum = a[i][c];
            for (Index j = first; j < first + done; ++j) sum = fnma(a[i][j], a[j][c], sum);
            a[i][c] = triangle.unit_diagonal ? sum : sum / a[i][i];
        }
    }
}

/// The first lane that holds a finite and singular matrix, or `count`.
HWY_NOINLINE Index first_singular(Rows<Entry> a, Rows<Entry> inverse, Index size, double epsilon, Index count) {
    Entry sum = 0, squares = 0, zero_if_finite = 0;
    for (Index i = 0; i < size; ++i) {
        for (Index j = 0; j < size; ++j) {
            const Entry term = a[i][j] * inverse[j][i];
            sum = sum + term;
            squares = fma(term, term, squares);
            zero_if_finite = fma(a[i][j], 0, zero_if_finite);
        }
    }
    Index k = 0;
    while (k < count && !(lane(zero_if_finite, k) == 0 && is_singular(lane(sum, k), lane(squares, k), size, epsilon)))
        ++k;
    return k;
}

template <class T>
Index solve(const SmallSystems<T>& s, Index begin, Index end) {
    const Index n = s.size;
    const bool inverts = s.inverse || s.epsilon > 0;
    Entry augmented[3 * small_size * small_size], entries[small_size * small_size];
    const Rows<Entry> work{augmented, n + s.columns + (inverts ? n : 0)};
    const Rows<Entry> x = work.from(0, n);
    const Rows<Entry> inverse = work.from(0, n + s.columns);
    const Rows<Entry> given{entries, n};
    for (Index first = begin; first < end; first += group_size) {
        const Group group{first, std::min(group_size, end - first)};
        Unbounded* const determinants = s.determinants ? s.determinants + first : nullptr;
        group.load(s.a, n, n, work);
        if (s.x) group.load(s.b, n, s.columns, x);
        for (Index i = 0; inverts && i < n; ++i) {
            for (Index j = 0; j < n; ++j) {
                given[i][j] = work[i][j];
                inverse[i][j] = i == j ? 1 : 0;
            }
        }
        if (!s.triangle) {
            level_rows(work, n, determinants, group.count);
            eliminate(work, n, determinants, group.count);
        }
        substitute(work, n, s.triangle.value_or(Triangle{.upper = true}));
        const Index sound = s.epsilon > 0 ? first_singular(given, inverse, n, s.epsilon, group.count) : group.count;
        if (sound < group.count) return first + sound;
        if (s.x) group.store(x, n, s.columns, s.x);
        if (s.inverse) group.store(inverse, n, n, s.inverse);
    }
    return end;
}

HWY_NOINLINE void factorize(Rows<Entry> a, Index size) {
    for (Index i = 0; i < size; ++i) {
        for (Index j = 0; j <= i; ++j) {
            Entry sum = a[i][j];
            for (Index k = 0; k < j; ++k) sum = fnma(a[i][k], a[j][k], sum);
            a[i][j] = j < i ? sum / a[j][j] : sqrt(sum);
            if (j < i) a[j][i] = 0;
        }
    }
}

template <class T>
Index cholesky(MatrixStack<T> a, Index size, T* l, Index begin, Index end) {
    Entry entries[small_size * small_size];
    const Rows<Entry> work{entries, size};
    for (Index first = begin; first < end; first += group_size) {
        const Group group{first, std::min(group_size, end - first)};
        group.load(a, size, size, work);
        factorize(work, size);
        for (Index k = 0; k < group.count; ++k) {
            // A root that is zero or NaN leaves all later ones NaN.
            if (!(lane(work[size - 1][size - 1], k) > 0)) return first + k;
        }
        group.store(work, size, size, l);
    }
    return end;
}

template <class T>
constexpr SmallKernels<T> kernels{solve<T>, cholesky<T>};

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

SPOOL_DISPATCH_FLOATS(small_kernels, kernels)
