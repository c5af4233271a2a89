#include "pooling/resample.hpp"

#include "support/common.hpp"
#include "support/kernels/lookahead.hpp"
#include "support/kernels/window_loops.hpp"

namespace spool::detail {
namespace {

/// The `Bands` of each axis as two tensors, which transforms can see: [outputs, 2] bounds, and the weights.
using BandTables = std::vector<Tensor>;

void append_tables(BandTables& tables, const Bands& bands, DType dtype) {
    auto* bounds = raw_mut<std::int64_t>(tables.emplace_back(allocate({bands.sources.size(), 2}, DType::i64)));
    for (const Interval sources : bands.sources) {
        *bounds++ = sources.begin;
        *bounds++ = sources.end;
    }
    const Tensor& weights = tables.emplace_back(allocate({bands.weights.size()}, dtype));
    visit_float(dtype, [&]<class T>(T) { std::ranges::copy(bands.weights, raw_mut<T>(weights)); });
}

/// For each input, the outputs that read it. They are neighbours, since no band lies before the previous one.
Bands transposed_bands(const Tensor& table, const Tensor& weights, std::int64_t inputs) {
    const auto* const bounds = raw<std::int64_t>(table);
    const std::int64_t outputs = table.size(0);
    PoolVector<std::int64_t> starts{0};
    for (std::int64_t o = 0; o < outputs; ++o) starts.push_back(starts.back() + bounds[2 * o + 1] - bounds[2 * o]);
    Bands bands;
    Interval readers;
    for (std::int64_t i = 0; i < inputs; ++i) {
        while (readers.end < outputs && bounds[2 * readers.end] <= i) ++readers.end;
        while (readers.begin < readers.end && bounds[2 * readers.begin + 1] <= i) ++readers.begin;
        bands.sources.push_back(readers);
        for (std::int64_t o = readers.begin; o < readers.end && !weights.empty(); ++o) {
            const std::int64_t at = starts[static_cast<std::size_t>(o)] + i - bounds[2 * o];
            bands.weights.push_back(
                visit_float(weights.dtype(), [&]<class T>(T) -> double { return raw<T>(weights)[at]; }));
        }
    }
    return bands;
}

/// Maps each channel from [outer, from, inner] to [outer, to, inner].
template <class T>
struct AxisPass {
    void run(const T* in, T* out, std::int64_t channels, Lookahead& ahead) const {
        const WindowLoops<T>& loops = window_loops(T{});
        const std::int64_t slices = channels * outer;
        if (inner > 1) {
            for (std::int64_t s = 0; s < slices; ++s)
                loops.blend(bands, in + s * from * inner, out + s * to * inner, inner);
            return;
        }
        // Transposing takes long and needs little from memory, so it is cut into pieces, with fetches between them.
        const auto transpose = [&](const T* source, std::int64_t rows, std::int64_t columns, T* target) {
            for (std::int64_t done = 0, piece = 0; done < rows; done += piece) {
                piece = ahead.fetch(24) && rows - done >= 8 ? 4 : rows - done;
                loops.copy({source + done, 1, rows}, piece, columns, target + done * columns, columns);
            }
        };
        // Along the last axis a row is one element. Several slices are laid side by side, to make rows of them.
        const std::int64_t width = std::min(slices, side_by_side);
        const Scratch<T> sources(from * width);
        const Scratch<T> targets(to * width);
        for (std::int64_t next = 0; next < slices; next += width) {
            const std::int64_t first = std::min(next, slices - width);  // The last strip overlaps the one before.
            transpose(in + first * from, from, width, sources.data());
            loops.blend(bands, sources.data(), targets.data(), width);
            transpose(targets.data(), width, to, out + first * to);
        }
    }

    static constexpr std::int64_t side_by_side = 32;

    BandMatrix<T> bands;
    std::int64_t outer, from, to, inner;
};

/// Shrinking comes first, and the last axis, which is the slowest, is mapped while a channel is smallest.
template <class T>
PoolVector<AxisPass<T>> plan_passes(Shape sizes, const BandTables& tables) {
    PoolVector<AxisPass<T>> passes;
    const auto add_if = [&](std::int64_t a, bool grows) {
        const Tensor& bounds = tables.begin()[2 * a];
        const Tensor& weights = tables.begin()[2 * a + 1];
        const auto [outer, from, inner] = Around(sizes, a);
        if ((bounds.size(0) > from) != grows) return;
        sizes[a] = bounds.size(0);
        passes.push_back({{bounds.size(0), raw<std::int64_t>(bounds), weights.empty() ? nullptr : raw<T>(weights)},
                          outer,
                          from,
                          sizes[a],
                          inner});
    };
    for (std::int64_t a = 0; a < sizes.rank(); ++a) add_if(a, false);
    for (std::int64_t a = sizes.rank() - 1; a >= 0; --a) add_if(a, true);
    return passes;
}

/// Takes a few channels at a time through all passes, so that what lies between those stays in the cache.
template <class T>
void run_passes(const PoolVector<AxisPass<T>>& passes, const Tensor& x, const Tensor& y) {
    const std::int64_t inputs = passes[0].outer * passes[0].from * passes[0].inner;
    const std::int64_t channels = x.numel() / inputs;
    const std::int64_t outputs = y.numel() / channels;
    std::int64_t between = 0;
    for (std::size_t p = 1; p < passes.size(); ++p) {
        between = std::max(between, passes[p].outer * passes[p].from * passes[p].inner);
    }
    const bool exceeds_cache = x.nbytes() + y.nbytes() > 16 << 20;
    parallel_for(channels, grain_for(inputs + outputs), [&](std::int64_t begin, std::int64_t end) {
        const std::int64_t group = std::min(end - begin, between == 0 ? channels : ceil_div(8192, between));
        const Scratch<T> buffers(group * between * (std::ssize(passes) - 1));
        for (std::int64_t first = begin; first < end; first += group) {
            Lookahead ahead;
            if (exceeds_cache && first + 2 * group <= end) {
                ahead.add<T>({raw<T>(y) + (first + group) * outputs, 0, 1}, 1, group * outputs);
                ahead.add<T>({raw<T>(x) + (first + group) * inputs, 0, 1}, 1, group * inputs);
            }
            const T* in = raw<T>(x) + first * inputs;
            for (const AxisPass<T>& pass : passes) {
                T* const out = &pass == &passes.back() ? raw_mut<T>(y) + first * outputs
                                                       : &buffers[(&pass - passes.data()) * group * between];
                pass.run(std::exchange(in, out), out, std::min(group, end - first), ahead);
            }
        }
    });
}

Tensor apply_bands(const Tensor& x, const BandTables& tables) {
    static constexpr Definition definition =
        general_op<[](Call c) { return apply_bands(c[0], {c.inputs().begin() + 1, c.inputs().end()}); }>("resample",
                                                                                                         leading);
    Op op(definition, x, tables);
    const std::int64_t rank = std::ssize(tables) / 2;
    const Shape sizes(x.shape().end() - rank, x.shape().end());
    Shape shape = x.shape();
    for (std::int64_t a = 0; a < rank; ++a) shape.end()[a - rank] = tables.begin()[2 * a].size(0);
    Tensor y = allocate(shape, x.dtype());
    visit_float(x.dtype(), [&]<class T>(T) { run_passes(plan_passes<T>(sizes, tables), packed(x), y); });
    return record(op, std::move(y),
                  wrt(
                      x,
                      [tables, sizes](const Tensor& g) {
                          BandTables back;
                          for (std::int64_t a = 0; a < sizes.rank(); ++a) {
                              append_tables(
                                  back, transposed_bands(tables.begin()[2 * a], tables.begin()[2 * a + 1], sizes[a]),
                                  g.dtype());
                          }
                          return apply_bands(g, back);
                      },
                      [tables](const Tensor& tangent) { return apply_bands(tangent, tables); }));
}

}  // namespace

Tensor resample(const Tensor& x, const Dims& sizes, const std::function<Bands(std::int64_t)>& bands_of) {
    Shape shape = x.shape();
    std::ranges::copy(sizes, shape.end() - sizes.rank());
    if (shape.numel() == 0) return unrelated_zeros(shape, x.dtype(), {x});
    BandTables tables;
    for (std::int64_t a = 0; a < sizes.rank(); ++a) append_tables(tables, bands_of(a), x.dtype());
    return apply_bands(x, tables);
}

}  // namespace spool::detail
