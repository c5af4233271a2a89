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
    Index to;    ///< Where it starts in the unfolded channel.
    Index from;  ///< Where the first of `inside_rows` would start in the input's channel, padding included.
    Index rows;
    Interval inside_rows, inside_columns;  ///< The rest is padding.
};

class Unfolding {
public:
    /// With more `channels`, the pieces are smaller.
    Unfolding(const Windows& windows, Index channels);

    [[nodiscard]] Index pieces() const { return windows_[0].output * row_pieces_ * column_pieces_; }
    [[nodiscard]] Index most_outputs() const { return piece_rows_ * piece_columns_; }

    // The layout, which all pieces share.
    [[nodiscard]] Index planes() const { return windows_[0].kernel * windows_[2].kernel; }
    [[nodiscard]] Index plane_size() const { return plane_size_; }
    [[nodiscard]] Index channel_size() const { return planes() * plane_size_; }
    /// The room that `channels` channels need. Whole vectors may be read and written at the end of any array.
    [[nodiscard]] Index size(Index channels) const;
    /// Where in its plane a tap along the height starts.
    [[nodiscard]] Index row_offset(Index tap) const {
        return tap % period_ * strip_size_ + tap / period_ * shift_ * piece_columns_;
    }
    /// Where each tap of `channels` channels starts, in the order of a weight's elements.
    [[nodiscard]] PoolVector<Index> tap_offsets(Index channels) const;

    /// Chooses the piece that all below refers to.
    void select(Index piece);
    /// Its outputs, which are contiguous within a channel.
    [[nodiscard]] Interval outputs() const { return outputs_; }

    // For `unfold` and `fold` in `WindowLoops`.
    [[nodiscard]] const Windows& windows() const { return windows_; }
    [[nodiscard]] const PoolVector<Strip>& strips() const { return strips_; }
    [[nodiscard]] Index columns() const { return columns_; }

private:
    [[nodiscard]] Index strip_rows(Index strip, Index output_rows) const {
        return output_rows + (windows_[1].kernel - 1 - strip) / period_ * shift_;
    }

    Windows windows_;
    Index piece_rows_, piece_columns_;
    Index row_pieces_, column_pieces_;
    // Taps along the height that are `period_` apart read the same strip, `shift_` rows apart.
    Index period_, shift_;
    Index strip_size_, plane_size_;

    Index piece_ = -1;
    Interval outputs_;
    Index columns_ = 0;
    PoolVector<Strip> strips_;
};

}  // namespace spool::detail
