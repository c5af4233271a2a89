#include "support/pointwise.hpp"

#include <spool/detail/layout.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/strided.hpp>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>

#include "support/batching.hpp"

namespace spool::detail {
namespace {

constexpr bool has_bit(unsigned bits, std::size_t index) { return (bits >> index & 1) != 0; }

/// The kernel of a formula's derivative. It reads the output's gradient and then the operands.
struct Sweep {
    const Formula& formula;
    const Constants& constants;
    std::span<const MapInput> inputs;
    std::span<MapOutput> gradients;
};

/// What a step keeps of it.
struct SweepState {
    Formula formula;
    Constants constants;
    boost::container::small_vector<std::optional<Shape>, max_map_outputs> shapes;  ///< Of each gradient that is wanted.
};

void describe(OpEvent& event, const Sweep& sweep) {
    SweepState state{sweep.formula, sweep.constants, {}};
    Shape whole;
    for (const MapInput& input : sweep.inputs) {
        if (event.inputs.emplace_back(input.tensor ? *input.tensor : Tensor()).defined())
            whole = broadcast_shapes("backward", whole, input.tensor->shape());
    }
    for (const auto& [wanted, summed_to, value] : sweep.gradients)
        state.shapes.push_back(wanted ? std::optional(summed_to ? *summed_to : whole) : std::nullopt);
    detail::describe(event, with_state(state));
}

Tensors sweep_again(Call c, const SweepState& state);

Tensors sweep_batch(BatchedCall& b) {
    SweepState state = b.state<SweepState>();
    const std::int64_t rank = b.highest_rank();
    for (int i = 0; i < std::ssize(b.inputs()); ++i) b.align(i, rank);
    for (std::optional<Shape>& shape : state.shapes) shape = shape ? std::optional(b.batched(*shape, rank)) : shape;
    if (!b.maps_only(0)) return sweep_again(b, state);
    // As for the rows of a Jacobian. In ops, what depends on the operands alone is computed once for all samples.
    Tensors gradients(state.shapes.size());
    for (std::size_t i = 0; i < gradients.size(); ++i) {
        if (state.shapes[i])
            gradients[i] =
                sum_to(state.formula.baseline->on_tensors(i, b[0], &b[1], state.constants), *state.shapes[i]);
    }
    return gradients;
}

constexpr Definition sweep_op =
    general_op<[](Call c) { return sweep_again(c, c.state<SweepState>()); }>("elementwise_backward", sweep_batch);

template <std::size_t... i>
void run(const Sweep& sweep, DType dtype, std::index_sequence<i...> /*gradients*/) {
    Op op(sweep_op, sweep);
    op.computes(FormulaUse{sweep.formula, sweep.constants, sizeof...(i), true});
    map(sweep.formula.best->gradients, dtype, sweep.inputs, sweep.gradients, &sweep.constants);
    op.end({&sweep.gradients[i].value...});
}

Tensors sweep_again(Call c, const SweepState& state) {
    const std::size_t count = state.shapes.size();
    MapInput inputs[max_map_inputs] = {reuse(c[0])};
    for (std::size_t k = 1; k < c.inputs().size(); ++k)
        inputs[k] = c.inputs()[k].defined() ? c.inputs()[k] : MapInput();
    MapOutput gradients[max_map_outputs];
    for (std::size_t i = 0; i < count; ++i)
        gradients[i] = {state.shapes[i].has_value(), state.shapes[i] ? &*state.shapes[i] : nullptr};
    const Sweep sweep{state.formula, state.constants, {inputs, count + 2}, {gradients, count}};
    count == 1   ? run(sweep, c[0].dtype(), std::make_index_sequence<1>())
    : count == 2 ? run(sweep, c[0].dtype(), std::make_index_sequence<2>())
                 : run(sweep, c[0].dtype(), std::make_index_sequence<3>());
    Tensors values;
    for (MapOutput& gradient : sweep.gradients) values.push_back(std::move(gradient.value));
    return values;
}

// On a few elements, the loops over the inputs would cost more than the formula. So their count is fixed in the type.

template <std::size_t count>
struct FormulaDerivative : ElementwiseOp {
    FormulaDerivative(Formula which, const Constants& numbers) : formula(which), constants(numbers) {}

    [[gnu::flatten]] void backward(BackwardContext& context) override {
        differentiate(context, context.take_output_grad(0));
    }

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
        MapInput operands[count + 2] = {reuse(g)};
        for (std::size_t k = 0; k <= count; ++k) {
            if (has_bit(reads, k)) operands[k + 1] = k < count ? saved[k] : output;
        }
        MapOutput gradients[count];
        std::optional<Shape> shapes[count];
        for (std::size_t i = 0; i < count; ++i) {
            gradients[i].wanted = context.needs_grad(i);
            if (count > 1 && broadcasts && gradients[i].wanted)
                gradients[i].summed_to = &shapes[i].emplace(context.input_shape(i));
        }
        run({formula, constants, operands, gradients}, dtype, std::make_index_sequence<count>());
        for (std::size_t i = 0; i < count; ++i) {
            if (gradients[i].wanted) context.set_input_grad(i, std::move(gradients[i].value));
        }
    }

    Formula formula;
    Constants constants;
    bool broadcasts = false;
    Tensor saved[count];
};

template <std::size_t count>
struct SummedFormulaDerivative final : FormulaDerivative<count> {
    using FormulaDerivative<count>::FormulaDerivative;

    void backward(BackwardContext& context) override {
        Tensor g = context.take_output_grad(0) / divisor;
        // `map` spreads one number by itself, to the shape of an operand that is read.
        const auto has_all_terms = [this](const Tensor& x) { return x.defined() && x.shape() == terms; };
        const bool spreads = !grad_enabled() && std::ranges::all_of(this->saved, has_all_terms) &&
                             std::count(this->formula.best->reads, this->formula.best->reads + count, 0) == 0;
        this->differentiate(context, spreads ? std::move(g) : broadcast_to(g, terms));
    }

    Shape terms;
    double divisor = 1;
};

template <std::size_t count>
using Inputs = std::span<Tensor* const, count>;

/// Calls `function` with the inputs as a span of a fixed size.
template <std::size_t count = 1, class Function>
Tensor with_fixed_count(std::initializer_list<Tensor*> inputs, const Function& function) {
    if constexpr (count < max_map_outputs) {
        if (inputs.size() > count) return with_fixed_count<count + 1>(inputs, function);
    }
    return function(Inputs<count>(inputs.begin(), count));
}

/// A bit for each operand that a gradient will read, and a further one if there will be any.
template <std::size_t count>
unsigned operands_to_save(Formula formula, Inputs<count> inputs) {
    unsigned reads = 0;
    for (std::size_t i = 0; i < count; ++i) {
        if (needs_grad(*inputs[i])) reads |= formula.best->reads[i] | 1U << max_map_inputs;
    }
    return reads;
}

/// The inputs that are not `kept` may give their buffers to the result.
template <std::size_t count>
Tensor evaluate(Formula formula, Inputs<count> inputs, const Constants& constants, unsigned kept,
                const Shape* summed_to = nullptr) {
    MapInput operands[count];
    for (std::size_t i = 0; i < count; ++i) operands[i] = reuse(*inputs[i], !has_bit(kept, i));
    MapOutput output{.summed_to = summed_to};
    map(formula.best->value, inputs[0]->dtype(), operands, {&output, 1}, &constants);
    return std::move(output.value);
}

template <std::size_t count>
Tensor record_formula(Op& op, Tensor value, Inputs<count> inputs, unsigned reads,
                      std::unique_ptr<FormulaDerivative<count>> derivative) {
    Tensor spent[count];
    for (std::size_t i = 0; i < count; ++i) {
        spent[i] = std::move(*inputs[i]);
        if (has_bit(reads, i)) derivative->saved[i] = take_value(spent[i]);
    }
    attach(has_bit(reads, count) ? op.saving_outputs() : op, {&value, 1}, spent, std::move(derivative));
    return value;
}

}  // namespace

[[gnu::flatten]] Tensor pointwise(Op& op, Formula formula, std::initializer_list<Tensor*> inputs, Constants constants) {
    return with_fixed_count(inputs, [&]<std::size_t count>(Inputs<count> operands) {
        op.computes(FormulaUse{formula, constants, count, false});
        const unsigned reads = operands_to_save(formula, operands);
        if (reads == 0) return op.result(evaluate(formula, operands, constants, 0));
        auto derivative = std::make_unique<FormulaDerivative<count>>(formula, constants);
        for (const Tensor* x : operands.subspan(1)) derivative->broadcasts |= x->shape() != operands[0]->shape();
        return record_formula(op, evaluate(formula, operands, constants, reads), operands, reads,
                              std::move(derivative));
    });
}

Tensor pointwise_sum(Op& op, Formula formula, std::initializer_list<Tensor*> inputs, Constants constants,
                     double divisor) {
    return with_fixed_count(inputs, [&]<std::size_t count>(Inputs<count> operands) {
        const Shape one;
        const Tensor total = evaluate(formula, operands, constants, ~0U, &one);
        Tensor value = scalar(total.item() / divisor, total.dtype());
        const unsigned reads = operands_to_save(formula, operands);
        if (reads == 0) return op.result(std::move(value));
        auto derivative = std::make_unique<SummedFormulaDerivative<count>>(formula, constants);
        derivative->broadcasts = true;
        derivative->divisor = divisor;
        for (const Tensor* x : operands) derivative->terms = broadcast_shapes(op.name(), derivative->terms, x->shape());
        return record_formula<count>(op, std::move(value), operands, reads, std::move(derivative));
    });
}

}  // namespace spool::detail
