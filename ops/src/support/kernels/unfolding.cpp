#include "support/kernels/unfolding.hpp"

#include <numeric>
#include <spool/detail/simd_targets.hpp>

#include "support/kernels/conv_scratch.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "support/kernels/unfolding.cpp"
#include <hwy/foreach_target.h>

#include <spool/detail/simd-inl.hpp>

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

/// The rows of a strip that lie inside the input.
template <class T>
struct Rows {
    const T* tensor;
    std::int64_t from;
    std::int64_t row_step, column_step;
    std::int64_t count, columns;
    Interval inside;
    T padding;
    T* to;
};

template <class T>
HWY_NOINLINE void copy_elements(const Rows<T> rows) {
    T* to = rows.to;
    for (std::int64_t r = 0; r < rows.count; ++r, to += rows.columns) {
        const std::int64_t from = rows.from + r * rows.row_step;
        std::fill(to, to + rows.inside.begin, rows.padding);
        for (std::int64_t c = rows.inside.begin; c < rows.inside.end; ++c) {
            to[c] = rows.tensor[from + c * rows.column_step];
        }
        std::fill(to + rows.inside.end, to + rows.columns, rows.padding);
    }
}

/// Reads whole vectors, past both ends of a row, and puts the padding over what does not belong. It writes whole
/// vectors too: the last of each row goes first, and what that spills into the next row is then overwritten.
template <int step, class D, class T>
HWY_INLINE void copy_vectors(D d, const Rows<T>& rows) {
    constexpr auto width = static_cast<std::int64_t>(hn::MaxLanes(D()));
    const auto padding = hn::Set(d, rows.padding);
    for (std::int64_t c = (rows.columns - 1) / width * width; c >= 0; c -= width) {
        const auto before = [&](std::int64_t column) HWY_ATTR {
            return hn::FirstN(d, static_cast<std::size_t>(std::clamp<std::int64_t>(column - c, 0, width)));
        };
        const auto inside = hn::AndNot(before(rows.inside.begin), before(rows.inside.end));
        const T* const from = rows.tensor + rows.from + c * step;
        for (std::int64_t r = 0; r < rows.count; ++r) {
            auto values = hn::LoadU(d, from + r * rows.row_step);
#if HWY_TARGET != HWY_SCALAR
            if constexpr (step == 2) values = hn::ConcatEven(d, hn::LoadU(d, from + r * rows.row_step + width), values);
#endif
            hn::StoreU(hn::IfThenElse(inside, values, padding), d, rows.to + r * rows.columns + c);
        }
    }
}

template <class D, class T>
void unfold_with(D d, const Unfolding& unfolding, const T* tensor, std::int64_t size, Interval channels, T padding,
                 T* unfolded) {
    constexpr auto width = static_cast<std::int64_t>(hn::MaxLanes(D()));
    const Windows& windows = unfolding.windows();
    const std::int64_t inputs = windows.inputs();
    const std::int64_t columns = unfolding.columns();
    const std::int64_t step = windows[2].stride;
    const std::int64_t row_step = std::min(windows[1].stride, windows[1].input) * windows[2].input;
    const std::int64_t row_reach = ceil_div(columns, width) * width * step;
    const auto pad = [&](T* from, std::int64_t count) HWY_ATTR {
        for (std::int64_t i = 0; i < count; i += width) hn::StoreU(hn::Set(d, padding), d, from + i);
    };
    for (std::int64_t channel = channels.begin; channel < channels.end; ++channel) {
        for (const Strip& strip : unfolding.strips()) {
            T* const to = unfolded + strip.to;
            const Rows<T> rows{.tensor = tensor,
                               .from = channel * inputs + strip.from,
                               .row_step = row_step,
                               .column_step = step,
                               .count = strip.inside_rows.size(),
                               .columns = columns,
                               .inside = strip.inside_columns,
                               .padding = padding,
                               .to = to + strip.inside_rows.begin * columns};
            pad(to, strip.inside_rows.begin * columns);
            const bool in_bounds = rows.from >= 0 && rows.from + (rows.count - 1) * row_step + row_reach <= size;
            if (in_bounds && step == 1) {
                copy_vectors<1>(d, rows);
            } else if (in_bounds && step == 2) {
                copy_vectors<2>(d, rows);
            } else {
                copy_elements(rows);
            }
            pad(to + strip.inside_rows.end * columns, (strip.rows - strip.inside_rows.end) * columns);
        }
        unfolded += unfolding.channel_size();
    }
}

template <class T>
void unfold(const Unfolding& unfolding, const T* tensor, std::int64_t size, Interval channels, T padding, T* unfolded) {
    if constexpr (lanes<T> == widest_lanes<T>) {
        if (unfolding.columns() <= lanes<T> / 2) {  // Half vectors straddle fewer cache lines.
            return unfold_with(hn::Half<Tag<T>>(), unfolding, tensor, size, channels, padding, unfolded);
        }
    }
    unfold_with(Tag<T>(), unfolding, tensor, size, channels, padding, unfolded);
}

template <class T>
HWY_INLINE void add_row(const T* in, std::int64_t count, T* out, std::int64_t step) {
    const Tag<T> d;
    if (step == 1) {
        for_vectors<T>(count, [=](auto part) HWY_ATTR { part.store(hn::Add(part.load(out), part.load(in)), out); });
    } else if (step == 2 && lanes<T> == widest_lanes<T>) {  // Narrower targets have no fast masked store.
        const auto halves = hn::IndicesFromVec(d, hn::ShiftRight<1>(hn::Iota(hn::RebindToSigned<Tag<T>>(), 0)));
        for_vectors<T>(2 * count - 1, [=](auto part) HWY_ATTR {
            const Vec<T> doubled = hn::TableLookupLanes(hn::LoadU(d, in + part.at / 2), halves);
            part.store(hn::Add(part.load(out), hn::OddEven(hn::Zero(d), doubled)), out);
        });
    } else {
        for (std::int64_t c = 0; c < count; ++c) out[c * step] += in[c];
    }
}

template <class T>
void fold(const Unfolding& unfolding, const T* unfolded, Interval channels, T* tensor) {
    const Windows& windows = unfolding.windows();
    const std::int64_t step = windows[2].stride;
    const std::int64_t row_step = std::min(windows[1].stride, windows[1].input) * windows[2].input;
    for (std::int64_t channel = channels.begin; channel < channels.end; ++channel) {
        for (const Strip& strip : unfolding.strips()) {
            const std::int64_t first = strip.inside_columns.begin;
            const std::int64_t count = strip.inside_columns.size();
            for (std::int64_t r = 0; r < strip.inside_rows.size(); ++r) {
                const T* const in = unfolded + strip.to + (strip.inside_rows.begin + r) * unfolding.columns() + first;
                T* const out = tensor + (channel * windows.inputs() + strip.from + r * row_step + first * step);
                add_row(in, count, out, step);
            }
        }
        unfolded += unfolding.channel_size();
    }
}

constexpr std::tuple copies{&unfold<float>, &unfold<double>, &fold<float>, &fold<double>};
const auto* unfolding_copies() { return &copies; }

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace spool::detail {
namespace {

HWY_EXPORT(unfolding_copies);

/// The size of the fewest equal parts of `count` that are no larger than `most`.
std::int64_t even_part(std::int64_t count, std::int64_t most) { return ceil_div(count, ceil_div(count, most)); }

}  // namespace

Unfolding::Unfolding(const Windows& windows, std::int64_t channels) : windows_(windows) {
    const WindowAxis& height = windows[1];
    const WindowAxis& width = windows[2];
    const std::int64_t outputs = std::clamp<std::int64_t>(32768 / (channels * planes()), 256, 2048);
    piece_columns_ = width.output <= 2 * outputs ? width.output : whole_lines<float>(even_part(width.output, outputs));
    piece_rows_ = even_part(height.output, std::max<std::int64_t>(outputs / width.output, 1));
    column_pieces_ = ceil_div(width.output, piece_columns_);
    row_pieces_ = ceil_div(height.output, piece_rows_);

    const std::int64_t common = std::gcd(height.stride, height.dilation);
    shift_ = height.dilation / common;
    period_ = shift_ < piece_rows_ ? std::min(height.stride / common, height.kernel) : height.kernel;
    strip_size_ = whole_lines<float>(strip_rows(0, piece_rows_) * piece_columns_);
    plane_size_ = odd_lines<float>(period_ * strip_size_);
}

std::int64_t Unfolding::strip_rows(std::int64_t strip, std::int64_t output_rows) const {
    return output_rows + (windows_[1].kernel - 1 - strip) / period_ * shift_;
}

std::int64_t Unfolding::size(std::int64_t channels) const {
    return Shape{channels, planes(), plane_size_}.numel() + line_size<float>;
}

std::int64_t Unfolding::row_offset(std::int64_t tap) const {
    return tap % period_ * strip_size_ + tap / period_ * shift_ * piece_columns_;
}

PoolVector<std::int64_t> Unfolding::tap_offsets(std::int64_t channels) const {
    PoolVector<std::int64_t> offsets;
    offsets.reserve(static_cast<std::size_t>(channels * windows_.taps()));
    for (std::int64_t plane = 0; plane < channels * planes(); plane += windows_[2].kernel) {
        for (std::int64_t y = 0; y < windows_[1].kernel; ++y) {
            const std::int64_t first = plane * plane_size_ + row_offset(y);
            for (std::int64_t x = 0; x < windows_[2].kernel; ++x) offsets.push_back(first + x * plane_size_);
        }
    }
    return offsets;
}

void Unfolding::select(std::int64_t piece) {
    if (piece == piece_) return;
    piece_ = piece;
    const WindowAxis& depth = windows_[0];
    const WindowAxis& height = windows_[1];
    const WindowAxis& width = windows_[2];
    const std::int64_t slice = piece / (column_pieces_ * row_pieces_);
    const std::int64_t row = piece / column_pieces_ % row_pieces_ * piece_rows_;
    const std::int64_t column = piece % column_pieces_ * piece_columns_;
    const std::int64_t rows = std::min(piece_rows_, height.output - row);
    columns_ = std::min(piece_columns_, width.output - column);
    const std::int64_t first = (slice * height.output + row) * width.output + column;
    outputs_ = {first, first + rows * columns_};

    strips_.clear();
    for (std::int64_t plane = 0; plane < planes(); ++plane) {
        const std::int64_t z = depth.source(slice, plane / width.kernel);
        const std::int64_t x = width.source(column, plane % width.kernel);
        const Interval inside_columns = steps_within(x, width.stride, columns_, width.input);
        for (std::int64_t tap = 0; tap < period_; ++tap) {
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

template <class T>
void Unfolding::unfold(const T* tensor, std::int64_t size, Interval channels, T padding, T* unfolded) const {
    using Copy = void (*)(const Unfolding&, const T*, std::int64_t, Interval, T, T*);
    std::get<Copy> (*HWY_DYNAMIC_DISPATCH(unfolding_copies)())(*this, tensor, size, channels, padding, unfolded);
}

template <class T>
void Unfolding::fold(const T* unfolded, Interval channels, T* tensor) const {
    using Copy = void (*)(const Unfolding&, const T*, Interval, T*);
    std::get<Copy> (*HWY_DYNAMIC_DISPATCH(unfolding_copies)())(*this, unfolded, channels, tensor);
}

template void Unfolding::unfold(const float*, std::int64_t, Interval, float, float*) const;
template void Unfolding::unfold(const double*, std::int64_t, Interval, double, double*) const;
template void Unfolding::fold(const float*, Interval, float*) const;
template void Unfolding::fold(const double*, Interval, double*) const;

}  // namespace spool::detail
#endif
