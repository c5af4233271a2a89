// Normalization of rows, with a weight for each element of a row.
#include <limits>
#include <spool/detail/parallel.hpp>
#include <spool/detail/reduce.hpp>
#include <spool/detail/visit.hpp>
#include <spool/ops/normalization.hpp>

#include "normalization/kernels/normalization.hpp"
#include "normalization/standardize.hpp"
#include "support/fused.hpp"

namespace spool {

using namespace detail;

namespace {

constexpr std::int64_t work_per_element = 2;

/// One pass over rows, and what its derivative needs of it.
struct RowNorm {
    Tensor x;
    Tensor weight;
    Shape row_shape;
    std::int64_t rows;
    std::int64_t size;
    double eps;
    bool centered;
    Tensor statistics = allocate({rows, std::int64_t{RowStatistics::count}}, x.dtype());
    bool fused = !x.empty();  ///< Whether the kernels suit every row.

    [[nodiscard]] Standardization plain() const {
        return {.layout = {rows, size}, .dims = 1, .affine = {size}, .eps = eps, .centered = centered};
    }

    template <class T>
    [[nodiscard]] NormalizedRows<T> for_kernel() const {
        return {.size = size,
                .centered = centered,
                .x = raw<T>(x),
                .weight = raw_or_null<T>(weight),
                .statistics = raw_mut<T>(statistics)};
    }
};

class RowNormBackward final : public BackwardOp {
public:
    explicit RowNormBackward(RowNorm&& norm) : norm_(std::move(norm)) {}

    void backward(BackwardContext& context) override {
        if (grad_enabled() || !norm_.fused)
            return norm_.plain().backward(context, norm_.x, norm_.weight, norm_.row_shape);
        visit_float(norm_.x.dtype(), [&]<class T>(T) { fused<T>(context); });
    }

private:
    template <class T>
    void fused(BackwardContext& context) const {
        Tensor g = context.take_output_grad(0);
        const Overwrite buffers(g);
        // In a residual block the input has a gradient already, and adding to it here saves a pass.
        Tensor earlier = context.take_input_grad(0);
        if (earlier.defined()) earlier = packed(earlier);

        // Each block of rows has its own sums for the weight and the bias.
        const std::int64_t block_rows = std::clamp<std::int64_t>(norm_.rows / 16, 8, 64);
        const std::int64_t blocks = ceil_div(norm_.rows, block_rows);
        const bool affine = context.needs_grad(1) || context.needs_grad(2);
        const Tensor sums = affine ? allocate({blocks, 2, norm_.size}, dtype_of<T>) : Tensor();
        const NormalizedRows<T> rows = norm_.for_kernel<T>();
        RowGradients<T> shared{.g = raw<T>(buffers.input),
                               .addend = raw_or_null<T>(earlier),
                               .dx = context.needs_grad(0) ? raw_mut<T>(buffers.output) : nullptr,
                               .dweight = nullptr,
                               .dbias = nullptr};
        parallel_for(blocks, grain_for(block_rows * rows.size * work_per_element),
                     [&](std::int64_t block, std::int64_t end) {
                         for (RowGradients<T> gradients = shared; block < end; ++block) {
                             if (affine) {
                                 gradients.dweight = raw_mut<T>(sums) + 2 * block * rows.size;
                                 gradients.dbias = gradients.dweight + rows.size;
                             }
                             const std::int64_t first = block * block_rows;
                             normalization_kernels(T{}).rows_backward(rows, gradients, first,
                                                                      std::min(first + block_rows, norm_.rows));
                         }
                     });

        if (context.needs_grad(0)) context.set_input_grad(0, buffers.output);
        if (!affine) return;
        const Tensor totals = sum_values(sums, {2, rows.size});
        for (const std::size_t input : {1U, 2U}) {
            if (!context.needs_grad(input)) continue;
            Tensor gradient = allocate(norm_.row_shape, dtype_of<T>);
            std::copy_n(raw<T>(totals) + (input == 1 ? 0 : rows.size), rows.size, raw_mut<T>(gradient));
            context.set_input_grad(input, std::move(gradient));
        }
    }

    RowNorm norm_;
};

Tensor record_row_norm(Op& op, const Tensor& x, const Shape& row_shape, const Tensor& weight, const Tensor& bias,
                       double eps, bool centered) {
    if (row_shape.empty() || row_shape.rank() > x.dim() ||
        !std::equal(row_shape.begin(), row_shape.end(), x.shape().end() - row_shape.rank())) {
        op.fail("an input of ", x.shape(), " must end in one or more normalized sizes, not in ", row_shape);
    }
    const AffineOperands in(op, x, weight, bias, row_shape);
    const std::int64_t size = row_shape.numel();
    RowNorm norm{.x = in.x,
                 .weight = in.weight,
                 .row_shape = row_shape,
                 .rows = size == 0 ? 0 : x.numel() / size,
                 .size = size,
                 .eps = eps,
                 .centered = centered};
    Tensor y = allocate(x.shape(), in.x.dtype());
    visit_float(y.dtype(), [&]<class T>(T) {
        parallel_for(norm.rows, grain_for(size * work_per_element), [&](std::int64_t begin, std::int64_t end) {
            normalization_kernels(T{}).rows(norm.for_kernel<T>(), raw_or_null<T>(in.bias), eps, raw_mut<T>(y), begin,
                                            end);
        });
        for (std::int64_t row = 0; row < norm.rows; ++row) {
            const T* const of_row = raw<T>(norm.statistics) + row * RowStatistics::count;
            norm.fused &= suits_kernels<T>(of_row[RowStatistics::center], of_row[RowStatistics::scale]);
        }
    });
    if (!norm.fused) y = norm.plain().forward(in.x, in.weight, in.bias);
    return record(op, std::move(y), {in.x, in.weight, in.bias}, std::make_unique<RowNormBackward>(std::move(norm)));
}

}  // namespace

Tensor layer_norm(const Tensor& x, const Dims& normalized_shape, const Tensor& weight, const Tensor& bias, double eps) {
    Op op("layer_norm", x, weight, bias, attribute("normalized_shape", normalized_shape), attribute("eps", eps),
          general_op<layer_norm>);
    return record_row_norm(op, x, normalized_shape, weight, bias, eps, true);
}

Tensor rms_norm(const Tensor& x, const Dims& normalized_shape, const Tensor& weight, std::optional<double> eps) {
    const double floor = eps.value_or(x.dtype() == DType::f64 ? std::numeric_limits<double>::epsilon()
                                                              : std::numeric_limits<float>::epsilon());
    Op op("rms_norm", x, weight, attribute("normalized_shape", normalized_shape), attribute("eps", floor),
          general_op<rms_norm>);
    return record_row_norm(op, x, normalized_shape, weight, {}, floor, false);
}

}  // namespace spool
