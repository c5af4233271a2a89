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
    std::int64_t first, end, step;
};

/// Where the elements of a pooled tensor came from.
struct Winners {
    Shape input;
    std::int64_t rank;  ///< Of a channel.
    /// Within each channel, or negative for a window that is all padding. Either `i64` or of the input's type.
    Tensor indices;

    [[nodiscard]] std::int64_t inputs() const { return Shape(input.end() - rank, input.end()).numel(); }
    [[nodiscard]] std::int64_t outputs() const {
        return Shape(indices.shape().end() - rank, indices.shape().end()).numel();
    }
};

/// As an argument of an op's scope.
void describe(OpEvent& event, const Winners& winners) {
    detail::describe(event, winners.indices);
    add_attribute(event, "input", winners.input);
    add_attribute(event, "rank", winners.rank);
}

Winners winners_in(Call c) { return {c["input"].as<Shape>(), c["rank"], contiguous(c[1])}; }

template <class T>
void search_channel(const Windows& windows, const std::array<PoolVector<Taps>, 3>& taps, const T* in, T* out,
                    std::int64_t* indices) {
    using Limits = std::numeric_limits<T>;
    const auto search_window = [&](const Taps& zs, const Taps& ys, const Taps& xs) {
        T best = Limits::has_infinity ? -Limits::infinity() : Limits::lowest();
        std::int64_t winner = -1;
        for (std::int64_t z = zs.first; z < zs.end; z += zs.step) {
            for (std::int64_t y = ys.first; y < ys.end; y += ys.step) {
                const std::int64_t row = (z * windows[1].input + y) * windows[2].input;
                for (std::int64_t i = row + xs.first; i < row + xs.end; i += xs.step) {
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

/// The plain search, for any type and any windows. `taps_of(axis, o)` says what each window reads.
MaxPoolResult search(const Tensor& x, const Shape& shape, const Windows& windows,
                     Taps (*taps_of)(const WindowAxis&, std::int64_t)) {
    MaxPoolResult found{allocate(shape, x.dtype()), allocate(shape, DType::i64)};
    if (found.values.empty()) return found;
    std::array<PoolVector<Taps>, 3> taps;
    for (std::size_t a = 0; a < taps.size(); ++a) {
        for (std::int64_t o = 0; o < windows[a].output; ++o) taps[a].push_back(taps_of(windows[a], o));
    }
    const Tensor source = packed(x);
    const std::int64_t inputs = windows.inputs();
    const std::int64_t outputs = windows.outputs();
    visit(x.dtype(), [&]<class T>(T) {
        parallel_each(x.numel() / inputs, grain_for(4 * inputs), [&](std::int64_t c) {
            search_channel(windows, taps, raw<T>(source) + c * inputs, raw_mut<T>(found.values) + c * outputs,
                           raw_mut<std::int64_t>(found.indices) + c * outputs);
        });
    });
    return found;
}

/// Whether `search_by_vectors` can do these windows, and pays.
bool suits_vectors(const Tensor& x, const Windows& windows) {
    constexpr std::int64_t most_taps = 64;
    const bool small = std::ranges::all_of(windows, [](const WindowAxis& axis) { return axis.kernel <= most_taps; });
    return is_floating(x.dtype()) && !x.empty() && small && windows.taps() <= most_taps && windows[2].output > 1 &&
           windows.inputs() <= std::int64_t{1} << std::numeric_limits<float>::digits;
}

/// Searches a vector of windows at a time. The indices ride along as floats, unfolded just like a channel.
template <class T>
MaxPoolResult search_by_vectors(const Tensor& x, const Shape& shape, const Windows& windows) {
    MaxPoolResult found{allocate(shape, x.dtype()), allocate(shape, x.dtype())};
    const Tensor source = packed(x);
    const std::int64_t inputs = windows.inputs();
    const std::int64_t channels = x.numel() / inputs;
    const Scratch<T> numbers(inputs);
    std::iota(numbers.data(), numbers.data() + inputs, T{0});
    const Unfolding layout(windows, 16);
    const PoolVector<std::int64_t> offsets = layout.tap_offsets(1);
    const auto maximize = window_loops(T{}).maximize;

    parallel_for(layout.pieces() * channels, grain_for(layout.channel_size()),
                 [&](std::int64_t begin, std::int64_t end) {
                     Unfolding unfolding = layout;
                     const ZeroedScratch<T> values(layout.size(1));
                     const ZeroedScratch<T> labels(layout.size(1));
                     for (std::int64_t item = begin; item < end; ++item) {
                         const std::int64_t c = item % channels;
                         if (item == begin || c == 0) {
                             unfolding.select(item / channels);
                             unfolding.unfold(numbers.data(), inputs, {0, 1}, T{-1}, labels.data());
                         }
                         unfolding.unfold(raw<T>(source), x.numel(), {c, c + 1}, -std::numeric_limits<T>::infinity(),
                                          values.data());
                         const std::int64_t first = c * windows.outputs() + unfolding.outputs().begin;
                         maximize({values.data(), offsets, unfolding.outputs().size()}, labels.data(),
                                  raw_mut<T>(found.values) + first, raw_mut<T>(found.indices) + first);
                     }
                 });
    return found;
}

Taps sliding_taps(const WindowAxis& axis, std::int64_t o) {
    const Interval inside = axis.taps_inside(o);
    return {axis.source(o, inside.begin), axis.source(o, inside.end), axis.dilation};
}

Taps adaptive_taps(const WindowAxis& axis, std::int64_t o) {
    const Interval window = adaptive_window(o, axis.output, axis.input);
    return {window.begin, window.end, 1};
}

enum class Towards : bool { winners, windows };

/// Adds each window's element of `from` to its winner, or picks the winner's for the window.
Tensor move_along(const Winners& winners, const Tensor& from, Towards towards) {
    const bool adds = towards == Towards::winners;
    Tensor result = allocate(adds ? winners.input : winners.indices.shape(), from.dtype());
    if (result.empty()) return result;
    const Tensor source = packed(from);
    const std::int64_t outputs = winners.outputs();
    const std::int64_t read = adds ? outputs : winners.inputs();
    const std::int64_t written = adds ? winners.inputs() : outputs;
    const auto move = [&]<class T>(T* out, const T* in, const auto* indices) {
        std::fill_n(out, written, T{0});  // A channel at a time, so that it stays in the cache.
        for (std::int64_t o = 0; o < outputs; ++o) {
            const auto i = static_cast<std::int64_t>(indices[o]);
            if (i >= 0) adds ? out[i] += in[o] : out[o] = in[i];
        }
    };
    parallel_for(result.numel() / written, grain_for(written + read), [&](std::int64_t begin, std::int64_t end) {
        visit_float(from.dtype(), [&]<class T>(T) {
            for (std::int64_t c = begin; c < end; ++c) {
                T* const out = raw_mut<T>(result) + c * written;
                const T* const in = raw<T>(source) + c * read;
                winners.indices.dtype() == DType::i64 ? move(out, in, raw<std::int64_t>(winners.indices) + c * outputs)
                                                      : move(out, in, raw<T>(winners.indices) + c * outputs);
            }
        });
    });
    return result;
}

/// The same as an op. Each direction is the other's derivative.
template <Towards towards>
Tensor moved_along(const Winners& winners, const Tensor& x) {
    constexpr bool adds = towards == Towards::winners;
    static constexpr Definition definition =
        general_op<[](Call c) { return moved_along<towards>(winners_in(c), c[0]); }>(
            adds ? OpName("max_pool_backward") : OpName("max_pool_double_backward"), prefixing);
    Op op(definition, x, winners);
    return record(op, move_along(winners, x, towards), wrt(x, [winners](const Tensor& g) {
                      return moved_along<adds ? Towards::windows : Towards::winners>(winners, g);
                  }));
}

struct MaxPoolBackward final : BackwardOp {
    explicit MaxPoolBackward(Winners found) : winners(std::move(found)) {}

    void backward(BackwardContext& context) override {
        context.set_input_grad(0, moved_along<Towards::winners>(winners, context.output_grad(0)));
    }
    std::vector<Tensor> push_tangents(const std::vector<Tensor>& tangents,
                                      const std::vector<Tensor>& outputs) override {
        std::vector<Tensor> pushed(outputs.size());
        pushed[0] = moved_along<Towards::windows>(winners, tangents[0]);
        return pushed;
    }

    Winners winners;
};

enum class Indices : bool { dropped, returned };

/// Indices that are dropped are a note, and may be of the input's type.
MaxPoolResult record_winners(Op& op, const Tensor& x, std::int64_t rank, MaxPoolResult found, Indices indices) {
    if (indices == Indices::dropped) op.note(found.indices);
    if (indices == Indices::returned) found.indices = found.indices.to(DType::i64);
    auto derivative = std::make_unique<MaxPoolBackward>(Winners{x.shape(), rank, found.indices});
    if (indices == Indices::dropped)
        return {record(op, std::move(found.values), {x}, std::move(derivative)), found.indices};
    const std::vector<Tensor> both = record(op, {found.values, found.indices}, {x}, std::move(derivative));
    return {both[0], both[1]};
}

MaxPoolResult max_pool(std::int64_t rank, const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options,
                       Indices indices);
MaxPoolResult adaptive_max_pool(std::int64_t rank, const Tensor& x, const Dims& output_size, Indices indices);

/// The samples join the batch or, if there is none, the channels.
template <Indices indices, bool adaptive>
consteval Definition pool_op(OpName name) {
    return general_op<[](Call c) {
        const Dims sizes = c[adaptive ? "output_size" : "kernel_size"].template as<Dims>();
        const auto [values, places] =
            adaptive
                ? adaptive_max_pool(sizes.rank(), c[0], sizes, indices)
                : max_pool(sizes.rank(), c[0], sizes,
                           {c["stride"].as<Dims>(), c["padding"].as<Dims>(), c["dilation"].as<Dims>(), c["ceil_mode"]},
                           indices);
        return Tensors{values, places};
    }>(name, [](BatchedCall& b) { return folding(b, {0}, {0, 0}); });
}

constexpr Definition with_indices_ops[] = {pool_op<Indices::returned, false>("max_pool1d_with_indices"),
                                           pool_op<Indices::returned, false>("max_pool2d_with_indices"),
                                           pool_op<Indices::returned, false>("max_pool3d_with_indices")};
constexpr Definition adaptive_with_indices_ops[] = {
    pool_op<Indices::returned, true>("adaptive_max_pool1d_with_indices"),
    pool_op<Indices::returned, true>("adaptive_max_pool2d_with_indices"),
    pool_op<Indices::returned, true>("adaptive_max_pool3d_with_indices")};

MaxPoolResult max_pool(std::int64_t rank, const Tensor& x, const Dims& kernel_size, const MaxPoolOptions& options,
                       Indices indices) {
    if (is_bf16(x)) return max_pool(rank, widen(x), kernel_size, options, indices);
    const Definition& definition = (indices == Indices::dropped ? max_pool_ops : with_indices_ops)[rank - 1];
    const PoolSteps steps(definition.name, rank, kernel_size, options.stride, options.padding, options.dilation);
    Op op(definition, x, attribute("kernel_size", steps.kernel_size), attribute("stride", steps.stride),
          attribute("padding", steps.padding), attribute("dilation", steps.dilation),
          attribute("ceil_mode", options.ceil_mode));
    const Windows windows = steps.over(op.name(), x, options.ceil_mode);
    const Shape shape = with_outputs(x.shape(), windows, rank);
    if (!suits_vectors(x, windows))
        return record_winners(op, x, rank, search(x, shape, windows, sliding_taps), indices);
    MaxPoolResult found = visit_float(x.dtype(), [&]<class T>(T) { return search_by_vectors<T>(x, shape, windows); });
    return record_winners(op, x, rank, std::move(found), indices);
}

MaxPoolResult adaptive_max_pool(std::int64_t rank, const Tensor& x, const Dims& output_size, Indices indices) {
    if (is_bf16(x)) return adaptive_max_pool(rank, widen(x), output_size, indices);
    const Definition& definition =
        (indices == Indices::dropped ? adaptive_max_pool_ops : adaptive_with_indices_ops)[rank - 1];
    const Dims sizes = adaptive_sizes(definition.name, x, output_size, rank);
    Op op(definition, x, attribute("output_size", sizes));
    Windows windows{};
    for (std::int64_t a = 0; a < rank; ++a) windows.spatial(a, rank) = {.input = x.size(a - rank), .output = sizes[a]};
    const Shape shape = with_outputs(x.shape(), windows, rank);
    return record_winners(op, x, rank, search(x, shape, windows, adaptive_taps), indices);
}

}  // namespace

const Definition detail::max_pool_ops[] = {pool_op<Indices::dropped, false>("max_pool1d"),
                                           pool_op<Indices::dropped, false>("max_pool2d"),
                                           pool_op<Indices::dropped, false>("max_pool3d")};
const Definition detail::adaptive_max_pool_ops[] = {pool_op<Indices::dropped, true>("adaptive_max_pool1d"),
                                                    pool_op<Indices::dropped, true>("adaptive_max_pool2d"),
                                                    pool_op<Indices::dropped, true>("adaptive_max_pool3d")};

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
