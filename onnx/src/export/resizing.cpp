// Runs a function at other sizes of its free axes, and checks that it does the same there.
#include <cmath>
#include <spool/detail/definitions.hpp>
#include <spool/detail/utf8.hpp>
#include <spool/ops.hpp>

#include "export/sizes.hpp"
#include "export/trace.hpp"

namespace spool::detail::onnx_export {
namespace {

using AxisSizes = std::map<std::string, std::int64_t>;

/// Three more sizes tell a straight line from most things that only start like one.
constexpr std::size_t sizes_to_find = 3;
/// A cap or a floor on a size may show only far from the example.
constexpr std::int64_t large_size = 2048;
/// Of all tensors together, in the run at a large size.
constexpr double most_elements = 1 << 25;

/// Larger ones first, then smaller ones for a model that is at its limit, then multiples for one that needs them.
std::vector<std::int64_t> sizes_to_try(std::int64_t size) {
    std::vector<std::int64_t> sizes;
    for (const std::int64_t other : {size + 1, 2 * size + 3, size - 1, size / 2, size + 2, size - 2, 2 * size, size + 8,
                                     size + 32, 3 * size, 4 * size}) {
        if (other > 1 && other != size && std::ranges::count(sizes, other) == 0) sizes.push_back(other);
    }
    return sizes;
}

std::string first_difference(const Trace& a, const Trace& b) {
    const auto same_step = [](const TracedStep& p, const TracedStep& q) {
        return p.definition == q.definition && p.name == q.name && p.inputs == q.inputs && p.outputs == q.outputs &&
               p.attributes.size() == q.attributes.size();
    };
    const auto [in_a, in_b] = std::ranges::mismatch(a.steps, b.steps, same_step);
    if (in_a != a.steps.end()) return text("it differs at ", in_a->within);
    if (in_b != b.steps.end()) return text("it differs at ", in_b->within);
    if (!std::ranges::equal(a.results, b.results, {}, &Use::value, &Use::value)) return "it returns other tensors";
    for (std::size_t id = 0; id < a.values.size(); ++id) {
        const TracedValue& p = a.values[id];
        const TracedValue& q = b.values[id];
        if (p.dtype == q.dtype && p.shape.rank() == q.shape.rank()) continue;
        return text(p.step ? a.steps[*p.step].within : "a constant", " gives ", q.dtype, " ", q.shape, " in place of ",
                    p.dtype, " ", p.shape);
    }
    return "";
}

/// The sizes, the integer arguments and the constant scalars of a run.
std::vector<double> numbers_in(const Trace& run) {
    std::vector<double> numbers;
    for (const TracedValue& value : run.values) {
        numbers.insert(numbers.end(), value.shape.begin(), value.shape.end());
        if (value.constant.defined() && value.shape.empty()) numbers.push_back(value.constant.item());
    }
    for (const TracedStep& step : run.steps) {
        for (const OpAttribute& attribute : step.attributes) {
            if (const auto* one = std::get_if<std::int64_t>(&attribute.value))
                numbers.push_back(static_cast<double>(*one));
            if (const auto* list = std::get_if<Shape>(&attribute.value))
                numbers.insert(numbers.end(), list->begin(), list->end());
        }
    }
    return numbers;
}

/// Foretells the elements of a run, from one at an axis' own size and one a step along it. Each size moves evenly.
double elements_after(double steps, const Trace& start, const Trace& next) {
    const auto size = [&](ValueId id, std::int64_t dim) {
        const auto first = static_cast<double>(start.values[id].shape[dim]);
        return std::max(first + steps * (static_cast<double>(next.values[id].shape[dim]) - first), 1.0);
    };
    double total = 0;
    for (ValueId id = 0; id < start.values.size(); ++id) {
        const TracedValue& value = start.values[id];
        if (value.shape == next.values[id].shape) continue;
        double elements = 1;
        for (std::int64_t dim = 0; dim < value.shape.rank(); ++dim) elements *= size(id, dim);
        total += elements;
        if (!value.step || start.steps[*value.step].definition != &scaled_dot_product_attention_op) continue;
        // Its graph makes a few tensors of all the scores.
        const ValueId keys = start.steps[*value.step].inputs[1].value;
        total += 4 * elements / size(id, value.shape.rank() - 1) * size(keys, start.values[keys].shape.rank() - 2);
    }
    return total;
}

/// What a model throws at a size or a value that it does not take. Empty if it throws nothing.
std::string failure_of(const std::function<void()>& run) try {
    run();
    return "";
} catch (const MemoryError&) {
    throw;
} catch (const std::exception& error) {
    return *error.what() ? error.what() : "it throws";
}

struct Resizer {
    /// Returns one size that works.
    std::int64_t vary(const std::string& name, std::int64_t size) {
        std::vector<std::int64_t> working;
        std::string first_error;
        const std::size_t first_run = traces.size();
        for (const std::int64_t other : sizes_to_try(size)) {
            const std::string error = try_at({{name, other}});
            if (error.empty()) working.push_back(other);
            if (first_error.empty()) first_error = error;
            if (working.size() == sizes_to_find) break;
        }
        if (working.empty()) {
            refuse("the axis ", in_quotes(name), " cannot be free, as the model runs at no other size than ", size,
                   " (", first_error, "); choose the free axes with free_axes");
        }
        if (!are_straight(size, working, first_run)) {
            // Strides and quotients make steps. Only neighbouring sizes show where those lie.
            for (std::int64_t other = std::max<std::int64_t>(size - 8, 2); other <= size + 8; ++other) {
                if (other != size && std::ranges::count(working, other) == 0) try_at({{name, other}});
            }
        }
        for (std::int64_t small = 1; small < size && !add_trial(resized({{name, small}}));) small *= 8;
        add_trial(resized({{name, (size + 1) / 2}}));
        const auto is_affordable = [&](std::int64_t other) {
            const double steps = static_cast<double>(other - size) / static_cast<double>(working.back() - size);
            return elements_after(steps, traces[0], traces[first_run + working.size() - 1]) <= most_elements;
        };
        std::int64_t large = large_size;
        while (large > size && !is_affordable(large)) large -= large / 4 + 1;
        try_at({{name, 4 * size}});
        if (large > 4 * size) try_largest(name, size, large);
        return working.back();
    }

    /// Runs at `large` or else at the largest multiple of `size` that the model takes, as one with a table of
    /// positions.
    void try_largest(const std::string& name, std::int64_t size, std::int64_t large) {
        if (try_at({{name, large}}).empty()) return;
        std::int64_t works = 4;
        for (std::int64_t fails = large / size + 1; fails - works > 1;) {
            const std::int64_t middle = (works + fails) / 2;
            (failure_of([&] { function(resized({{name, middle * size}})); }).empty() ? works : fails) = middle;
        }
        if (works > 4) try_at({{name, works * size}});
    }

    /// What was read before a custom op may have fed a branch too. The run would then change with the values.
    void try_other_values() {
        for (const double factor : {0.0, -1.0, 1e-6, 1e-2, 1e2, -1e2, 1e6, -1e6, 1e12, -1e12}) {
            std::vector<Tensor> given = resized({});
            for (Tensor& x : given) x = (x * factor + (std::abs(factor) > 1e6 ? factor : 0)).to(x.dtype());
            Trace run;
            if (!failure_of([&] { run = trace(function, given, slots); }).empty()) continue;
            const auto same_attributes = [](const TracedStep& p, const TracedStep& q) {
                return std::ranges::equal(p.attributes, q.attributes, {}, &OpAttribute::value, &OpAttribute::value);
            };
            const auto same_value = [](const TracedValue& p, const TracedValue& q) {
                return p.shape == q.shape &&
                       (!p.constant.defined() || (q.constant.defined() && same_bits({p.constant, q.constant})));
            };
            if (run.branch.empty() && first_difference(traces[0], run).empty() &&
                std::ranges::equal(traces[0].steps, run.steps, same_attributes) &&
                std::ranges::equal(traces[0].values, run.values, same_value))
                continue;
            refuse(
                "the model reads values before a custom op, and runs otherwise on other values, as in a branch, which "
                "a graph cannot follow; use where()");
        }
    }

    /// Whether each size and each scalar lies on a line through the example's run and those at `others`.
    [[nodiscard]] bool are_straight(std::int64_t size, const std::vector<std::int64_t>& others,
                                    std::size_t first_run) const {
        const std::vector<double> base = numbers_in(traces[0]);
        const std::vector<double> next = numbers_in(traces[first_run]);
        for (std::size_t run = 1; run < others.size(); ++run) {
            const std::vector<double> numbers = numbers_in(traces[first_run + run]);
            if (numbers.size() != base.size() || next.size() != base.size()) return false;
            const double share = static_cast<double>(others[run] - size) / static_cast<double>(others[0] - size);
            for (std::size_t i = 0; i < base.size(); ++i) {
                if (std::abs(base[i] + share * (next[i] - base[i]) - numbers[i]) > 1e-3) return false;
            }
        }
        return true;
    }

    /// A size or a value that the model does not take makes no trial.
    bool add_trial(const std::vector<Tensor>& given) {
        std::vector<Tensor> results;
        const auto is_sound = [](const Tensor& x) { return x.defined() && all(isfinite(x)).item<bool>(); };
        if (!failure_of([&] { results = function(given); }).empty() || !std::ranges::all_of(results, is_sound))
            return false;
        trials.push_back({given, results});
        return true;
    }

    /// The function's error, if it has one.
    std::string try_at(const AxisSizes& sizes) {
        Trace run;
        std::string error = failure_of([&] { run = trace(function, resized(sizes), slots); });
        std::string where;
        for (const auto& [name, size] : sizes) where += text(where.empty() ? " at " : " and ", name, " = ", size);
        if (error.empty()) keep(std::move(run), where);
        return error;
    }

    /// The examples' own entries, which the model accepts. Floats are scaled a little, each by a factor of its own, so
    /// that no two runs see the same, and a wrong slice of equal entries shows.
    [[nodiscard]] std::vector<Tensor> resized(const AxisSizes& sizes) {
        std::vector<Tensor> tensors = inputs;
        for (std::size_t i = 0; i < tensors.size(); ++i) {
            Tensor& x = tensors[i];
            for (const auto& [axis, name] : axes[i]) {
                if (sizes.contains(name)) x = index_select(x, axis, remainder(arange(sizes.at(name)), x.size(axis)));
            }
            if (is_floating(x.dtype())) x = x * (1 - uniform(x.shape(), 0, 0.3, x.dtype(), scales));
        }
        return tensors;
    }

    void keep(Trace run, const std::string& where) {
        if (!run.branch.empty()) {
            refuse("the model reads the values of ", run.branch,
                   ", as in a branch on a value, which a graph cannot follow; use where(), or a custom op that opens "
                   "an OpScope before it reads");
        }
        const std::string difference = traces.empty() ? "" : first_difference(traces[0], run);
        if (!difference.empty()) {
            refuse("the model does not run the same ops", where, ", for an input of ",
                   run.given.empty() ? Shape() : run.given[0].shape(), ", as on the example: ", difference,
                   "; a loop or a branch on a size needs that axis fixed with free_axes");
        }
        traces.push_back(std::move(run));
    }

    const io::OnnxFunction& function;
    const std::vector<Tensor>& inputs;
    const std::vector<io::FreeAxes>& axes;
    const NamedTensors& slots;
    Generator scales{0};
    Traces traces{};
    std::vector<Sample> trials{};
};

}  // namespace

Runs trace_at_several_sizes(const io::OnnxFunction& function, const std::vector<Tensor>& inputs,
                            const std::vector<io::FreeAxes>& axes, const NamedTensors& slots,
                            const io::OnnxExportOptions& options) {
    Resizer resizer{function, inputs, axes, slots};
    resizer.keep(trace(function, inputs, slots), "");
    AxisSizes all_at_once;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        for (const auto& [axis, name] : axes[i]) {
            if (!all_at_once.contains(name)) all_at_once[name] = resizer.vary(name, inputs[i].size(axis));
        }
    }
    // With no free axis, this run still shows what follows the values unseen.
    if (all_at_once.size() != 1) resizer.try_at(all_at_once);
    for (const auto& [name, sizes] : options.check_sizes) {
        if (!all_at_once.contains(name)) refuse("check_sizes has ", in_quotes(name), ", which is no free axis");
        for (const std::int64_t size : sizes) {
            const std::string error = size < 1 ? "it is not positive" : resizer.try_at({{name, size}});
            if (!error.empty()) refuse("the model does not run at ", name, " = ", size, ": ", error);
        }
    }
    if (resizer.traces[0].has_excused_reads) resizer.try_other_values();
    resizer.add_trial(each(inputs, [](const Tensor& x) { return is_floating(x.dtype()) ? -x : x; }));
    return {std::move(resizer.traces), std::move(resizer.trials)};
}

}  // namespace spool::detail::onnx_export
