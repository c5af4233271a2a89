// Depthwise convolution that keeps the image's size. With a channel taken as one flat array, each tap is a shift of it.
// Zeros around the array are the padding above and below, and a mask drops what would wrap around from the next row.
#include <numeric>
#include <spool/detail/simd-inl.hpp>

#include "convolution/kernels/convolution.hpp"
#include "support/kernels/conv_scratch.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

using Index = std::int64_t;

/// One channel between margins of zeros.
template <class T>
class Channel {
public:
    Channel(Index size, Index margin)
        : size_(size), margin_(whole_lines<T>(margin)), space_(whole_lines<T>(size) + 2 * margin_) {}

    [[nodiscard]] T* data() const { return space_.data() + margin_; }

    HWY_INLINE void read(const T* from) const {
        for_vectors<T>(size_,
                       [to = data(), from](auto part) HWY_ATTR { hn::Store(part.load(from), Tag<T>(), to + part.at); });
    }

private:
    Index size_, margin_;
    ZeroedScratch<T> space_;
};

/// Where the taps read, relative to an output's position.
template <class T>
struct Stencil {
    explicit Stencil(const Windows& windows) : down(windows[1]), across(windows[2]) {
        const T all_bits = std::bit_cast<T>(~hwy::MakeUnsigned<T>{0});
        for (Index column = 0; column < across.kernel; ++column) {
            const Interval inside = across.outputs_inside(column);
            for (Index row = 0; row < size; row += across.input) {
                std::fill_n(mask(column) + row + inside.begin, inside.size(), all_bits);
            }
        }
    }

    /// Of the first tap in a column of the kernel.
    [[nodiscard]] Index offset(Index column) const {
        return down.source(0, 0) * across.input + across.source(0, column);
    }
    /// The positions at which that column lies within the image.
    [[nodiscard]] T* mask(Index column) const { return masks.data() + column * whole_lines<T>(size); }

    WindowAxis down, across;
    Index size = down.input * across.input;
    Index row_step = down.dilation * across.input;
    Index margin = down.span() * across.input;
    ZeroedScratch<T> masks{across.kernel * whole_lines<T>(size)};
};

template <class T>
struct ChannelWork {
    const T* in;
    const T* kernel;
    T bias;
    T* out;
    const T* upcoming[2];  ///< Channels to fetch on the side.
};

/// Computes `vectors` vectors of a channel from `at` on. Only a single vector may pass the channel's end.
template <class T, int vectors>
HWY_INLINE void weigh_vectors(const Stencil<T>& stencil, const ChannelWork<T>& work, Index at) {
    const Tag<T> d;
    const auto [in, kernel, bias, out, upcoming] = work;
#pragma GCC unroll 8
    for (int i = 0; i < vectors * lanes<T>; i += line_size<T>) {
        for (const T* channel : upcoming) __builtin_prefetch(channel + at + i);
    }
    const Index columns = stencil.across.kernel;
    Vec<T> totals[vectors];
#pragma GCC unroll 8
    for (int v = 0; v < vectors; ++v) totals[v] = hn::Set(d, bias);
    for (Index column = 0; column < columns; ++column) {
        Vec<T> sums[vectors];
#pragma GCC unroll 8
        for (int v = 0; v < vectors; ++v) sums[v] = hn::Zero(d);
        const T* const top = in + at + stencil.offset(column);
        for (Index row = 0; row < stencil.down.kernel; ++row) {
            const Vec<T> factor = hn::Set(d, kernel[row * columns + column]);
            const T* const tap = top + row * stencil.row_step;
#pragma GCC unroll 8
            for (int v = 0; v < vectors; ++v) sums[v] = hn::MulAdd(factor, hn::LoadU(d, tap + v * lanes<T>), sums[v]);
        }
        const T* const mask = stencil.mask(column) + at;
#pragma GCC unroll 8
        for (int v = 0; v < vectors; ++v) totals[v] = totals[v] + hn::And(sums[v], hn::Load(d, mask + v * lanes<T>));
    }
    if (vectors == 1 && at + lanes<T> > stencil.size) return store_first(totals[0], out + at, stencil.size - at);
#pragma GCC unroll 8
    for (int v = 0; v < vectors; ++v) hn::StoreU(totals[v], d, out + at + v * lanes<T>);
}

template <class T, int vectors = lanes<T> == line_size<T> ? 8 : 4>
HWY_INLINE void weigh_channel(const Stencil<T>& stencil, const ChannelWork<T>& work, Index at = 0) {
    constexpr Index least = vectors == 1 ? 1 : vectors * lanes<T>;
    for (; at + least <= stencil.size; at += vectors * lanes<T>) weigh_vectors<T, vectors>(stencil, work, at);
    if constexpr (vectors > 1) weigh_channel<T, vectors / 2>(stencil, work, at);
}

template <class T>
void compute_output(const ConvSizes& s, const T* input, const T* weight, const T* bias, T* output) {
    const Stencil<T> stencil(s.windows);
    const Index size = stencil.size;
    const Index taps = s.windows.taps();
    const Index grain = grain_for_products(ceil_div(size, line_size<T>), 2 * taps);
    parallel_for(s.batch * s.groups, grain, [&](Index begin, Index end) HWY_ATTR {
        // Each channel is copied one turn early, since a shifted load waits for the stores that it spans.
        const Channel<T> copies[] = {{size, stencil.margin}, {size, stencil.margin}};
        copies[begin % 2].read(input + begin * size);
        for (Index channel = begin, group = begin % s.groups; channel < end; ++channel) {
            if (channel + 1 < end) copies[(channel + 1) % 2].read(input + (channel + 1) * size);
            const Index ahead = std::min(channel + 3, end - 1) * size;
            weigh_channel<T>(stencil, {.in = copies[channel % 2].data(),
                                       .kernel = weight + group * taps,
                                       .bias = bias ? bias[group] : 0,
                                       .out = output + channel * size,
                                       .upcoming = {input + ahead, output + ahead}});
            if (++group == s.groups) group = 0;
        }
    });
}

template <class T>
struct GradientWork {
    const T* in;
    const T* gradient;
    T* lines;
    const T* upcoming;  ///< A channel to fetch on the side.
};

/// Adds to a line of partial sums for each of `rows` taps in one column of the kernel. Narrower targets take the line
/// in several passes, which keeps the widest one's order of addition.
template <class T, int rows>
HWY_INLINE void correlate_rows(const Stencil<T>& stencil, const GradientWork<T>& work, Index row, Index column) {
    const Tag<T> d;
    const auto [in, gradient, lines, upcoming] = work;
    const T* const top = in + stencil.offset(column) + row * stencil.row_step;
    const T* const mask = stencil.mask(column);
    for (Index lane = 0; lane < line_size<T>; lane += lanes<T>) {
        Vec<T> sums[rows];
#pragma GCC unroll 8
        for (int r = 0; r < rows; ++r) sums[r] = hn::Zero(d);
        for (Index at = lane; at < whole_lines<T>(stencil.size); at += line_size<T>) {
            __builtin_prefetch(upcoming + at);
            const Vec<T> g = hn::And(hn::Load(d, gradient + at), hn::Load(d, mask + at));
#pragma GCC unroll 8
            for (int r = 0; r < rows; ++r)
                sums[r] = hn::MulAdd(g, hn::LoadU(d, top + r * stencil.row_step + at), sums[r]);
        }
#pragma GCC unroll 8
        for (int r = 0; r < rows; ++r) {
            T* const line = lines + ((row + r) * stencil.across.kernel + column) * line_size<T> + lane;
            hn::Store(sums[r] + hn::Load(d, line), d, line);
        }
    }
}

template <class T, int rows = 5>
HWY_INLINE void correlate_column(const Stencil<T>& stencil, const GradientWork<T>& work, Index column, Index row = 0) {
    for (; row + rows <= stencil.down.kernel; row += rows) correlate_rows<T, rows>(stencil, work, row, column);
    if constexpr (rows > 1) correlate_column<T, (rows + 1) / 2>(stencil, work, column, row);
}

template <class T>
HWY_INLINE void add_to_line(const T* values, Index size, T* line) {
    const Tag<T> d;
    for (Index lane = 0; lane < line_size<T>; lane += lanes<T>) {
        Vec<T> sum = hn::Zero(d);
        for (Index at = lane; at < size; at += line_size<T>) sum = sum + hn::Load(d, values + at);
        hn::Store(sum + hn::Load(d, line + lane), d, line + lane);
    }
}

template <class T>
void compute_weight(const ConvSizes& s, const T* input, const T* output, T* weight, T* bias) {
    const Stencil<T> stencil(s.windows);
    const Index size = stencil.size;
    const Index taps = s.windows.taps();
    const Index per_group = (taps + 1) * line_size<T>;  // The bias has the last line.
    const Index grain = grain_for_products(s.batch * ceil_div(size, line_size<T>), 2 * taps);
    parallel_for(s.groups, grain, [&](Index begin, Index end) HWY_ATTR {
        const Channel<T> in(size, stencil.margin);
        const Channel<T> gradient(size, 0);
        const ZeroedScratch<T> sums((end - begin) * per_group);
        for (Index first = 0; first < s.batch * s.groups; first += s.groups) {
            for (Index group = begin; group < end; ++group) {
                in.read(input + (first + group) * size);
                gradient.read(output + (first + group) * size);
                T* const lines = &sums[(group - begin) * per_group];
                const Index next =
                    std::min(group + 1 < end ? first + group + 1 : first + s.groups + begin, s.batch * s.groups - 1) *
                    size;
                add_to_line(gradient.data(), size, lines + taps * line_size<T>);
                for (Index column = 0; column < stencil.across.kernel; ++column) {
                    correlate_column<T>(stencil,
                                        {in.data(), gradient.data(), lines, (column % 2 == 0 ? input : output) + next},
                                        column);
                }
            }
        }
        for (Index group = begin; group < end; ++group) {
            const auto total = [&](Index tap) {
                const T* const line = &sums[(group - begin) * per_group + tap * line_size<T>];
                return std::accumulate(line, line + line_size<T>, T{0});
            };
            for (Index tap = 0; tap < taps; ++tap) weight[group * taps + tap] = total(tap);
            if (bias) bias[group] = total(taps);
        }
    });
}

constexpr ConvMethod by_stencil{
    {compute_output<float>, convolve_reversed<float, compute_output<float>>, compute_weight<float>},
    {compute_output<double>, convolve_reversed<double, compute_output<double>>, compute_weight<double>}};

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
