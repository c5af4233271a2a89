#include "linalg/kernels/small_matrices.hpp"

#define HWY_TARGET_INCLUDE "linalg/kernels/small_matrices.cpp"
#include <spool/detail/simd-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

constexpr Index group_size = lanes<double>;
constexpr Tag<double> d;

/// One entry of each matrix in a group.
struct alignas(sizeof(Vec<double>)) Entry {
    double lane[group_size];

    [[nodiscard]] HWY_INLINE Vec<double> get() const { return hn::Load(d, lane); }
    HWY_INLINE void set(Vec<double> value) { hn::Store(value, d, lane); }
};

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
                for (Index k = 0; k < group_size; ++k) to[i][j].lane[k] = starts[k][at];
            }
        }
    }

    template <class T>
    HWY_NOINLINE void store(Rows<Entry> from, Index rows, Index columns, T* to) const {
        to += first * rows * columns;
        for (Index k = 0; k < count; ++k) {
            for (Index i = 0; i < rows; ++i) {
                for (Index j = 0; j < columns; ++j) *to++ = static_cast<T>(from[i][j].lane[k]);
            }
        }
    }
};

/// Square matrices, with their right-hand sides in further columns.
class Augmented : public Rows<Entry> {
public:
    Augmented(Index size, Index columns) : Rows{entries_, size + columns}, size_(size) {}

    /// Scales the rows of those matrices that need it, and divides `determinants` by the scales.
    HWY_NOINLINE void level_rows(WideProduct* determinants, Index count) const {
        Entry least, most;
        least.set(hn::Set(d, std::numeric_limits<double>::infinity()));
        most.set(hn::Zero(d));
        for (Index i = 0; i < size_; ++i) {
            Vec<double> largest = hn::Zero(d);
            for (Index j = 0; j < size_; ++j) largest = hn::Max(largest, hn::Abs(at(i, j).get()));
            least.set(hn::Min(least.get(), largest));
            most.set(hn::Max(most.get(), largest));
        }
        for (Index k = 0; k < count; ++k) {
            if (are_level(least.lane[k], most.lane[k])) continue;
            double scales[small_size];
            find_row_scales<double>({&data->lane[k], stride * group_size, group_size}, size_, scales);
            for (Index i = 0; i < size_; ++i) {
                for (Index j = 0; j < stride; ++j) at(i, j).lane[k] *= scales[i];
                if (determinants) determinants[k] *= 1 / scales[i];
            }
        }
    }

    /// Makes the matrices upper triangular, with partial pivoting, and multiplies `determinants` by theirs.
    HWY_NOINLINE void eliminate(WideProduct* determinants, Index count) const {
        const Index size = size_;
        const Index width = stride;
        for (Index j = 0; j < size; ++j) {
            Entry* const top = (*this)[j];
            Vec<double> sign = hn::Set(d, 1);
            for (Entry* row = top + width; row < top + (size - j) * width; row += width) {
                const auto swaps = hn::Gt(hn::Abs(row[j].get()), hn::Abs(top[j].get()));
                if (hn::AllFalse(d, swaps)) continue;
                sign = hn::IfThenElse(swaps, hn::Neg(sign), sign);
                for (Index c = j; c < width; ++c) {
                    const Vec<double> upper = top[c].get();
                    top[c].set(hn::IfThenElse(swaps, row[c].get(), upper));
                    row[c].set(hn::IfThenElse(swaps, upper, row[c].get()));
                }
            }
            const Vec<double> pivot = top[j].get();
            for (Entry* row = top + width; row < top + (size - j) * width; row += width) {
                const Vec<double> multiplier = hn::IfThenZeroElse(hn::Eq(pivot, hn::Zero(d)), row[j].get() / pivot);
                for (Index c = j + 1; c < width; ++c) row[c].set(hn::NegMulAdd(multiplier, top[c].get(), row[c].get()));
            }
            Entry factor;
            factor.set(pivot * sign);
            for (Index k = 0; determinants && k < count; ++k) determinants[k] *= factor.lane[k];
        }
    }

    HWY_NOINLINE void substitute(Triangle triangle) const {
        const Rows<Entry> a = *this;
        const Index size = size_;
        for (Index done = 0; done < size; ++done) {
            const Index i = triangle.upper ? size - 1 - done : done;
            const Index first = triangle.upper ? i + 1 : 0;
            for (Index c = size; c < a.stride; ++c) {
                Vec<double> sum = a[i][c].get();
                for (Index j = first; j < first + done; ++j) sum = hn::NegMulAdd(a[i][j].get(), a[j][c].get(), sum);
                a[i][c].set(triangle.unit_diagonal ? sum : sum / a[i][i].get());
            }
        }
    }

    [[nodiscard]] Entry& at(Index i, Index j) const { return (*this)[i][j]; }

private:
    Index size_;
    Entry entries_[3 * small_size * small_size];
};

/// The first lane that holds a finite and singular matrix, or `count`.
HWY_NOINLINE Index first_singular(Rows<Entry> a, Rows<Entry> inverse, Index size, double epsilon, Index count) {
    Vec<double> sum = hn::Zero(d);
    Vec<double> squares = hn::Zero(d);
    Vec<double> zero_if_finite = hn::Zero(d);
    for (Index i = 0; i < size; ++i) {
        for (Index j = 0; j < size; ++j) {
            const Vec<double> term = a[i][j].get() * inverse[j][i].get();
            sum = sum + term;
            squares = hn::MulAdd(term, term, squares);
            zero_if_finite = hn::MulAdd(a[i][j].get(), hn::Zero(d), zero_if_finite);
        }
    }
    Entry totals[3];
    totals[0].set(sum);
    totals[1].set(squares);
    totals[2].set(zero_if_finite);
    Index k = 0;
    while (k < count && !(totals[2].lane[k] == 0 && is_singular(totals[0].lane[k], totals[1].lane[k], size, epsilon)))
        ++k;
    return k;
}

template <class T>
Index solve(const SmallSystems<T>& s, Index begin, Index end) {
    const Index n = s.size;
    const bool inverts = s.inverse || s.epsilon > 0;
    const Augmented work(n, s.columns + (inverts ? n : 0));
    const Rows<Entry> x = work.from(0, n);
    const Rows<Entry> inverse = work.from(0, n + s.columns);
    Entry entries[small_size * small_size];
    const Rows<Entry> given{entries, n};
    for (Index first = begin; first < end; first += group_size) {
        const Group group{first, std::min(group_size, end - first)};
        WideProduct* const determinants = s.determinants ? s.determinants + first : nullptr;
        group.load(s.a, n, n, work);
        if (s.x) group.load(s.b, n, s.columns, x);
        for (Index i = 0; inverts && i < n; ++i) {
            for (Index j = 0; j < n; ++j) {
                given[i][j].set(work[i][j].get());
                inverse[i][j].set(hn::Set(d, i == j));
            }
        }
        if (!s.triangle) {
            work.level_rows(determinants, group.count);
            work.eliminate(determinants, group.count);
        }
        work.substitute(s.triangle.value_or(Triangle{.upper = true}));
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
            Vec<double> sum = a[i][j].get();
            for (Index k = 0; k < j; ++k) sum = hn::NegMulAdd(a[i][k].get(), a[j][k].get(), sum);
            a[i][j].set(j < i ? sum / a[j][j].get() : hn::Sqrt(sum));
            if (j < i) a[j][i].set(hn::Zero(d));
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
            if (!(work[size - 1][size - 1].lane[k] > 0)) return first + k;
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
