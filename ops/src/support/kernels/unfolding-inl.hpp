// The copies between an image and its `Unfolding`.
#include <spool/detail/simd-inl.hpp>

#include "support/kernels/unfolding.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {

/// The rows of a strip that lie inside the input.
template <class T>
struct StripRows {
    const T* tensor;
    Index from;
    Index row_step, column_step;
    Index count, columns;
    T* to;
};

template <class T>
HWY_NOINLINE void copy_elements(const StripRows<T> rows, Interval inside) {
    for (Index r = 0; r < rows.count; ++r) {
        const Index from = rows.from + r * rows.row_step;
        T* const to = rows.to + r * rows.columns;
        for (Index c = inside.begin; c < inside.end; ++c) to[c] = rows.tensor[from + c * rows.column_step];
    }
}

/// Reads whole vectors, past both ends of a row. What the last one spills into the next row is then overwritten.
template <int step, class D, class T>
HWY_INLINE void copy_vectors(D d, const StripRows<T> rows) {
    constexpr auto width = static_cast<Index>(hn::MaxLanes(D()));
    for (Index r = 0; r < rows.count; ++r) {
        const T* const from = rows.tensor + rows.from + r * rows.row_step;
        T* const to = rows.to + r * rows.columns;
        for (Index c = 0; c < rows.columns; c += width) {
            auto values = hn::LoadU(d, from + c * step);
#if HWY_TARGET != HWY_SCALAR
            if constexpr (step == 2) values = hn::ConcatEven(d, hn::LoadU(d, from + c * step + width), values);
#endif
            hn::StoreU(values, d, to + c);
        }
    }
}

template <class T>
HWY_INLINE void pad_columns(const StripRows<T>& rows, Interval columns, T padding) {
    for (Index c = columns.begin; c < columns.end; ++c) {
        for (Index r = 0; r < rows.count; ++r) rows.to[r * rows.columns + c] = padding;
    }
}

template <class D, class T>
HWY_INLINE void unfold_with(D d, const Unfolding& unfolding, const T* tensor, Index size, Interval channels, T padding,
                            T* unfolded) {
    constexpr auto width = static_cast<Index>(hn::MaxLanes(D()));
    const Windows& windows = unfolding.windows();
    const Index inputs = windows.inputs();
    const Index columns = unfolding.columns();
    const Index step = windows[2].stride;
    const Index row_step = std::min(windows[1].stride, windows[1].input) * windows[2].input;
    const Index row_reach = ceil_div(columns, width) * width * step;
    const auto pad = [&](T* from, Index count) HWY_ATTR {
        for (Index i = 0; i < count; i += width) hn::StoreU(hn::Set(d, padding), d, from + i);
    };
    for (Index channel = channels.begin; channel < channels.end; ++channel) {
        for (const Strip& strip : unfolding.strips()) {
            T* const to = unfolded + strip.to;
            const StripRows<T> rows{.tensor = tensor,
                                    .from = channel * inputs + strip.from,
                                    .row_step = row_step,
                                    .column_step = step,
                                    .count = strip.inside_rows.size(),
                                    .columns = columns,
                                    .to = to + strip.inside_rows.begin * columns};
            pad(to, strip.inside_rows.begin * columns);
            const bool in_bounds = rows.from >= 0 && rows.from + (rows.count - 1) * row_step + row_reach <= size;
            if (in_bounds && step == 1) {
                copy_vectors<1>(d, rows);
            } else if (in_bounds && step == 2) {
                copy_vectors<2>(d, rows);
            } else {
                copy_elements(rows, strip.inside_columns);
            }
            if (rows.count > 0) {
                pad_columns(rows, {0, strip.inside_columns.begin}, padding);
                pad_columns(rows, {strip.inside_columns.end, columns}, padding);
            }
            pad(to + strip.inside_rows.end * columns, (strip.rows - strip.inside_rows.end) * columns);
        }
        unfolded += unfolding.channel_size();
    }
}

template <class T>
void unfold(const Unfolding& unfolding, const T* tensor, Index size, Interval channels, T padding, T* unfolded) {
    if constexpr (lanes<T> == widest_lanes<T>) {
        if (unfolding.columns() <= lanes<T> / 2) {  // Half vectors straddle fewer cache lines.
            return unfold_with(hn::Half<Tag<T>>(), unfolding, tensor, size, channels, padding, unfolded);
        }
    }
    unfold_with(Tag<T>(), unfolding, tensor, size, channels, padding, unfolded);
}

/// Adds `count` elements to every `step`th one of `out`.
template <class T>
HWY_INLINE void add_row(const T* in, Index count, T* out, Index step) {
    const Tag<T> d;
    if (step == 1) {
        for_vectors<T>(count, [=](auto part) HWY_ATTR { part.store(part.load(out) + part.load(in), out); });
        return;
    }
    Index c = 0;
    if (step == 2 && lanes<T> > 1) {
        const auto halves = hn::IndicesFromVec(d, hn::ShiftRight<1>(hn::Iota(hn::RebindToSigned<Tag<T>>(), 0)));
        const auto add = [=](auto part) HWY_ATTR {
            const Vec<T> doubled = hn::TableLookupLanes(hn::LoadU(d, in + part.at / 2), halves);
            part.store(part.load(out) + hn::OddEven(hn::Zero(d), doubled), out);
        };
        // Narrower targets have no fast masked store.
        if constexpr (lanes<T> == widest_lanes<T>) return for_vectors<T>(2 * count - 1, add);
        for (; 2 * c + lanes<T> < 2 * count; c += lanes<T> / 2) add(WholeVector<T>{2 * c});
    }
    for (; c < count; ++c) out[c * step] += in[c];
}

template <class T>
void fold(const Unfolding& unfolding, const T* unfolded, Interval channels, T* tensor) {
    const Windows& windows = unfolding.windows();
    const Index step = windows[2].stride;
    const Index row_step = std::min(windows[1].stride, windows[1].input) * windows[2].input;
    const Index columns = unfolding.columns();
    for (Index channel = channels.begin; channel < channels.end; ++channel) {
        for (const Strip strip : unfolding.strips()) {
            const Index first = strip.inside_columns.begin;
            const T* const in = unfolded + strip.to + strip.inside_rows.begin * columns + first;
            const Index to = channel * windows.inputs() + strip.from + first * step;
            for (Index r = 0; r < strip.inside_rows.size(); ++r) {
                add_row(in + r * columns, strip.inside_columns.size(), tensor + (to + r * row_step), step);
            }
        }
        unfolded += unfolding.channel_size();
    }
}

}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
