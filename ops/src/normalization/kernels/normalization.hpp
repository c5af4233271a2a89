// Normalization on contiguous memory. The gradient of the input may be written over that of the output.
#pragma once

#include <cstdint>

namespace spool::detail {

/// A row's standardized values are `(x - center) * scale + offset`. The offset makes up for the rounding of the center.
template <class T>
struct RowStatistics {
    T center, scale, offset;
};

/// Rows that are each normalized by themselves. A null `weight` stands for ones, and a null `bias` for zeros.
template <class T>
struct NormalizedRows {
    std::int64_t size;
    bool centered;  ///< Otherwise the mean counts as 0.
    const T* x;
    const T* weight;
    RowStatistics<T>* statistics;  ///< For each row, which the forward pass writes.
};

/// Any output may be null. The gradients of the weight and the bias come together or not at all.
template <class T>
struct RowGradients {
    const T* g;
    const T* addend;  ///< If not null, it is added to `dx`.
    T* dx;
    T* dweight;
    T* dbias;
};

/// A matrix whose cells, the parts that share their coefficients, are either its rows or its columns.
struct Cells {
    std::int64_t count;
    std::int64_t size;
    bool are_columns;
};

/// `(x - center) * slope + offset + g * gain`, with one of each coefficient for each cell. `g` may be null.
template <class T>
struct CellMap {
    const T* x;
    const T* g;
    const T* center;
    const T* slope;
    const T* offset;
    const T* gain;
    T* out;
};

/// Each works on the rows or cells [begin, end).
template <class T>
struct NormalizationKernels {
    using Index = std::int64_t;

    void (*rows)(const NormalizedRows<T>& rows, const T* bias, double eps, T* y, Index begin, Index end);
    /// Sets `dweight` and `dbias` to the sums over these rows.
    void (*rows_backward)(const NormalizedRows<T>& rows, const RowGradients<T>& gradients, Index begin, Index end);

    /// Each cell's mean, and its sum of squared deviations from that.
    void (*moments)(Cells cells, const T* x, double* mean, double* squares, Index begin, Index end);
    /// Each cell's sums of `g` and of `g * (x - center)`.
    void (*gradient_sums)(Cells cells, const T* g, const T* x, const T* center, double* plain, double* weighted,
                          Index begin, Index end);
    /// Here the range is of rows of the matrix, whichever the cells are.
    void (*map_cells)(Cells cells, const CellMap<T>& map, Index begin, Index end);
};

const NormalizationKernels<float>& normalization_kernels(float);
const NormalizationKernels<double>& normalization_kernels(double);

}  // namespace spool::detail
