#include "support/kernels/unfolding.hpp"

#include <numeric>

#include "support/kernels/conv_scratch.hpp"

namespace spool::detail {
namespace {

/// The size of the fewest equal parts of `count` that are no larger than `most`.
Index even_part(Index count, Index most) { return ceil_div(count, ceil_div(count, most)); }

}  // namespace

Unfolding::Unfolding(const Windows& windows, Index channels) : windows_(windows) {
    const WindowAxis& height = windows[1];
    const WindowAxis& width = windows[2];
    const Index outputs = std::clamp<Index>(32768 / (channels * planes()), 256, 2048);
    piece_columns_ = width.output <= 2 * outputs ? width.output : whole_lines<float>(even_part(width.output, outputs));
    piece_rows_ = even_part(height.output, std::max<Index>(outputs / width.output, 1));
    column_pieces_ = ceil_div(width.output, piece_columns_);
    row_pieces_ = ceil_div(height.output, piece_rows_);

    const Index common = std::gcd(height.stride, height.dilation);
    shift_ = height.dilation / common;
    period_ = shift_ < piece_rows_ ? std::min(height.stride / common, height.kernel) : height.kernel;
    strip_size_ = whole_lines<float>(strip_rows(0, piece_rows_) * piece_columns_);
    plane_size_ = odd_lines<float>(period_ * strip_size_);
}

Index Unfolding::size(Index channels) const {
    return Shape{channels, planes(), plane_size_}.numel() + line_size<float>;
}

PoolVector<Index> Unfolding::tap_offsets(Index channels) const {
    PoolVector<Index> offsets;
    offsets.reserve(static_cast<std::size_t>(channels * windows_.taps()));
    for (Index plane = 0; plane < channels * planes(); plane += windows_[2].kernel) {
        for (Index y = 0; y < windows_[1].kernel; ++y) {
            const Index first = plane * plane_size_ + row_offset(y);
            for (Index x = 0; x < windows_[2].kernel; ++x) offsets.push_back(first + x * plane_size_);
        }
    }
    return offsets;
}

void Unfolding::select(Index piece) {
    if (piece == piece_) return;
    piece_ = piece;
    const WindowAxis& depth = windows_[0];
    const WindowAxis& height = windows_[1];
    const WindowAxis& width = windows_[2];
    const Index slice = piece / (column_pieces_ * row_pieces_);
    const Index row = piece / column_pieces_ % row_pieces_ * piece_rows_;
    const Index column = piece % column_pieces_ * piece_columns_;
    const Index rows = std::min(piece_rows_, height.output - row);
    columns_ = std::min(piece_columns_, width.output - column);
    const Index first = (slice * height.output + row) * width.output + column;
    outputs_ = {first, first + rows * columns_};

    strips_.clear();
    for (Index plane = 0; plane < planes(); ++plane) {
        const Index z = depth.source(slice, plane / width.kernel);
        const Index x = width.source(column, plane % width.kernel);
        const Interval inside_columns = steps_within(x, width.stride, columns_, width.input);
        for (Index tap = 0; tap < period_; ++tap) {
            Strip strip{plane * plane_size_ + tap * strip_size_, 0, strip_rows(tap, rows), {}, {}};
            const Interval inside_rows = steps_within(height.source(row, tap), height.stride, strip.rows, height.input);
            if (z >= 0 && z < depth.input && inside_rows.size() > 0 && inside_columns.size() > 0) {
                strip.from = (z * height.input + height.source(row + inside_rows.begin, tap)) * width.input + x;
                strip.inside_rows = inside_rows;
                strip.inside_columns = inside_columns;
            }
            strips_.push_back(strip);
        }
    }
}

}  // namespace spool::detail
