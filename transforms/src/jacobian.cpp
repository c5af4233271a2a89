// A Jacobian is a linear map applied to each vector of a basis: the backward pass gives rows, and forward mode columns.
// The map is traced once, and runs on many vectors at a time.
#include <spool/detail/dims.hpp>
#include <spool/functional.hpp>

#include "evaluation.hpp"
#include "program/batching.hpp"

namespace spool {

using namespace detail;

namespace {

using LinearMap = std::function<Tensors(const Tensor&)>;

/// `count` vectors of the standard basis of `space`, from number `first` on.
Tensor basis(const Tensor& space, std::int64_t first, std::int64_t count) {
    Shape shape = space.shape();
    shape.insert(0, count);
    Tensor vectors = zeros(shape, space.dtype());
    visit_float(space.dtype(), [&]<class T>(T) {
        for (std::int64_t i = 0; i < count; ++i) raw_mut<T>(vectors)[i * space.numel() + first + i] = 1;
    });
    return vectors;
}

/// As many samples as keep the values that live at one time within 64 MB, and each within the cache if that leaves
/// enough. With a history, all of them live.
std::int64_t chunk_for(const Program& program, bool has_history) {
    const auto bytes_of = [&](ValueId id) {
        const TracedValue& value = program.values[id];
        return value.follows == Follows::input ? value.shape.numel() * static_cast<std::int64_t>(size_of(value.dtype))
                                               : 0;
    };
    std::vector<bool> lives(program.values.size());
    std::int64_t live = 0;
    std::int64_t largest = 1;
    const auto need = [&](ValueId id) {
        if (!lives[id]) {
            live += bytes_of(id);
            lives[id] = true;
        }
        largest = std::max(largest, bytes_of(id));
    };
    for (const Use& use : program.results) need(use.value);
    std::int64_t total = std::max(live, largest);
    for (const TracedStep& step : program.steps | std::views::reverse) {
        std::ranges::for_each(step.outputs, need);
        for (const Use& use : step.inputs) need(use.value);
        total = std::max(total, live);
        for (const ValueId id : step.outputs) live -= has_history ? 0 : bytes_of(id);
    }
    const std::int64_t cached = std::max<std::int64_t>((1 << 18) / largest, 64);
    return std::clamp<std::int64_t>((1 << 26) / total, 1, cached);
}

/// What `map` gives for each vector of the basis of `space`, along a first dimension.
Tensors on_basis(const LinearMap& map, const Tensor& space, const DerivativeOptions& options, bool has_history) {
    const std::int64_t size = space.numel();
    if (size == 0) {
        Tensors results = map(zeros_like(space));
        for (Tensor& result : results) result = repeated(result, 0);
        return results;
    }
    const auto one = [&](std::int64_t i) { return map(reshape(basis(space, i, 1), space.shape())); };
    // Tracing takes one pass, and the batch at least another.
    if (size <= 2) return stacked(size, "jacobian", one);
    std::string obstacle = "jacobian";
    try {
        const GradMode mode(has_history);
        const Program program = trace_sample([&](const Tensors& in) { return map(in[0]); }, {generic_seed(space)},
                                             {true}, {.follows_draws = false})
                                    .program;
        if (program.obstacle.empty()) {
            return in_chunks(size, options.chunk_size.value_or(chunk_for(program, has_history)),
                             [&](std::int64_t first, std::int64_t count) {
                                 const Tensor vectors = basis(space, first, count);
                                 return run_batch(program, {vectors}, count, {vectors, first});
                             });
        }
        obstacle = program.obstacle;
    } catch (const Error&) {  // The loop allows all that `vmap` refuses, and meets any other error again.
        rethrow_unless_a_loop_helps();
    }
    return loop_over(size, obstacle, one);
}

/// Gives a stack of rows, or of columns, the output's dimensions and then the input's.
Tensor block_of(Tensor stacked, const Shape& output, const Shape& input, JacobianMode side) {
    if (side == JacobianMode::forward) stacked = transpose(shaped(std::move(stacked), {input.numel(), output.numel()}));
    stacked = shaped(std::move(stacked), followed_by(output, input));
    return stacked.is_contiguous() ? std::move(stacked) : clone(stacked);
}

Tensors by_rows(const Evaluation& call, const Tensor& output, const DerivativeOptions& options) {
    const auto rows = [&](const Tensor& seed) { return pull_back({output}, call.variables, {seed}, call.has_history); };
    Tensors blocks = on_basis(rows, output, options, call.has_history);
    for (std::size_t i = 0; i < blocks.size(); ++i) {
        blocks[i] = block_of(std::move(blocks[i]), output.shape(), call.variables[i].shape(), JacobianMode::reverse);
    }
    return blocks;
}

Tensors by_columns(const PushForward& push, const Tensors& inputs, const DerivativeOptions& options, bool has_history) {
    Tensors blocks;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        const auto column = [&](const Tensor& direction) { return Tensors{push(i, {direction})}; };
        const Tensor columns = on_basis(column, inputs[i], options, has_history)[0];
        const Shape output(columns.shape().begin() + 1, columns.shape().end());
        // A block has its input's type, from whichever side it comes.
        blocks.push_back(block_of(columns.to(inputs[i].dtype()), output, inputs[i].shape(), JacobianMode::forward));
    }
    return blocks;
}

/// One column at a time. None unless the tape holds only views and elementwise ops.
Tensors by_single_columns(const Tensors& variables, const Tensor& output) {
    Tensors blocks;
    for (const Tensor& variable : variables) {
        const auto sweep = column_sweep(variable, output);
        if (!sweep || variable.empty()) return {};
        Tensor columns = allocate({variable.numel(), output.numel()}, output.dtype());
        for (std::int64_t i = 0; i < variable.numel(); ++i) {
            const Tensor column = sweep(reshape(basis(variable, i, 1), variable.shape()));
            copy_into(view(columns, output.shape(), row_major_strides(output.shape()), i * output.numel()),
                      column.defined() ? column : zeros_like(output));
        }
        blocks.push_back(block_of(std::move(columns), output.shape(), variable.shape(), JacobianMode::forward));
    }
    return blocks;
}

/// The Jacobians of something on the tape of `call`.
Tensors from_tape(const Evaluation& call, const Tensor& output, const DerivativeOptions& options) {
    std::int64_t columns = 0;
    for (const Tensor& input : call.variables) columns += input.numel();
    // Columns cost one more backward pass, to transpose.
    if (options.mode == JacobianMode::reverse ||
        (options.mode == JacobianMode::automatic && columns + 2 >= output.numel())) {
        return by_rows(call, output, options);
    }
    // Few columns, or long ones, gain less from a batch than it costs to trace.
    if (!call.has_history && !is_tracing() && (columns <= 16 || output.numel() >= 2048)) {
        if (Tensors blocks = by_single_columns(call.variables, output); !blocks.empty()) return blocks;
    }
    try {
        return by_columns(call.transposed(output), call.variables, options, call.has_history);
    } catch (const TangentLevel::Refused&) {
        throw;
    } catch (const GraphError&) {  // An op has a first derivative only.
        return by_rows(call, output, options);
    }
}

Tensors in_forward_mode(const TensorFunction& function, Tensors inputs, const DerivativeOptions& options) {
    for (Tensor& input : inputs) require_floating("jacobian", input = widen(input));
    // Every call starts from the same random numbers and buffers, so they move on as for one call.
    SideEffects effects;
    const auto push = [&](std::size_t i, const Tensors& directions) {
        effects.before().put_back();
        const auto of_one = [&](const Tensor& x) {
            Tensors all = inputs;
            all[i] = x;
            return function(all);
        };
        return jvp(of_one, inputs[i], directions[0], options);
    };
    return by_columns(push, inputs, options, keeps_history(options));
}

void check_chunk_size(std::string_view name, const DerivativeOptions& options) {
    if (options.chunk_size.value_or(1) < 1) fail(name, ": chunk_size must be positive, not ", *options.chunk_size);
}

}  // namespace

Tensors jacobian(const TensorFunction& function, const Tensors& inputs, const DerivativeOptions& options) {
    check_chunk_size("jacobian", options);
    if (options.mode == JacobianMode::forward) return in_forward_mode(function, inputs, options);
    const Evaluation call("jacobian", function, inputs, options);
    return from_tape(call, call.output, options);
}

std::vector<Tensors> hessian(const TensorFunction& function, const Tensors& inputs, const DerivativeOptions& options) {
    check_chunk_size("hessian", options);
    const Evaluation call("hessian", function, inputs, options);
    std::vector<Tensors> blocks;
    for (const Tensor& gradient : call.gradients(true)) blocks.push_back(from_tape(call, gradient, options));
    return blocks;
}

Tensor jacobian(const UnaryFunction& function, const Tensor& input, const DerivativeOptions& options) {
    return jacobian(of_first(function), Tensors{input}, options)[0];
}

Tensor hessian(const UnaryFunction& function, const Tensor& input, const DerivativeOptions& options) {
    return hessian(of_first(function), Tensors{input}, options)[0][0];
}

}  // namespace spool
