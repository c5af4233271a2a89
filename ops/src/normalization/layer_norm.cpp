// Normalization of rows, with a weight for each element of a row.
#include <spool/detail/strided.hpp>
#include <spool/ops/normalization.hpp>

#include "normalization/kernels/normalization.hpp"
#include "normalization/standardize.hpp"
#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

constexpr Index work_per_element = 2;

struct RowNorm {
    Shape row_shape;
    double eps;
    bool centered;

    [[nodiscard]] Standardization plain(const Tensor& x) const {
        const Index size = row_shape.numel();
        return {.layout = {x.numel() / size, size}, .dims = 1, .affine = {size}, .eps = eps, .centered = centered};
    }

    /// The tensors are contiguous.
    template <class T>
    [[nodiscard]] NormalizedRows<T> for_kernel(const Tensor& x, const Tensor& weight, const Tensor& statistics) const {
        auto* const of_rows = reinterpret_cast<RowStatistics<T>*>(raw_mut<T>(statistics));
        return {row_shape.numel(), centered, raw<T>(x), raw_or_null<T>(weight), of_rows};
    }
};

template <class T>
bool all_suit_kernels(const NormalizedRows<T>& rows, Index count) {
    const auto suits = [](const RowStatistics<T>& row) { return suits_kernels<T>(row.center, row.scale); };
    return std::all_of(rows.statistics, rows.statistics + count, suits);
}

/// `earlier` is added to the gradient of `x`, if it is defined.
AffineGradients plain_gradients(const Tensor& g, const Tensor& x, const Tensor& weight, const Tensor& earlier,
                                const RowNorm& norm, Wanted wanted) {
    AffineGradients gradients = norm.plain(x).backward(g, x, weight, norm.row_shape, wanted);
    if (earlier.defined()) gradients[0] += earlier;
    return gradients;
}

template <class T>
AffineGradients sweep_rows(const NormalizedRows<T>& rows, Tensor& g, const Tensor& earlier, const Shape& row_shape,
                           Wanted wanted) {
    const Overwrite buffers(g);
    const Index count = buffers.input.numel() / rows.size;
    // Each block of rows has its own sums for the weight and the bias.
    const Index block_rows = std::clamp<Index>(count / 16, 8, 64);
    const Index blocks = ceil_div(count, block_rows);
    const bool affine = wants(wanted, 1) || wants(wanted, 2);
    const Tensor sums = affine ? allocate({blocks, 2, rows.size}, dtype_of<T>) : Tensor();
    const T* const given = raw<T>(buffers.input);
    T* const dx = wants(wanted, 0) ? raw_mut<T>(buffers.output) : nullptr;
    parallel_each(blocks, grain_for(block_rows * rows.size * work_per_element), [&](Index block) {
        T* const dweight = affine ? raw_mut<T>(sums) + 2 * block * rows.size : nullptr;
        const RowGradients<T> to{given, raw_or_null<T>(earlier), dx, dweight, affine ? dweight + rows.size : nullptr};
        normalization_kernels(T{}).rows_backward(rows, to, block * block_rows,
                                                 std::min((block + 1) * block_rows, count));
    });
    AffineGradients gradients{wants(wanted, 0) ? buffers.output : Tensor()};
    const Tensor totals = affine ? sum_values(sums, {2, rows.size}) : Tensor();
    for (const std::size_t input : {1U, 2U}) {
        if (!wants(wanted, input)) continue;
        gradients[input] = allocate(row_shape, dtype_of<T>);
        std::copy_n(raw<T>(totals) + (input == 1 ? 0 : rows.size), rows.size, raw_mut<T>(gradients[input]));
    }
    return gradients;
}

AffineGradients fused_gradients(Tensor g, const Tensor& x, const Tensor& weight, const Tensor& earlier,
                                const Tensor& statistics, const RowNorm& norm, Wanted wanted) {
    static constexpr Definition definition =
        fused_op<[](Call c) {
            return fused_gradients(std::move(c[0]), c[1], c[2], c[3], c[4], c.state<RowNorm>(), c["wanted"]);
        },
                 [](Call c) { return plain_gradients(c[0], c[1], c[2], c[3], c.state<RowNorm>(), c["wanted"]); }>(
            "normalize_rows_backward", [](BatchedCall& b) {  // The kernel sums the weight's gradient over all its rows.
                if (b["wanted"].as<Wanted>() != 1 || b.is_mapped(2)) return Tensors();
                for (const int input : {0, 1, 3, 4}) b.spread(input);
                return b.run();
            });
    Op op(definition, g, x, weight, earlier, statistics, with_state(norm), attribute("wanted", wanted));
    const Tensor dense[] = {packed(x), packed_if_defined(weight), packed(statistics)};
    AffineGradients gradients = visit_float(x.dtype(), [&]<class T>(T) {
        const NormalizedRows<T> rows = norm.for_kernel<T>(dense[0], dense[1], dense[2]);
        if (!all_suit_kernels(rows, x.numel() / rows.size)) return plain_gradients(g, x, weight, earlier, norm, wanted);
        return sweep_rows(rows, g, packed_if_defined(earlier), norm.row_shape, wanted);
    });
    op.end({&gradients[0], &gradients[1], &gradients[2]});
    return gradients;
}

/// The result, and as a note each row's statistics. `x` is not empty.
std::array<Tensor, 2> normalize_rows(const Tensor& x, const Tensor& weight, const Tensor& bias, const RowNorm& norm,
                                     OpName shown) {
    static constexpr Definition definition =
        general_op<[](Call c) { return normalize_rows(c[0], c[1], c[2], c.state<RowNorm>(), "normalize_rows"); }>(
            "normalize_rows", [](BatchedCall& b) {
                if (b.maps_only(0)) return b.run();
                const Index rank = b.shape_of(0).rank();
                const Tensor scale = std::move(b.align(1, rank)), shift = std::move(b.align(2, rank));
                Tensors outputs = (b.spread(0), b.run());
                if (scale.defined()) outputs[0] *= scale;
                if (shift.defined()) outputs[0] += shift;
                return outputs;
            });
    Op op(definition, x, weight, bias, with_state(norm));
    const Index size = norm.row_shape.numel();
    const Tensor dense[] = {packed(x), packed_if_defined(weight), packed_if_defined(bias)};
    Tensor statistics = allocate({x.numel() / size, Index{sizeof(RowStatistics<float>) / sizeof(float)}}, x.dtype());
    Tensor y = allocate(x.shape(), x.dtype());
    visit_float(y.dtype(), [&]<class T>(T) {
        const NormalizedRows<T> rows = norm.for_kernel<T>(dense[0], dense[1], statistics);
        parallel_for(statistics.size(0), grain_for(size * work_per_element), [&](Index begin, Index end) {
            normalization_kernels(T{}).rows(rows, raw_or_null<T>(dense[2]), norm.eps, raw_mut<T>(y), begin, end);
        });
        if (!all_suit_kernels(rows, statistics.size(0))) y = norm.plain(x).forward(x, weight, bias);
    });
    op.note(statistics);
    auto derivative = joint_derivative([x, weight, statistics, norm](BackwardContext& context, Wanted wanted) {
        if (grad_enabled()) return plain_gradients(context.output_grad(0), x, weight, {}, norm, wanted);
        // In a residual block the input has a gradient already, and adding to it in the kernel saves a pass.
        return fused_gradients(context.take_output_grad(0), x, weight, context.take_input_grad(0), statistics, norm,
                               wanted);
    });
    return {record(op.as(shown), std::move(y), {x, weight, bias}, std::move(derivative)), statistics};
}

Tensor record_row_norm(Op& op, const Tensor& x, const Shape& row_shape, const Tensor& weight, const Tensor& bias,
                       double eps, bool centered) {
    if (row_shape.empty() || row_shape.rank() > x.dim() ||
        !std::equal(row_shape.begin(), row_shape.end(), x.shape().end() - row_shape.rank())) {
        op.fail("an input of ", x.shape(), " must end in one or more normalized sizes, not in ", row_shape);
    }
    const AffineOperands in(op, x, weight, bias, row_shape);
    if (x.empty()) return op.result(in.for_no_elements());
    return op.result(normalize_rows(in.x, in.weight, in.bias, {row_shape, eps, centered}, op.name())[0]);
}

}  // namespace

const Definition detail::layer_norm_op{"layer_norm"};

Tensor layer_norm(const Tensor& x, const Dims& normalized_shape, const Tensor& weight, const Tensor& bias, double eps) {
    Op op(layer_norm_op, x, weight, bias, attribute("normalized_shape", normalized_shape), attribute("eps", eps));
    return record_row_norm(op, x, normalized_shape, weight, bias, eps, true);
}

const Definition detail::rms_norm_op{"rms_norm"};

Tensor rms_norm(const Tensor& x, const Dims& normalized_shape, const Tensor& weight, std::optional<double> eps) {
    const double floor = eps.value_or(epsilon_of(x.dtype()));
    Op op(rms_norm_op, x, weight, attribute("normalized_shape", normalized_shape), attribute("eps", floor));
    return record_row_norm(op, x, normalized_shape, weight, {}, floor, false);
}

}  // namespace spool
