#include "pooling/resample.hpp"

#include "support/kernels/lookahead.hpp"
#include "support/kernels/window_loops.hpp"

namespace spool::detail {
namespace {

/// For each input, the outputs that read it. They are neighbours, since no band lies before the previous one.
Bands transposed_bands(const Bands& bands, Index inputs) {
    const auto& [sources, weights] = bands;
    PoolVector<Index> starts{0};
    for (const Interval band : sources) starts.push_back(starts.back() + band.size());
    Bands result;
    Interval readers;
    for (Index i = 0; i < inputs; ++i) {
        while (readers.end < std::ssize(sources) && sources[readers.end].begin <= i) ++readers.end;
        while (readers.begin < readers.end && sources[readers.begin].end <= i) ++readers.begin;
        result.sources.push_back(readers);
        for (Index o = readers.begin; o < readers.end && !weights.empty(); ++o) {
            result.weights.push_back(weights[starts[o] + i - sources[o].begin]);
        }
    }
    return result;
}

/// Maps each channel from [outer, from, inner] to [outer, to, inner].
template <class T>
struct AxisPass {
    void run(const T* in, T* out, Index channels, Lookahead& ahead) const {
        const WindowLoops<T>& loops = window_loops(T{});
        const Index slices = channels * outer;
        if (inner > 1) {
            for (Index s = 0; s < slices; ++s) loops.blend(bands, in + s * from * inner, out + s * to * inner, inner);
            return;
        }
        // Transposing takes long and needs little from memory, so it is cut into pieces, with fetches between them.
        const auto transpose = [&](const T* source, Index rows, Index columns, T* target) {
            for (Index done = 0, piece = 0; done < rows; done += piece) {
                piece = ahead.fetch(24) && rows - done >= 8 ? 4 : rows - done;
                loops.copy({source + done, 1, rows}, piece, columns, target + done * columns, columns);
            }
        };
        // Along the last axis a row is one element. Several slices are laid side by side, to make rows of them.
        const Index width = std::min(slices, side_by_side);
        const Scratch<T> sources(from * width);
        const Scratch<T> targets(to * width);
        for (Index next = 0; next < slices; next += width) {
            const Index first = std::min(next, slices - width);  // The last strip overlaps the one before.
            transpose(in + first * from, from, width, sources.data());
            loops.blend(bands, sources.data(), targets.data(), width);
            transpose(targets.data(), width, to, out + first * to);
        }
    }

    static constexpr Index side_by_side = 32;

    BandMatrix<T> bands;
    Index outer, from, to, inner;
};

/// Shrinking comes first, and the last axis, which is the slowest, is mapped while a channel is smallest.
template <class T>
PoolVector<AxisPass<T>> plan_passes(Shape sizes, const PoolVector<Bands>& axes) {
    PoolVector<AxisPass<T>> passes;
    const auto add_if = [&](Index a, bool grows) {
        const auto& [sources, weights] = axes[a];
        const auto [outer, from, inner] = Around(sizes, a);
        if ((std::ssize(sources) > from) != grows) return;
        sizes[a] = std::ssize(sources);
        passes.push_back({{sources, PoolVector<T>(weights.begin(), weights.end())}, outer, from, sizes[a], inner});
    };
    for (Index a = 0; a < sizes.rank(); ++a) add_if(a, false);
    for (Index a = sizes.rank() - 1; a >= 0; --a) add_if(a, true);
    return passes;
}

/// Takes a few channels at a time through all passes, so that what lies between those stays in the cache.
template <class T>
void run_passes(const PoolVector<AxisPass<T>>& passes, const Tensor& x, const Tensor& y) {
    const Index inputs = passes[0].outer * passes[0].from * passes[0].inner;
    const Index channels = x.numel() / inputs;
    const Index outputs = y.numel() / channels;
    Index between = 0;
    for (std::size_t p = 1; p < passes.size(); ++p) {
        between = std::max(between, passes[p].outer * passes[p].from * passes[p].inner);
    }
    const bool exceeds_cache = x.nbytes() + y.nbytes() > 16 << 20;
    parallel_for(channels, grain_for(inputs + outputs), [&](Index begin, Index end) {
        const Index group = std::min(end - begin, between == 0 ? channels : ceil_div(8192, between));
        const Scratch<T> buffers(group * between * (std::ssize(passes) - 1));
        for (Index first = begin; first < end; first += group) {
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

}  // namespace

Tensor apply_bands(const Tensor& x, const SharedBands& axes) {
    static constexpr Definition definition =
        linear_op<[](Call c) { return apply_bands(c[0], c.state<SharedBands>()); }>("resample", leading);
    Op op(definition, x, with_state(axes));
    const Shape sizes = last_sizes(x.shape(), std::ssize(*axes));
    Shape shape(x.shape().begin(), x.shape().end() - axes->size());
    for (const Bands& bands : *axes) shape.push_back(std::ssize(bands.sources));
    Tensor y = allocate(shape, x.dtype());
    visit_float(x.dtype(), [&]<class T>(T) { run_passes(plan_passes<T>(sizes, *axes), packed(x), y); });
    return record(op, std::move(y), wrt(x, [axes, sizes](const Tensor& g) {
                      const SharedBands back = new_bands(sizes.rank());
                      std::ranges::transform(*axes, sizes, back->begin(), transposed_bands);
                      return apply_bands(g, back);
                  }));
}

}  // namespace spool::detail
