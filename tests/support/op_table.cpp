// What is asked of each row of the table of ops.
#include <algorithm>
#include <spool/compile.hpp>
#include <spool/vmap.hpp>

#include "support/checks.hpp"

namespace spool::testing {
namespace {

Tensors with_variables(const Tensors& inputs) {
    return transformed(inputs, [](const Tensor& x) { return is_floating(x.dtype()) ? variable(x) : x; });
}

Tensors variables_among(Tensors inputs) {
    std::erase_if(inputs, [](const Tensor& x) { return !x.requires_grad(); });
    return inputs;
}

Tensor weights_for(const Tensor& x) { return reshape(cos(arange(x.numel(), DType::f64)), x.shape()); }

/// The output, then the gradients for a fixed seed: undefined where none arrives.
Tensors value_and_gradients(const TensorFunction& function, const Tensors& values, bool create_graph = false,
                            bool strided_seed = false) {
    const Tensors inputs = with_variables(values);
    manual_seed(1);
    const Tensor output = function(inputs);
    const Tensor seed = strided_seed ? strided(weights_for(output)) : weights_for(output);
    Tensors results =
        grad(output, variables_among(inputs), {.seeds = {seed}, .create_graph = create_graph, .allow_unused = true});
    results.insert(results.begin(), output);
    return results;
}

enum class Missing : bool { differs_from_zero, is_zero };

void check_agreement(const std::string& variant, const Tensors& actual, const Tensors& expected,
                     double tolerance = 1e-10, Missing missing = Missing::differs_from_zero) {
    REQUIRE(actual.size() == expected.size());
    for (std::size_t i = 0; i < expected.size(); ++i) {
        INFO(variant, ", result ", i, " (0 is the value): ", actual[i], " against ", expected[i]);
        if (actual[i].defined() && expected[i].defined()) {
            CHECK(close(actual[i], expected[i], tolerance));
        } else if (const Tensor& other = actual[i].defined() ? actual[i] : expected[i]; other.defined()) {
            CHECK((missing == Missing::is_zero && close(other, zeros_like(other), tolerance)));
        }
    }
}

void check_result_is_its_own(const OpRow& row, const Tensor& expected) {
    const Tensors inputs = transformed(with_variables(row.inputs), clone);  // A leaf that is assigned to stays one.
    const Tensor output = row.function(inputs);
    for (const Tensor& input : variables_among(inputs)) CHECK(output.graph_node() != input.graph_node());
    const NoGrad no_grad;
    manual_seed(1);
    const Tensor plain = row.function(inputs);
    // A transform with `create_graph` records in any mode, and shows that by recording for constants too.
    CHECK_MESSAGE((!plain.requires_grad() || row.function(row.inputs).requires_grad()), "a history under NoGrad");
    check_agreement("NoGrad", {plain}, {expected});
}

/// The row as a function of its floating inputs.
TensorFunction of_floating(const OpRow& row, Tensors inputs) {
    return [&row, inputs](In floating) mutable {
        auto next = floating.begin();
        for (Tensor& input : inputs) input = is_floating(input.dtype()) ? *next++ : input;
        return row.function(inputs);
    };
}

Tensors floating_among(Tensors inputs) {
    std::erase_if(inputs, [](const Tensor& x) { return !is_floating(x.dtype()); });
    return inputs;
}

/// For any seed and direction, seed · (J direction) = (seed J) · direction.
void check_forward_mode(const OpRow& row, const Tensors& expected) {
    const Tensors inputs = floating_among(row.inputs);
    const Tensors directions = transformed(inputs, [](const Tensor& x) { return weights_for(x) + 0.5; });
    manual_seed(1);
    const auto [value, tangent] = value_and_jvp(of_floating(row, row.inputs), inputs, directions);
    Tensor backward = scalar(0.0);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (expected[i + 1].defined()) backward += sum(expected[i + 1] * directions[i]);
    }
    check_agreement("forward mode", {value, sum(tangent * weights_for(value))}, {expected[0], backward}, 1e-9);
}

/// Another sample than `x`, with other signs, maxima and labels in the same places. Ops refuse some, so there are
/// several, of which the last is the least different.
constexpr int variations = 4;
Tensor varied(const Tensor& x, int variation) {
    const Tensor reversed = reshape(flip(flatten(x), 0), x.shape());
    if (is_floating(x.dtype())) return variation < 2 ? reversed * 0.9 + 0.01 : x * 0.9;
    if (variation == 3 || x.empty()) return x;
    if (variation == 0 && !equal(reversed, x)) return reversed;
    if (x.dtype() == DType::boolean) return logical_not(x);
    return variation == 2 ? x + 1 : maximum(x - 1, minimum(amin(x), 0)).to(x.dtype());
}

using InDims = std::vector<std::optional<std::int64_t>>;

/// Compares `vmap` with a loop over two samples, and over none. Gives the causes of the loops that it ran.
std::string check_mapped(const std::string& variant, const TensorFunction& function, const Tensors& inputs,
                         const InDims& in_dims) {
    INFO(variant);
    const auto mapped = [&](In in) { return vmap(function, in, {.in_dims = in_dims}); };
    const auto looped = [&](In in) {
        Tensors results;
        for (std::int64_t k = 0; k < 2; ++k) {
            Tensors sample = in;
            for (std::size_t i = 0; i < in.size(); ++i) sample[i] = in_dims[i] ? select(in[i], *in_dims[i], k) : in[i];
            results.push_back(function(sample));
        }
        return stack(results);
    };
    Tensors batch = inputs;
    Tensors expected;
    for (int variation = 0; expected.empty(); ++variation) {
        if (variation == variations) return "";  // A shape follows the values.
        bool differs = false;
        for (std::size_t i = 0; i < inputs.size(); ++i) {
            if (!in_dims[i]) continue;
            batch[i] = stack({inputs[i], varied(inputs[i], variation)}, *in_dims[i]);
            differs |= !equal(inputs[i], varied(inputs[i], variation));
        }
        if (!differs && variation + 1 < variations) continue;
        if (!error_of([&] { expected = value_and_gradients(looped, batch); }).empty())
            CHECK_MESSAGE(!error_of([&] { value_and_gradients(mapped, batch); }).empty(), "a loop refuses this batch");
    }
    const bool draws = default_generator() != Generator(1);
    Tensors actual;
    std::string error;
    std::string loops = loops_in([&] { error = error_of([&] { actual = value_and_gradients(mapped, batch); }); });
    if (is_unmappable(error)) return "";
    REQUIRE_MESSAGE(error.empty(), error);
    {
        const NoGrad no_grad;  // Fused derivatives run only here.
        loops += loops_in([&] { actual.push_back(mapped(batch)); });
        expected.push_back(expected[0]);
    }
    if (draws) {
        CHECK(actual[0].shape() == expected[0].shape());
    } else {
        check_agreement(variant, actual, expected, 1e-9, Missing::is_zero);
    }

    for (std::size_t i = 0; i < inputs.size(); ++i)
        batch[i] = in_dims[i] ? slice(batch[i], *in_dims[i], 0, 0) : batch[i];
    error = error_of([&] { actual = value_and_gradients(mapped, batch); });
    REQUIRE_MESSAGE(error.empty(), "no samples: ", error);
    CHECK(actual[0].shape() == slice(expected[0], 0, 0, 0).shape());
    CHECK(actual[0].dtype() == expected[0].dtype());
    CHECK_MESSAGE(actual[0].requires_grad() >= expected[0].requires_grad(), "no samples, and no history");
    for (const Tensor& result : actual) CHECK((!result.defined() || equal(result, zeros_like(result))));
    return loops;
}

/// With each input mapped alone, and all together: the op, and its backward pass.
void check_vmap(const OpRow& row, bool differentiable) {
    const auto gradients = [&](In in) {
        const auto loss = [&](In floating) {
            const Tensor output = of_floating(row, in)(floating);
            return sum(output * weights_for(output));
        };
        return joined(value_and_grad(loss, floating_among(in), {.create_graph = grad_enabled()}).grads);
    };
    const std::size_t count = row.inputs.size();
    std::string loops;
    for (std::size_t alone = 0; alone < count + (count > 1 ? 1 : 0); ++alone) {
        InDims in_dims(count);
        for (std::size_t i = 0; i < count; ++i) {
            if (i == alone || alone == count) in_dims[i] = alone == count ? -1 : 0;
        }
        const std::string which = alone == count ? "all inputs" : "input " + std::to_string(alone);
        for (const bool backward : {false, true}) {
            if (backward && !differentiable) continue;
            const std::string variant = (backward ? "vmap of the gradient over " : "vmap over ") + which;
            const std::string causes =
                check_mapped(variant, backward ? TensorFunction(gradients) : row.function, row.inputs, in_dims);
            if (!causes.empty()) loops += "\n  " + variant + ": " + causes;
        }
    }
    CHECK_MESSAGE(loops.empty() == row.loops_because.empty(), "loops: ", loops);
}

/// Records the row on its own inputs, and replays it on others. An op before and after it gives it company in a loop.
void check_compiled(const OpRow& row) {
    const TensorFunction plain = [&](In in) {
        const Tensor output =
            row.function(transformed(in, [](const Tensor& x) { return is_floating(x.dtype()) ? -(-x) : x; }));
        return is_floating(output.dtype()) ? output * 2 : output;
    };
    const auto fast = compile(plain);
    for (int variation = -1; variation < variations; ++variation) {
        const Tensors inputs =
            transformed(row.inputs, [&](const Tensor& x) { return variation < 0 ? x : varied(x, variation); });
        Tensors expected, actual;
        const std::string refusal = error_of([&] { expected = value_and_gradients(plain, inputs); });
        const std::string error = error_of([&] { actual = value_and_gradients(fast, inputs); });
        REQUIRE_MESSAGE(error == refusal, "compiled");
        check_agreement("compiled", actual, expected, 1e-9);
        if (variation >= 0) continue;
        const std::string obstacle = fast.report().obstacle;
        const bool is_excused = !row.loops_because.empty() || obstacle.find("depends on values") != std::string::npos ||
                                obstacle.find("sparse rows") != std::string::npos;
        CHECK_MESSAGE((obstacle.empty() || is_excused), obstacle);
        check_agreement("compiled, with create_graph", value_and_gradients(fast, inputs, true), expected, 1e-9);
    }
}

/// An op reads `bf16` as `f32`: here each floating input alone, and then all of them.
void check_bf16(const OpRow& row, const Tensors& narrow) {
    for (std::size_t alone = 0; alone < narrow.size() + (narrow.size() > 1 ? 1 : 0); ++alone) {
        if (alone < narrow.size() && !is_floating(narrow[alone].dtype())) continue;
        const auto results_in = [&](DType dtype) {
            const auto stored = [&](Tensors in) {
                for (std::size_t i = 0; i < in.size(); ++i) {
                    if (is_floating(in[i].dtype()) && (i == alone || alone == in.size()))
                        in[i] = in[i].detach().to(DType::bf16).to(dtype);
                }
                return row.function(in);
            };
            return value_and_gradients(stored, narrow);
        };
        Tensors expected;
        Tensors actual;
        if (!error_of([&] { expected = results_in(DType::f32); }).empty()) continue;  // Rounding broke a precondition.
        const std::string error = error_of([&] { actual = results_in(DType::bf16); });
        CHECK_MESSAGE(error.empty(), "bf16 as input ", alone, ": ", error);
        if (error.empty()) check_agreement("bf16 as input " + std::to_string(alone), actual, expected, 1e-5);
    }
}

}  // namespace

void check_ops(const std::vector<OpRow>& rows) {
    for (const OpRow& row : rows) {
        INFO("op ", row.name);
        const Tensors views = transformed(row.inputs, strided);
        const Tensors expected = value_and_gradients(row.function, row.inputs);
        const bool differentiable = is_floating(expected[0].dtype()) && expected.size() > 1;
        for (const Tensors& inputs : {row.inputs, views}) {
            if (!differentiable) break;
            const GradcheckReport report = gradcheck(row.function, inputs, {.order = 2, .atol = 1e-7, .rtol = 1e-6});
            CHECK_MESSAGE(report.passed, report);
        }
        check_agreement("strided", value_and_gradients(row.function, views, false, true), expected);
        check_agreement("create_graph", value_and_gradients(row.function, row.inputs, true), expected);
        check_agreement("recompute",
                        value_and_gradients([&](In in) { return recompute(row.function, in); }, row.inputs), expected);
        const auto narrowed = [](const Tensor& x) { return is_floating(x.dtype()) ? x.to(DType::f32) : x; };
        check_agreement("f32", value_and_gradients(row.function, transformed(row.inputs, narrowed)), expected, 1e-4);
        check_bf16(row, transformed(row.inputs, narrowed));
        check_result_is_its_own(row, expected[0]);
        if (differentiable) check_forward_mode(row, expected);
        check_vmap(row, differentiable);
        check_compiled(row);
    }
    check_random_programs(rows);
}

std::string loops_in(const std::function<void()>& action) {
    const Profiler profiler;
    action();
    std::string names;
    for (const ProfileRow& row : profiler.rows())
        names += row.name.starts_with("vmap loop: ") ? row.name.substr(11) : "";
    return names;
}

bool is_unmappable(const std::string& error) {
    return error.find("depends on a mapped value") != std::string::npos ||
           error.find("writes to a buffer") != std::string::npos;
}

}  // namespace spool::testing
