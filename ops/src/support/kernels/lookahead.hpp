// Fetching the next task's operands from memory while the present one computes.
#pragma once

#include <array>
#include <utility>

#include <spool/detail/gemm.hpp>

namespace spool::detail {

/// Matrices that will be needed soon, to be brought into the second-level cache a few lines at a time. The processor
/// cannot foresee short rows that lie far apart, and asking for them all at once would stall it as reading them does.
class Lookahead {
public:
    /// The last to be added is fetched first. One that is null, or has gaps in both directions, is passed over.
    template <class T>
    void add(MatrixView<T> matrix, std::int64_t rows, std::int64_t columns) {
        if (matrix.column_stride != 1) {
            matrix = matrix.transposed();
            std::swap(rows, columns);
        }
        if (!matrix.data || matrix.column_stride != 1 || rows == 0 || columns == 0 || size_ == stack_.size()) return;
        constexpr std::int64_t bytes = sizeof(T);
        stack_[size_++] = {reinterpret_cast<const char*>(matrix.data), matrix.row_stride * bytes, rows, columns * bytes,
                           0};
    }

    /// Asks for up to `lines` cache lines. False if nothing was left.
    [[gnu::always_inline]] bool fetch(std::int64_t lines) {
        if (size_ == 0) return false;
        Pending top = stack_[size_ - 1];
        while (lines > 0 && top.rows > 0) {
            for (; lines > 0 && top.at < top.row_bytes; --lines, top.at += line_bytes)
                __builtin_prefetch(top.row + top.at, 0, 2);
            if (top.at >= top.row_bytes) top = {top.row + top.stride, top.stride, top.rows - 1, top.row_bytes, 0};
        }
        stack_[size_ - 1] = top;
        if (top.rows == 0) --size_;
        return true;
    }

private:
    static constexpr std::int64_t line_bytes = 64;

    struct Pending {
        const char* row;
        std::int64_t stride, rows, row_bytes, at;
    };

    std::array<Pending, 12> stack_;
    std::size_t size_ = 0;
};

}  // namespace spool::detail
