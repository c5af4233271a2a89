// Average pooling: sums over boxes, one axis at a time, and then one division.
#include <spool/ops/pooling.hpp>

#include "pooling/resample.hpp"
#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

/// Divides each sum by the volume of its window. `window(a, o)` gives the inputs of window `o` along axis `a`.
Tensor divide_by_volumes(Tensor sums, const Dims& sizes, const auto& window) {
    if (sums.empty()) return sums;
    const Tensor volumes = allocate(sizes, sums.dtype());
    visit_float(sums.dtype(), [&]<class T>(T) {
        // Each axis, from the last, repeats the volumes so far once for each of its windows.
        T* const volume = raw_mut<T>(volumes);
        volume[0] = 1;
        Index known = 1;
        for (Index a = sizes.rank() - 1; a >= 0; known *= sizes[a--]) {
            for (Index o = sizes[a] - 1; o >= 0; --o) {
                const auto length = static_cast<T>(window(a, o).size());
                for (Index i = 0; i < known; ++i) volume[o * known + i] = volume[i] * length;
            }
        }
    });
    return std::move(sums) / volumes;
}

/// Integers are averaged in f64, and then lose the fraction.
Tensor widened(const Tensor& x) { return is_floating(x.dtype()) ? x : x.to(DType::f64); }

Tensor avg_pool(Index rank, const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options) {
    const OpName name = avg_pool_ops[rank - 1].name;
    const PoolSteps steps(name, rank, kernel_size, options.stride, options.padding, 1);
    Op op(avg_pool_ops[rank - 1], x, attribute("kernel_size", steps.kernel_size), attribute("stride", steps.stride),
          attribute("padding", steps.padding), attribute("ceil_mode", options.ceil_mode),
          attribute("count_include_pad", options.count_include_pad),
          attribute("divisor_override", options.divisor_override));
    if (options.divisor_override == 0) op.fail<Error>("divisor_override must not be 0");
    const Windows windows = steps.over(name, x, options.ceil_mode);
    const Dims sizes = with_outputs(steps.kernel_size, windows, rank);

    const auto clipped = [&](Index a, Index o, bool with_padding) {
        const WindowAxis& axis = windows.spatial(a, rank);
        const Index margin = with_padding ? axis.padding : 0;
        return Interval{std::max(axis.source(o, 0), -margin),
                        std::min(axis.source(o, axis.kernel), axis.input + margin)};
    };
    const auto summed = [&](Bands& bands, Index a, Index o) { bands.sources.push_back(clipped(a, o, false)); };
    const auto counted = [&](Index a, Index o) { return clipped(a, o, options.count_include_pad); };
    Tensor sums = resample(widened(x), sizes, summed);
    Tensor means = options.divisor_override ? std::move(sums) / *options.divisor_override
                                            : divide_by_volumes(std::move(sums), sizes, counted);
    return op.result(as_type(std::move(means), wider(x.dtype())));
}

Tensor adaptive_avg_pool(Index rank, const Tensor& x, const Dims& output_size) {
    const Definition& definition = adaptive_avg_pool_ops[rank - 1];
    const Dims sizes = adaptive_sizes(definition.name, x, output_size, rank);
    Op op(definition, x, attribute("output_size", sizes));
    return op.result(as_type(adaptive_means(widened(x), sizes), wider(x.dtype())));
}

}  // namespace

Tensor detail::adaptive_means(const Tensor& x, const Dims& sizes) {
    if (sizes.numel() == 1) return mean(x, axis_range(-sizes.rank(), 0), keepdim);
    const auto window = [&](Index a, Index o) { return adaptive_window(o, sizes[a], x.size(a - sizes.rank())); };
    const auto summed = [&](Bands& bands, Index a, Index o) { bands.sources.push_back(window(a, o)); };
    return divide_by_volumes(resample(x, sizes, summed), sizes, window);
}

const Definition detail::avg_pool_ops[] = {{"avg_pool1d"}, {"avg_pool2d"}, {"avg_pool3d"}};
const Definition detail::adaptive_avg_pool_ops[] = {
    {"adaptive_avg_pool1d"}, {"adaptive_avg_pool2d"}, {"adaptive_avg_pool3d"}};

Tensor avg_pool1d(const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options) {
    return avg_pool(1, x, kernel_size, options);
}
Tensor avg_pool2d(const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options) {
    return avg_pool(2, x, kernel_size, options);
}
Tensor avg_pool3d(const Tensor& x, const Dims& kernel_size, const AvgPoolOptions& options) {
    return avg_pool(3, x, kernel_size, options);
}

Tensor adaptive_avg_pool1d(const Tensor& x, const Dims& output_size) { return adaptive_avg_pool(1, x, output_size); }
Tensor adaptive_avg_pool2d(const Tensor& x, const Dims& output_size) { return adaptive_avg_pool(2, x, output_size); }
Tensor adaptive_avg_pool3d(const Tensor& x, const Dims& output_size) { return adaptive_avg_pool(3, x, output_size); }

}  // namespace spool
