// Copies of an image in which every tap of a sliding window reads one contiguous array, with an element for each
// output. Kernels then need not know about strides, padding or the ends of rows.
//
// Each channel gets one plane for each tap along depth and width. Taps along the height share that plane, since moving
// down a row is just an offset. So a 3x3 window costs three copies, not nine. A large output is cut into pieces, which
// are unfolded one at a time and stay in the cache.
#pragma once

#include "support/kernels/window_loops.hpp"

namespace spool::detail {

/// Rows of a plane that come from evenly spaced rows of the input.
struct Strip {
    std::int64_t to;    ///< Where it starts in the unfolded channel.
    std::int64_t from;  ///< Where the first of `inside_rows` would start in the input's channel, padding included.
    std::int64_t rows;
    Interval inside_rows, inside_columns;  ///< The rest is padding.
};

class Unfolding {
public:
    /// With more `channels`, the pieces are smaller.
    Unfolding(const Windows& windows, std::int64_t channels);

    [[nodiscard]] std::int64_t pieces() const { return windows_[0].output * row_pieces_ * column_pieces_; }
    [[nodiscard]] std::int64_t most_outputs() const { return piece_rows_ * piece_columns_; }

    // The layout, which all pieces share.
    [[nodiscard]] std::int64_t planes() const { return windows_[0].kernel * windows_[2].kernel; }
    [[nodiscard]] std::int64_t plane_size() const { return plane_size_; }
    [[nodiscard]] std::int64_t channel_size() const { return planes() * plane_size_; }
    /// The room that `channels` channels need. Whole vectors may be read and written at the end of any array.
    [[nodiscard]] std::int64_t size(std::int64_t channels) const;
    /// Where in its plane a tap along the height starts.
    [[nodiscard]] std::int64_t row_offset(std::int64_t tap) const;
    /// Where each tap of `channels` channels starts, in the order of a weight's elements.
    [[nodiscard]] PoolVector<std::int64_t> tap_offsets(std::int64_t channels) const;

    /// Chooses the piece that all below refers to.
    void select(std::int64_t piece);
    /// Its outputs, which are contiguous within a channel.
    [[nodiscard]] Interval outputs() const { return outputs_; }

    // For `unfold` and `fold` in `WindowLoops`.
    [[nodiscard]] const Windows& windows() const { return windows_; }
    [[nodiscard]] const PoolVector<Strip>& strips() const { return strips_; }
    [[nodiscard]] std::int64_t columns() const { return columns_; }

private:
    [[nodiscard]] std::int64_t strip_rows(std::int64_t strip, std::int64_t output_rows) const;

    Windows windows_;
    std::int64_t piece_rows_, piece_columns_;
    std::int64_t row_pieces_, column_pieces_;
    // Taps along the height that are `period_` apart read the same strip, `shift_` rows apart.
    std::int64_t period_, shift_;
    std::int64_t strip_size_, plane_size_;

    std::int64_t piece_ = -1;
    Interval outputs_;
    std::int64_t columns_ = 0;
    PoolVector<Strip> strips_;
};

}  // namespace spool::detail
