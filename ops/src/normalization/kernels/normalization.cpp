#include "normalization/kernels/normalization.hpp"

#include <cmath>

#define HWY_TARGET_INCLUDE "normalization/kernels/normalization.cpp"
#include <spool/detail/simd-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

using Index = std::int64_t;

/// Each sum waits for the one before it in its row. Taking a few rows through each step together hides that wait.
constexpr Index rows_together = 4;

template <class T>
HWY_INLINE double sum_of(const T* x, Index size) {
    return sum_row<T>(size, [=](auto part) HWY_ATTR { return part.load(x); });
}

/// The mean is `center + residual`, and `squares` is the sum of squared deviations from it.
struct Spread {
    double residual;
    double squares;
};

/// A second pass around a first estimate of the mean does not cancel, as the mean of squares less the squared mean
/// would. A third measures the estimate's own error, where that matters beside the spread.
template <class T>
HWY_INLINE Spread spread_around(const T* x, Index size, T center) {
    const auto deviation = [=](auto part) HWY_ATTR { return part.load(x) - splat(center); };
    const double squares = sum_row<T>(size, [=](auto part) HWY_ATTR { return deviation(part) * deviation(part); });
    const auto count = static_cast<double>(size);
    if (HWY_LIKELY(!(count * center * center > 16 * squares))) return {0, squares};
    const double residual = sum_row<T>(size, deviation) / count;
    return {residual, std::max(squares - count * residual * residual, 0.0)};
}

/// Standardizes the elements of one row.
template <class T>
HWY_INLINE auto standardizer(const NormalizedRows<T>& rows, Index row) {
    return [x = rows.x + row * rows.size, of = rows.statistics[row]](auto part)
               HWY_ATTR { return hn::MulAdd(part.load(x) - splat(of.center), splat(of.scale), splat(of.offset)); };
}

template <class T>
HWY_FLATTEN void normalize_rows(const NormalizedRows<T>& rows, const T* bias, double eps, T* y, Index begin,
                                Index end) {
    const Index size = rows.size;
    const double share = 1 / static_cast<double>(size);
    const T* const weight = rows.weight;
    for (; begin < end; begin += rows_together) {
        const Index stop = std::min(begin + rows_together, end);
        T centers[rows_together] = {};
        for (Index r = begin; r < stop && rows.centered; ++r) {
            centers[r - begin] = static_cast<T>(sum_of(rows.x + r * size, size) * share);
        }
        for (Index r = begin; r < stop; ++r) {
            const Spread spread = spread_around(rows.x + r * size, size, centers[r - begin]);
            const T scale = 1 / std::sqrt(static_cast<T>(spread.squares * share + eps));
            rows.statistics[r] = {centers[r - begin], scale, static_cast<T>(-spread.residual * scale)};
        }
        for (Index r = begin; r < stop; ++r) {
            const auto standard = standardizer(rows, r);
            for_vectors<T>(size, [&](auto part) HWY_ATTR {
                const Vec<T> factor = weight ? part.load(weight) : splat<T>(1);
                part.store(hn::MulAdd(standard(part), factor, bias ? part.load(bias) : splat<T>(0)), y + r * size);
            });
        }
    }
}

/// With `h = g * weight` and the standardized `s`, `dx = scale * (h - mean(h) - s * mean(h * s))`.
template <class T>
HWY_FLATTEN void normalize_rows_backward(const NormalizedRows<T>& given_rows, const RowGradients<T>& given_gradients,
                                         Index begin, Index end) {
    const NormalizedRows<T> rows = given_rows;  // No store can change a local copy, so it stays in registers.
    const RowGradients<T> to = given_gradients;
    const Index size = rows.size;
    const double share = 1 / static_cast<double>(size);
    const auto weighted = [&](auto part, Vec<T> g) HWY_ATTR { return rows.weight ? g * part.load(rows.weight) : g; };
    if (to.dweight) {
        std::fill_n(to.dweight, size, T{0});
        std::fill_n(to.dbias, size, T{0});
    }
    for (; begin < end; begin += rows_together) {
        const Index stop = std::min(begin + rows_together, end);
        T drift[rows_together] = {};
        T stretch[rows_together] = {};
        for (Index r = begin; r < stop && to.dx; ++r) {
            const T* const g = to.g + r * size;
            const auto standardize = standardizer(rows, r);
            const auto h = [&](auto part) HWY_ATTR { return weighted(part, part.load(g)); };
            const auto along_x = [&](auto part) HWY_ATTR { return h(part) * standardize(part); };
            if (rows.centered) drift[r - begin] = static_cast<T>(sum_row<T>(size, h) * share);
            stretch[r - begin] = static_cast<T>(sum_row<T>(size, along_x) * share);
        }
        for (Index r = begin; r < stop; ++r) {
            const Index at = r * size;
            const auto standardize = standardizer(rows, r);
            const Vec<T> scale = splat(rows.statistics[r].scale);
            const Vec<T> row_drift = splat(drift[r - begin]);
            const Vec<T> row_stretch = splat(stretch[r - begin]);
            for_vectors<T>(size, [&](auto part) HWY_ATTR {
                const Vec<T> g = part.load(to.g + at);
                const Vec<T> standard = standardize(part);
                if (to.dweight) {
                    part.store(hn::MulAdd(g, standard, part.load(to.dweight)), to.dweight);
                    part.store(g + part.load(to.dbias), to.dbias);
                }
                if (!to.dx) return;
                const Vec<T> dx = hn::NegMulAdd(standard, row_stretch, weighted(part, g) - row_drift) * scale;
                part.store(to.addend ? dx + part.load(to.addend + at) : dx, to.dx + at);
            });
        }
    }
}

constexpr Index tile_columns = 512;

/// Sums `u` and `u * (x - center)` down a tile of columns, where `u` is `g`, or `x - center` if that is null. A few
/// rows at a time are added in `T`, and those sums in f64.
template <class T>
HWY_NOINLINE void sum_columns(Cells cells, Index width, const T* g, const T* x, const T* center, double* plain,
                              double* weighted) {
    std::fill_n(plain, width, 0.0);
    std::fill_n(weighted, width, 0.0);
    const Index step = 8 * cells.count;
    for (Index first = 0, end = cells.size * cells.count; first < end; first += step) {
        HWY_ALIGN T sums[2][tile_columns];
        for_vectors<T>(width, [&, stop = std::min(first + step, end)](auto part) HWY_ATTR {
            const Vec<T> origin = part.load(center);
            Vec<T> total = splat<T>(0);
            Vec<T> products = total;
            for (Index at = first; at < stop; at += cells.count) {
                const Vec<T> deviation = part.load(x + at) - origin;
                const Vec<T> u = g ? part.load(g + at) : deviation;
                total = total + u;
                products = hn::MulAdd(u, deviation, products);
            }
            hn::Store(total, Tag<T>(), sums[0] + part.at);
            hn::Store(products, Tag<T>(), sums[1] + part.at);
        });
        for (Index i = 0; i < width; ++i) plain[i] += sums[0][i];
        for (Index i = 0; i < width; ++i) weighted[i] += sums[1][i];
    }
}

template <class T>
HWY_FLATTEN void moments(Cells cells, const T* x, double* mean, double* squares, Index begin, Index end) {
    const auto count = static_cast<double>(cells.size);
    for (; cells.are_columns && begin < end; begin += tile_columns) {
        const Index width = std::min(tile_columns, end - begin);
        T center[tile_columns];
        std::copy_n(x + begin, width, center);
        sum_columns<T>(cells, width, nullptr, x + begin, center, mean + begin, squares + begin);
        for (Index i = 0; i < width; ++i) center[i] += static_cast<T>(mean[begin + i] / count);
        sum_columns<T>(cells, width, nullptr, x + begin, center, mean + begin, squares + begin);
        for (Index i = 0; i < width; ++i) {
            const double residual = mean[begin + i] / count;
            mean[begin + i] = center[i] + residual;
            squares[begin + i] = std::max(squares[begin + i] - count * residual * residual, 0.0);
        }
    }
    for (Index cell = begin; cell < end; ++cell) {
        const auto center = static_cast<T>(sum_of(x + cell * cells.size, cells.size) / count);
        const Spread spread = spread_around(x + cell * cells.size, cells.size, center);
        mean[cell] = center + spread.residual;
        squares[cell] = spread.squares;
    }
}

template <class T>
HWY_FLATTEN void gradient_sums(Cells cells, const T* g, const T* x, const T* center, double* plain, double* weighted,
                               Index begin, Index end) {
    for (; cells.are_columns && begin < end; begin += tile_columns) {
        sum_columns(cells, std::min(tile_columns, end - begin), g + begin, x + begin, center + begin, plain + begin,
                    weighted + begin);
    }
    for (Index cell = begin; cell < end; ++cell) {
        const Index at = cell * cells.size;
        weighted[cell] = sum_row<T>(cells.size, [=](auto part) HWY_ATTR {
            return part.load(g + at) * (part.load(x + at) - splat(center[cell]));
        });
        plain[cell] = sum_of(g + at, cells.size);
    }
}

template <class T>
HWY_FLATTEN void map_cells(Cells cells, const CellMap<T>& given, Index begin, Index end) {
    const CellMap<T> map = given;
    const Index width = cells.are_columns ? cells.count : cells.size;
    for (Index row = begin; row < end; ++row) {
        const Index at = row * width;
        const auto map_row = [&](const auto& coefficient) HWY_ATTR {
            for_vectors<T>(width, [&](auto part) HWY_ATTR {
                const Vec<T> deviation = part.load(map.x + at) - coefficient(part, map.center);
                const Vec<T> line = hn::MulAdd(deviation, coefficient(part, map.slope), coefficient(part, map.offset));
                part.store(map.g ? hn::MulAdd(part.load(map.g + at), coefficient(part, map.gain), line) : line,
                           map.out + at);
            });
        };
        if (cells.are_columns) {
            map_row([](auto part, const T* values) HWY_ATTR { return part.load(values); });
        } else {
            map_row([row](auto /*part*/, const T* values) HWY_ATTR { return splat(values[row]); });
        }
    }
}

template <class T>
constexpr NormalizationKernels<T> kernels{.rows = normalize_rows<T>,
                                          .rows_backward = normalize_rows_backward<T>,
                                          .moments = moments<T>,
                                          .gradient_sums = gradient_sums<T>,
                                          .map_cells = map_cells<T>};

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

SPOOL_DISPATCH_FLOATS(normalization_kernels, kernels)
