#include "support/pointwise.hpp"

#include <cmath>
#include <spool/detail/layout.hpp>
#include <spool/detail/reduce.hpp>
#include <spool/detail/storage.hpp>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>

namespace spool::detail {
namespace {

constexpr bool has_bit(unsigned bits, std::size_t index) { return (bits >> index & 1) != 0; }

struct FormulaDerivative : ElementwiseOp {
    FormulaDerivative(Formula which, std::size_t inputs, const Constants& numbers)
        : formula(which), count(inputs), constants(numbers) {}

    void backward(BackwardContext& context) override { differentiate(context, context.take_output_grad(0)); }

    void differentiate(BackwardContext& context, Tensor g) const {
        unsigned reads = 0;
        for (std::size_t i = 0; i < count; ++i) reads |= context.needs_grad(i) ? formula.best->reads[i] : 0;
        const Tensor output = has_bit(reads, count) ? context.output(0) : Tensor();
        grad_enabled() ? in_ops(context, g, output) : in_one_sweep(context, g, output, reads);
    }

    [[gnu::noinline]] void in_ops(BackwardContext& context, const Tensor& g, const Tensor& output) const {
        Tensor operands[max_map_outputs + 1];
        for (std::size_t i = 0; i < count; ++i) {
            if (saved[i].defined()) operands[i] = context.with_history(i, saved[i]);
        }
        operands[count] = output;
        for (std::size_t i = 0; i < count; ++i) {
            if (context.needs_grad(i))
                context.set_input_grad(i, formula.baseline->on_tensors(i, g, operands, constants));
        }
    }

    void in_one_sweep(BackwardContext& context, Tensor& g, const Tensor& output, unsigned reads) const {
        const DType dtype = g.dtype();
        MapInput operands[max_map_inputs] = {reuse(g)};
        for (std::size_t k = 0; k <= count; ++k) {
            if (has_bit(reads, k)) operands[k + 1] = k < count ? saved[k] : output;
        }
        MapOutput gradients[max_map_outputs];
        std::optional<Shape> shapes[max_map_outputs];
        for (std::size_t i = 0; i < count; ++i) {
            gradients[i].wanted = context.needs_grad(i);
            if (broadcasts && gradients[i].wanted) gradients[i].summed_to = &shapes[i].emplace(context.input_shape(i));
        }
        map(formula.best->gradients, dtype, {operands, count + 2}, {gradients, count}, &constants);
        for (std::size_t i = 0; i < count; ++i) {
            if (gradients[i].wanted) context.set_input_grad(i, std::move(gradients[i].value));
        }
    }

    Formula formula;
    std::size_t count;
    Constants constants;
    bool broadcasts = false;
    Tensor saved[max_map_outputs];
};

struct SummedFormulaDerivative final : FormulaDerivative {
    using FormulaDerivative::FormulaDerivative;

    void backward(BackwardContext& context) override {
        differentiate(context, broadcast_to(context.take_output_grad(0) / divisor, terms));
    }

    Shape terms;
    double divisor = 1;
};

using Inputs = std::initializer_list<Tensor*>;

/// A bit for each operand that a gradient will read, and a further one if there will be any.
unsigned operands_to_save(Formula formula, Inputs inputs) {
    unsigned reads = 0;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (needs_grad(*inputs.begin()[i])) reads |= formula.best->reads[i] | 1U << max_map_inputs;
    }
    return reads;
}

/// The inputs that are not `kept` may give their buffers to the result.
Tensor evaluate(Formula formula, Inputs inputs, const Constants& constants, unsigned kept,
                const Shape* summed_to = nullptr) {
    MapInput operands[max_map_outputs];
    for (std::size_t i = 0; i < inputs.size(); ++i) operands[i] = reuse(*inputs.begin()[i], !has_bit(kept, i));
    MapOutput output{.summed_to = summed_to};
    map(formula.best->value, operands[0].tensor->dtype(), {operands, inputs.size()}, {&output, 1}, &constants);
    return std::move(output.value);
}

Tensor record_formula(Op& op, Tensor value, Inputs inputs, unsigned reads,
                      std::unique_ptr<FormulaDerivative> derivative) {
    Tensor spent[max_map_outputs];
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        spent[i] = std::move(*inputs.begin()[i]);
        if (has_bit(reads, i)) derivative->saved[i] = take_value(spent[i]);
    }
    attach(has_bit(reads, inputs.size()) ? op.saving_outputs() : op, {&value, 1}, {spent, inputs.size()},
           std::move(derivative));
    return value;
}

}  // namespace

Tensor pointwise(Op& op, Formula formula, Inputs inputs, Constants constants) {
    const unsigned reads = operands_to_save(formula, inputs);
    if (reads == 0) return op.result(evaluate(formula, inputs, constants, 0));
    auto derivative = std::make_unique<FormulaDerivative>(formula, inputs.size(), constants);
    derivative->broadcasts = std::any_of(inputs.begin() + 1, inputs.end(),
                                         [&](const Tensor* x) { return x->shape() != (*inputs.begin())->shape(); });
    return record_formula(op, evaluate(formula, inputs, constants, reads), inputs, reads, std::move(derivative));
}

Tensor pointwise_sum(Op& op, Formula formula, Inputs inputs, Constants constants, double divisor) {
    const Shape one;
    Tensor value = evaluate(formula, inputs, constants, ~0U, &one);
    if (std::isinf(value.item()) && divisor > 1) {  // The sum may have left a range that the mean is within.
        const auto share = [divisor](auto term) { return term / divisor; };
        value = sum_values(map_floats(share, evaluate(formula, inputs, constants, ~0U)), one);
    } else {
        value = scalar(value.item() / divisor, value.dtype());
    }
    const unsigned reads = operands_to_save(formula, inputs);
    if (reads == 0) return op.result(std::move(value));
    auto derivative = std::make_unique<SummedFormulaDerivative>(formula, inputs.size(), constants);
    derivative->broadcasts = true;
    derivative->divisor = divisor;
    for (const Tensor* x : inputs) derivative->terms = broadcast_shapes(op.name(), derivative->terms, x->shape());
    return record_formula(op, std::move(value), inputs, reads, std::move(derivative));
}

}  // namespace spool::detail
