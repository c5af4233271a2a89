// Attention for one head, on raw memory.
//
// Queries are taken a strip at a time, and a strip's weights are held as [keys, queries]. So softmax runs down
// columns, with a query in each lane and no sum across lanes, and only the queries need transposing.
#pragma once

#include <cstdint>

#include <spool/detail/gemm.hpp>

namespace spool::detail {

/// What all heads have in common.
struct AttentionShape {
    std::int64_t queries;
    std::int64_t keys;
    std::int64_t width;
    std::int64_t value_width;
    bool is_causal;
    std::int64_t past;  ///< Under a causal mask, query `i` sees the keys up to `i + past`. The kernel needs 0 or more.
    double scale;

    /// Queries in a strip. Narrow strips skip more of what a causal mask hides; wide ones read the keys less often.
    [[nodiscard]] std::int64_t strip() const { return queries > 128 ? 64 : 32; }
    [[nodiscard]] std::int64_t strips() const { return (queries + strip() - 1) / strip(); }
    [[nodiscard]] std::int64_t weights_in_strip() const { return keys * strip(); }
};

template <class T>
struct AttentionHead {
    MatrixView<T> query, key, value;
    // Each of these three may be null.
    MatrixView<T> mask;     ///< [queries, keys], added to the scores.
    MatrixView<T> dropout;  ///< [keys, queries] with contiguous rows, which multiply the weights.
    T* weights;             ///< Room for all strips, from one pass to the other. Without it they are computed again.

    Rows<T> output{};  ///< For the forward pass.

    MatrixView<T> output_grad{};                     ///< For the backward pass.
    Rows<T> query_grad{}, key_grad{}, value_grad{};  ///< Null where none is wanted.
};

/// `next` is the head that the caller will pass next, so that it can be fetched meanwhile. It may be all null.
template <class T>
struct AttentionKernels {
    /// Writes the output for the strips [begin, end).
    void (*forward)(const AttentionShape& shape, const AttentionHead<T>& head, const AttentionHead<T>& next,
                    std::int64_t begin, std::int64_t end);
    void (*backward)(const AttentionShape& shape, const AttentionHead<T>& head, const AttentionHead<T>& next);
};

const AttentionKernels<float>& attention_kernels(float);
const AttentionKernels<double>& attention_kernels(double);

}  // namespace spool::detail
