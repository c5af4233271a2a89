// Householder reflectors, `1 - tau · v · vᵀ`. Vectors are the rows of a workspace, and reflector `j` is row `j` of one,
// with zeros before a 1 in column `j + shift`.
#pragma once

#include "linalg/kernels/triangular.hpp"

namespace spool::detail {

template <class T>
Index line_start(Index column) {
    return column / line_elements<T> * line_elements<T>;
}

/// The length of a row. It is scaled only where its squares would leave the range.
template <class T>
T length_of(const T* x, Index count) {
    const RowKernels<T>& kernels = row_kernels(T{});
    const T squares = kernels.dot(x, x, count);
    if (squares > 1 / safe_level<T> && squares < safe_level<T>) return std::sqrt(squares);
    const T power = power_below(kernels.largest(x, count));
    T scaled = 0;
    for (Index i = 0; i < count; ++i) scaled += (x[i] / power) * (x[i] / power);
    return std::sqrt(scaled) * power;
}

template <class T>
class Reflectors {
public:
    Reflectors(Rows<T> v, Index count, Index length, Index shift = 0)
        : v_(v), taus_(count), count_(count), length_(length), shift_(shift) {}

    [[nodiscard]] T tau(Index j) const { return taus_[j]; }

    /// Replaces row `j` by the reflector that clears it past its column, and returns what that leaves in the column.
    T make(Index j) const {
        T* const x = v_[j];
        const Index column = j + shift_;
        const Index from = line_start<T>(column);
        const T first = x[column];
        std::fill_n(x, column + 1, T{0});
        const T rest = length_of(x + from, length_ - from);
        T result = first;
        taus_[j] = 0;
        if (!(rest < std::numeric_limits<T>::min())) {
            result = -std::copysign(std::hypot(first, rest), first);
            taus_[j] = (result - first) / result;
            row_kernels(T{}).scale(x + from, 1 / (first - result), length_ - from);
        }
        x[column] = 1;
        return result;
    }

    /// Multiplies `rows` rows of `x` by the reflectors [first, end), in that order or in reverse.
    void apply(Index first, Index end, bool reverse, Rows<T> x, Index rows) const {
        const Index count = end - first;
        const Index from = line_start<T>(first + shift_);
        const Index length = length_ - from;
        const Rows<T> v = v_.from(first, from);
        x = x.from(0, from);
        if (count == 1 || rows <= leaf_size) {
            for (Index done = 0; done < count; ++done) {
                const Index j = reverse ? count - 1 - done : done;
                row_kernels(T{}).reflect(v[j], taus_[first + j], x, rows, length);
            }
            return;
        }
        // Together they are 1 - vᵀ · t⁻¹ · v, where t is a triangle of v · vᵀ with 1 / tau on its diagonal.
        const Workspace<T> turned(v.view().transposed(), length, count);
        const Workspace<T> t(count, count);
        const Workspace<T> shares(rows, count);
        const Workspace<T> weighted(v.view(), count, length);
        gemm(Gemm<T>{count, count, length, v.view(), turned.view(), t.data, t.stride});
        gemm(Gemm<T>{rows, count, length, x.view(), turned.view(), shares.data, shares.stride});
        for (Index j = 0; j < count; ++j) t[j][j] = 1 / taus_[first + j];
        Triangular<T>::solve(t.view(), count, {.upper = !reverse}, weighted, length);
        subtract_product(rows, length, count, shares.view(), weighted.view(), x);
    }

    /// How many to apply at once.
    [[nodiscard]] Index block() const {
        return count_ < 192 ? leaf_size : count_ < 768 ? 2 * leaf_size : 4 * leaf_size;
    }

    /// The same for all of them. Rows that start as the identity's are passed over until a reflector reaches them.
    void apply_in_reverse(Rows<T> x, Index rows, bool is_identity = false) const {
        for (Index first = (ceil_div(count_, block()) - 1) * block(); first >= 0; first -= block()) {
            const Index skipped = is_identity ? first + shift_ : 0;
            apply(first, std::min(first + block(), count_), true, x.from(skipped, 0), rows - skipped);
        }
    }

private:
    Rows<T> v_;
    Scratch<T> taus_;
    Index count_, length_, shift_;
};

}  // namespace spool::detail
