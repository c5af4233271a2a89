// Convolution with one input and one output channel in each group, on small images. Vectors run along the channels, a
// bundle of which is transposed for that. All three products are then sums over the same links, grouped differently.
#include <numeric>

#include "convolution/kernels/convolution.hpp"
#include "support/kernels/conv_scratch.hpp"
#include "support/kernels/window_loops.hpp"

namespace spool::detail {
namespace {

using End = Index Link::*;

/// For each of `count` values of the links' `result`, the products of their other two ends. The bias is one more tap,
/// which reads one more input that is always 1.
template <class T>
SparseSums group_links(const Windows& windows, bool with_bias, End result, Index count, End a, End b) {
    PoolVector<Link> links = links_of(windows);
    for (Index o = 0; with_bias && o < windows.outputs(); ++o) links.push_back({o, windows.taps(), windows.inputs()});

    SparseSums sums{PoolVector<SparseSums::Pair>(links.size()),
                    PoolVector<std::int32_t>(static_cast<std::size_t>(count))};
    std::int32_t* const ends = sums.ends.data();
    for (const Link& link : links) ++ends[link.*result];
    std::exclusive_scan(ends, ends + count, ends, 0);
    for (const Link& link : links) {
        sums.pairs[static_cast<std::size_t>(ends[link.*result]++)] = {
            static_cast<std::int32_t>(link.*a * pair_width<T>), static_cast<std::int32_t>(link.*b * pair_width<T>)};
    }
    return sums;
}

/// The channels of a bundle in an image, counted on through the batch.
template <class T>
Interval channels_of(const ConvSizes& s, Index image, Index bundle) {
    const Index first = bundle * pair_width<T>;
    return {image * s.groups + first, image * s.groups + std::min(first + pair_width<T>, s.groups)};
}

/// A bundle of channels with `size` elements each, as [size + 1, pair_width]. The last row belongs to the bias.
template <class T>
class Bundle {
public:
    explicit Bundle(Index size) : size_(size), rows_((size + 1) * pair_width<T>) {
        std::fill_n(last_row(), pair_width<T>, T{1});
    }

    [[nodiscard]] T* data() const { return rows_.data(); }
    [[nodiscard]] T* last_row() const { return data() + size_ * pair_width<T>; }

    void read(const T* tensor, Interval channels) {
        window_loops(T{}).copy({tensor + channels.begin * size_, 1, size_}, size_, channels.size(), data(),
                               pair_width<T>);
    }

private:
    Index size_;
    ZeroedScratch<T> rows_;
};

/// The reverse of `Bundle::read`.
template <class T>
void write_bundle(const T* rows, Index size, T* tensor, Interval channels) {
    window_loops(T{}).copy({rows, 1, pair_width<T>}, channels.size(), size, tensor + channels.begin * size, size);
}

Index grain_of(const SparseSums& sums) { return grain_for(8 * std::ssize(sums.pairs)); }

/// Computes each bundle of `to` from the weight and that of `from`, whose channels have `from_size` elements.
template <class T>
void apply_weight(const ConvSizes& s, const SparseSums& sums, const T* weight, const T* bias, const T* from,
                  Index from_size, T* to) {
    parallel_for(ceil_div(s.groups, pair_width<T>) * s.batch, grain_of(sums), [&](Index begin, Index end) {
        Bundle<T> kernels(s.windows.taps());
        Bundle<T> source(from_size);
        Bundle<T> target(std::ssize(sums.ends));
        for (Index item = begin; item < end; ++item) {
            if (item == begin || item % s.batch == 0) {
                const Interval groups = channels_of<T>(s, 0, item / s.batch);
                kernels.read(weight, groups);
                if (bias) std::copy(bias + groups.begin, bias + groups.end, kernels.last_row());
            }
            const Interval channels = channels_of<T>(s, item % s.batch, item / s.batch);
            source.read(from, channels);
            window_loops(T{}).sum_pairs(sums, kernels.data(), source.data(), target.data(), false);
            write_bundle(target.data(), std::ssize(sums.ends), to, channels);
        }
    });
}

template <class T>
void compute_output(const ConvSizes& s, const T* input, const T* weight, const T* bias, T* output) {
    const SparseSums sums =
        group_links<T>(s.windows, bias != nullptr, &Link::output, s.windows.outputs(), &Link::tap, &Link::input);
    apply_weight(s, sums, weight, bias, input, s.windows.inputs(), output);
}

template <class T>
void compute_input(const ConvSizes& s, const T* output, const T* weight, T* input) {
    const SparseSums sums =
        group_links<T>(s.windows, false, &Link::input, s.windows.inputs(), &Link::tap, &Link::output);
    apply_weight<T>(s, sums, weight, nullptr, output, s.windows.outputs(), input);
}

template <class T>
void compute_weight(const ConvSizes& s, const T* input, const T* output, T* weight, T* bias) {
    const Index taps = s.windows.taps();
    const SparseSums sums = group_links<T>(s.windows, true, &Link::tap, taps + 1, &Link::input, &Link::output);
    const Index bundles = ceil_div(s.groups, pair_width<T>);
    const Index bundle_size = (taps + 1) * pair_width<T>;
    SlabSums<T> slabs(s.batch, grain_of(sums), bundles * bundle_size);

    const Index grain = ceil_div(grain_of(sums) * slabs.count(), s.batch);
    parallel_for(slabs.count() * bundles, grain, [&](Index begin, Index end) {
        Bundle<T> in(s.windows.inputs());
        Bundle<T> out(s.windows.outputs());
        for (Index item = begin; item < end; ++item) {
            const Index slab = item / bundles;
            const Index bundle = item % bundles;
            for (Index image = slabs.first_sample(slab); image < slabs.first_sample(slab + 1); ++image) {
                in.read(input, channels_of<T>(s, image, bundle));
                out.read(output, channels_of<T>(s, image, bundle));
                window_loops(T{}).sum_pairs(sums, in.data(), out.data(), slabs.sum(slab) + bundle * bundle_size,
                                            image > slabs.first_sample(slab));
            }
        }
    });

    const T* total = slabs.total();
    for (Index bundle = 0; bundle < bundles; ++bundle, total += bundle_size) {
        const Interval groups = channels_of<T>(s, 0, bundle);
        write_bundle(total, taps, weight, groups);
        if (bias) std::copy_n(total + taps * pair_width<T>, groups.size(), bias + groups.begin);
    }
}

}  // namespace

constexpr ConvMethod depthwise_method{{compute_output<float>, compute_input<float>, compute_weight<float>},
                                      {compute_output<double>, compute_input<double>, compute_weight<double>}};

}  // namespace spool::detail
