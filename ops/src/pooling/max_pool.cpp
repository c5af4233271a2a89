// Max pooling. It notes which element won each window, and from then on is a linear map: the gradient goes to the
// winners, and the gradient of that picks them out again.
#include <numeric>
#include <spool/ops/pooling.hpp>

#include "support/common.hpp"
#include "support/kernels/conv_scratch.hpp"
#include "support/kernels/unfolding.hpp"

namespace spool {

using namespace detail;

namespace {

/// The inputs that one window reads along one axis: `first`, and then every `step`th before `end`.
struct Taps {
    Index first, end, step;
};

/// Windows over the last `rank` axes. They slide, or else they are `adaptive` and cover each axis evenly.
struct MaxWindows {
    Windows windows;
    Index rank;
    bool adaptive;

    [[nodiscard]] PoolVector<Taps> taps_along(std::size_t a) const {
        const WindowAxis& axis = windows[a];
        PoolVector<Taps> taps(axis.output);
        for (Index o = 0; o < axis.output; ++o) {
            const auto [first, end] = adaptive ? adaptive_window(o, axis.output, axis.input) : axis.taps_inside(o);
            taps[o] = adaptive ? Taps{first, end, 1} : Taps{axis.source(o, first), axis.source(o, end), axis.dilation};
        }
        return taps;
    }
};

template <class T>
void search_channel(const Windows& windows, const std::array<PoolVector<Taps>, 3>& taps, const T* in, T* out,
                    Index* indices) {
    using Limits = std::numeric_limits<T>;
    const auto search_window = [&](const Taps& zs, const Taps& ys, const Taps& xs) {
        T best = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
        Index winner = -1;
        for (Index z = zs.first; z < zs.end; z += zs.step) {
            for (Index y = ys.first; y < ys.end; y += ys.step) {
                const Index row = (z * windows[1].input + y) * windows[2].input;
                for (Index i = row + xs.first; i < row + xs.end; i += xs.step) {
                    const bool wins = (in[i] > best) | std::isnan(in[i]) | (winner < 0);
                    best = wins ? in[i] : best;
                    winner = wins ? i : winner;
                }
            }
        }
        *out++ = best;
        *indices++ = winner;
    };
    for (const Taps& zs : taps[0]) {
        for (const Taps& ys : taps[1]) {
            for (const Taps& xs : taps[2]) search_window(zs, ys, xs);
        }
    }
}

/// The plain search, for any type and any windows.
template <class T>
void search(const Tensor& x, const MaxWindows& pool, const MaxPoolResult& found) {
    const std::array taps{pool.taps_along(0), pool.taps_along(1), pool.taps_along(2)};
    const Index inputs = pool.windows.inputs();
    const Index outputs = pool.windows.outputs();
    parallel_each(x.numel() / inputs, grain_for(4 * inputs), [&](Index c) {
        search_channel(pool.windows, taps, raw<T>(x) + c * inputs, raw_mut<T>(found.values) + c * outputs,
                       raw_mut<Index>(found.indices) + c * outputs);
    });
}

/// Whether `search_by_vectors` can do these windows, and pays.
bool suits_vectors(const Tensor& x, const Windows& windows) {
    constexpr Index most_taps = 64;
    const bool small = std::ranges::all_of(windows, [](const WindowAxis& axis) { return axis.kernel <= most_taps; });
    return is_floating(x.dtype()) && !x.empty() && small && windows.taps() <= most_taps && windows[2].output > 1 &&
           windows.inputs() <= Index{1} << std::numeric_limits<float>::digits;
}

/// Searches a vector of windows at a time. The indices ride along as floats, unfolded just like a channel.
template <class T>
void search_by_vectors(const Tensor& x, const Windows& windows, const MaxPoolResult& found) {
    constexpr T never_wins = -std::numeric_limits<T>::infinity();
    const Index inputs = windows.inputs();
    const Index channels = x.numel() / inputs;
    const Scratch<T> numbers(inputs);
    std::iota(numbers.data(), numbers.data() + inputs, T{0});
    const Unfolding layout(windows, 16);
    const PoolVector<Index> offsets = layout.tap_offsets(1);
    const WindowLoops<T>& loops = window_loops(T{});

    parallel_for(layout.pieces() * channels, grain_for(layout.channel_size()), [&](Index begin, Index end) {
        Unfolding unfolding = layout;
        const ZeroedScratch<T> values(layout.size(1));
        const ZeroedScratch<T> labels(layout.size(1));
        for (Index item = begin; item < end; ++item) {
            const Index c = item % channels;
            if (item == begin || c == 0) {
                unfolding.select(item / channels);
                loops.unfold(unfolding, numbers.data(), inputs, {0, 1}, T{-1}, labels.data());
            }
            loops.unfold(unfolding, raw<T>(x), x.numel(), {c, c + 1}, never_wins, values.data());
            const Index first = c * windows.outputs() + unfolding.outputs().begin;
            loops.maximize({values.data(), offsets, unfolding.outputs().size()}, labels.data(),
                           raw_mut<T>(found.values) + first, raw_mut<T>(found.indices) + first);
        }
    });
}

/// Adds each window's element of `x` to its winner, or else picks the winner's for the window. Each direction is the
/// other's derivative. A channel of the result has the shape `channel`.
template <bool adds>
Tensor moved_along(const Tensor& x, const Tensor& winners, const Shape& channel) {
    static constexpr Definition definition = general_op<moved_along<adds>>(
        adds ? OpName("max_pool_backward") : OpName("max_pool_double_backward"), spreading);
    Op op(definition, x, winners, attribute("channel", channel));
    Shape own = last_sizes(x.shape(), channel.rank());
    const Index read = own.numel(), written = channel.numel();
    const Tensor from = packed(x), places = packed(winners);
    Tensor result = allocate(with_last_sizes(x.shape(), channel), x.dtype());
    const auto move = [&]<class T, class Place>(T, Place) {
        const Index outputs = adds ? read : written;
        parallel_each(result.empty() ? 0 : result.numel() / written, grain_for(written + read), [&](Index c) {
            const T* const in = raw<T>(from) + c * read;
            const Place* const place = raw<Place>(places) + c * outputs;
            T* const out = raw_mut<T>(result) + c * written;
            std::fill_n(out, written, T{0});  // A channel at a time, so that it stays in the cache.
            for (Index o = 0; o < outputs; ++o) {
                const auto i = static_cast<Index>(place[o]);
                if (i >= 0) adds ? out[i] += in[o] : out[o] = in[i];
            }
        });
    };
    visit_float(x.dtype(), [&](auto t) { places.dtype() == DType::i64 ? move(t, Index{}) : move(t, t); });
    return record(op, std::move(result), wrt(x, [winners, own = std::move(own)](const Tensor& g) {
                      return moved_along<!adds>(g, winners, own);
                  }));
}

/// The largest element of each window, and as a note its winner: an index within the channel, or negative for a window
/// that is all padding. Winners are either `i64` or of the input's type.
std::array<Tensor, 2> find_maxima(const Tensor& x, const MaxWindows& pool, OpName shown) {
    static constexpr Definition definition =
        general_op<[](Call c) { return find_maxima(c[0], c.state<MaxWindows>(), "max_pool"); }>("max_pool", leading);
    Op op(definition, x, with_state(pool));
    const Shape shape = with_outputs(x.shape(), pool.windows, pool.rank);
    const bool by_vectors = !pool.adaptive && suits_vectors(x, pool.windows);
    MaxPoolResult found{allocate(shape, x.dtype()), allocate(shape, by_vectors ? x.dtype() : DType::i64)};
    if (by_vectors) {
        visit_float(x.dtype(), [&]<class T>(T) { search_by_vectors<T>(packed(x), pool.windows, found); });
    } else if (!found.values.empty()) {
        visit(x.dtype(), [&]<class T>(T) { search<T>(packed(x), pool, found); });
    }
    op.note(found.indices);
    auto backward = [winners = found.indices, channel = last_sizes(x.shape(), pool.rank)](const Tensor& g) {
        return moved_along<true>(g, winners, channel);
    };
    auto forward = [winners = found.indices, rank = pool.rank](const Tensor& tangent) {
        return moved_along<false>(tangent, winners, last_sizes(winners.shape(), rank));
    };
    return {record(op.as(shown), std::move(found.values), wrt(x, std::move(backward), std::move(forward))),
            std::move(found.indices)};
}

enum class Indices : bool { dropped, returned };

MaxPoolResult record_maxima(Op& op, const Tensor& x, const MaxWindows& pool, Indices indices) {
    auto [values, winners] = find_maxima(x, pool, op.name());
    if (indices == Indices::dropped) return {op.result(std::move(values)), {}};
    const Tensors both = op.results({std::move(values), as_type(std::move(winners), DType::i64)});
    return {both[0], both[1]};
}

constexpr Definition with_indices_ops[] = {
    {"max_pool1d_with_indices"}, {"max_pool2d_with_indices"}, {"max_pool3d_with_indices"}};
constexpr Definition adaptive_with_indices_ops[] = {
    {"adaptive_max_pool1d_with_indices"}, {"adaptive_max_pool2d_with_indices"}, {"adaptive_max_pool3d_with_indices"}};

MaxPoolResult max_pool(Index rank, const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options,
                       Indices indices) {
    if (is_bf16(x)) return max_pool(rank, widen(x), kernel_size, options, indices);
    const Definition& definition = (indices == Indices::dropped ? max_pool_ops : with_indices_ops)[rank - 1];
    const PoolSteps steps(definition.name, rank, kernel_size, options.stride, options.padding, options.dilation);
    Op op(definition, x, attribute("kernel_size", steps.kernel_size), attribute("stride", steps.stride),
          attribute("padding", steps.padding), attribute("dilation", steps.dilation),
          attribute("ceil_mode", options.ceil_mode));
    return record_maxima(op, x, {steps.over(op.name(), x, options.ceil_mode), rank, false}, indices);
}

MaxPoolResult adaptive_max_pool(Index rank, const Tensor& x, const Dims& output_size, Indices indices) {
    if (is_bf16(x)) return adaptive_max_pool(rank, widen(x), output_size, indices);
    const Definition& definition =
        (indices == Indices::dropped ? adaptive_max_pool_ops : adaptive_with_indices_ops)[rank - 1];
    const Dims sizes = adaptive_sizes(definition.name, x, output_size, rank);
    Op op(definition, x, attribute("output_size", sizes));
    Windows windows{};
    for (Index a = 0; a < rank; ++a) windows.spatial(a, rank) = {.input = x.size(a - rank), .output = sizes[a]};
    return record_maxima(op, x, {windows, rank, true}, indices);
}

}  // namespace

const Definition detail::max_pool_ops[] = {{"max_pool1d"}, {"max_pool2d"}, {"max_pool3d"}};
const Definition detail::adaptive_max_pool_ops[] = {
    {"adaptive_max_pool1d"}, {"adaptive_max_pool2d"}, {"adaptive_max_pool3d"}};

Tensor max_pool1d(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options) {
    return max_pool(1, x, kernel_size, options, Indices::dropped).values;
}
Tensor max_pool2d(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options) {
    return max_pool(2, x, kernel_size, options, Indices::dropped).values;
}
Tensor max_pool3d(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options) {
    return max_pool(3, x, kernel_size, options, Indices::dropped).values;
}

MaxPoolResult max_pool1d_with_indices(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options) {
    return max_pool(1, x, kernel_size, options, Indices::returned);
}
MaxPoolResult max_pool2d_with_indices(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options) {
    return max_pool(2, x, kernel_size, options, Indices::returned);
}
MaxPoolResult max_pool3d_with_indices(const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options) {
    return max_pool(3, x, kernel_size, options, Indices::returned);
}

Tensor adaptive_max_pool1d(const Tensor& x, const Dims& output_size) {
    return adaptive_max_pool(1, x, output_size, Indices::dropped).values;
}
Tensor adaptive_max_pool2d(const Tensor& x, const Dims& output_size) {
    return adaptive_max_pool(2, x, output_size, Indices::dropped).values;
}
Tensor adaptive_max_pool3d(const Tensor& x, const Dims& output_size) {
    return adaptive_max_pool(3, x, output_size, Indices::dropped).values;
}

MaxPoolResult adaptive_max_pool1d_with_indices(const Tensor& x, const Dims& output_size) {
    return adaptive_max_pool(1, x, output_size, Indices::returned);
}
MaxPoolResult adaptive_max_pool2d_with_indices(const Tensor& x, const Dims& output_size) {
    return adaptive_max_pool(2, x, output_size, Indices::returned);
}
MaxPoolResult adaptive_max_pool3d_with_indices(const Tensor& x, const Dims& output_size) {
    return adaptive_max_pool(3, x, output_size, Indices::returned);
}

}  // namespace spool
