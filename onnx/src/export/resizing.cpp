// Runs a function at other sizes of its free axes, and checks that it does the same there.
#include <algorithm>
#include <cmath>
#include <spool/detail/utf8.hpp>
#include <spool/ops.hpp>

#include "export/trace.hpp"

namespace spool::detail::onnx_export {
namespace {

using AxisSizes = std::map<std::string, std::int64_t>;

/// Three more sizes tell a straight line from most things that only start like one.
constexpr std::size_t sizes_to_find = 3;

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
        return p.op == q.op && p.inputs == q.inputs && p.outputs == q.outputs &&
               p.attributes.size() == q.attributes.size();
    };
    const auto [in_a, in_b] = std::ranges::mismatch(a.steps, b.steps, same_step);
    if (in_a != a.steps.end()) return text("it differs at ", in_a->op);
    if (in_b != b.steps.end()) return text("it differs at ", in_b->op);
    if (a.outputs != b.outputs) return "it returns other tensors";
    for (std::size_t id = 0; id < a.values.size(); ++id) {
        const TracedValue& p = a.values[id];
        const TracedValue& q = b.values[id];
        if (p.dtype == q.dtype && p.shape.rank() == q.shape.rank()) continue;
        return text(p.step ? a.steps[*p.step].op : "a constant", " gives ", q.dtype, " ", q.shape, " in place of ",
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

class Resizer {
public:
    Resizer(const io::OnnxFunction& function, const std::vector<Tensor>& inputs, const std::vector<io::FreeAxes>& axes,
            const NamedTensors& slots)
        : function_(function), inputs_(inputs), axes_(axes), slots_(slots) {
        keep(trace(function, inputs, slots), "");
    }

    Runs run() && {
        AxisSizes all_at_once;
        for (std::size_t i = 0; i < inputs_.size(); ++i) {
            for (const auto& [axis, name] : axes_[i]) {
                if (!all_at_once.contains(name)) all_at_once[name] = vary(name, inputs_[i].size(axis));
            }
        }
        // With no free axis, this run still shows what follows the values unseen.
        if (all_at_once.size() != 1) try_at(all_at_once);
        std::vector<Tensor> negated = inputs_;
        for (Tensor& x : negated) x = is_floating(x.dtype()) ? -x : x;
        add_trial(negated);
        return {std::move(traces_), std::move(trials_)};
    }

private:
    /// Returns one size that works.
    std::int64_t vary(const std::string& name, std::int64_t size) {
        std::vector<std::int64_t> working;
        std::string first_error;
        const std::size_t first_run = traces_.size();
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
        for (const std::int64_t other : {std::int64_t{1}, (size + 1) / 2, 4 * size})
            add_trial(resized({{name, other}}));
        return working.back();
    }

    /// Whether each size and each scalar lies on a line through the example's run and those at `others`.
    [[nodiscard]] bool are_straight(std::int64_t size, const std::vector<std::int64_t>& others,
                                    std::size_t first_run) const {
        const std::vector<double> base = numbers_in(traces_[0]);
        const std::vector<double> next = numbers_in(traces_[first_run]);
        for (std::size_t run = 1; run < others.size(); ++run) {
            const std::vector<double> numbers = numbers_in(traces_[first_run + run]);
            if (numbers.size() != base.size() || next.size() != base.size()) return false;
            const double share = static_cast<double>(others[run] - size) / static_cast<double>(others[0] - size);
            for (std::size_t i = 0; i < base.size(); ++i) {
                if (std::abs(base[i] + share * (next[i] - base[i]) - numbers[i]) > 1e-3) return false;
            }
        }
        return true;
    }

    /// A size or a value that the model does not take makes no trial.
    void add_trial(const std::vector<Tensor>& given) try {
        const std::vector<Tensor> results = function_(given);
        const auto is_sound = [](const Tensor& x) { return x.defined() && all(isfinite(x)).item<bool>(); };
        if (std::ranges::all_of(results, is_sound)) trials_.push_back({given, results});
    } catch (const std::exception&) {
    }

    /// The function's error, if it has one.
    std::string try_at(const AxisSizes& sizes) {
        Trace run;
        try {
            run = trace(function_, resized(sizes), slots_);
        } catch (const MemoryError&) {
            throw;
        } catch (const std::exception& error) {
            return error.what();
        }
        std::string where;
        for (const auto& [name, size] : sizes) where += text(where.empty() ? " at " : " and ", name, " = ", size);
        keep(std::move(run), where);
        return "";
    }

    /// The examples' own entries, which the model accepts. Floats are scaled a little, so no two runs see the same.
    [[nodiscard]] std::vector<Tensor> resized(const AxisSizes& sizes) const {
        std::vector<Tensor> tensors = inputs_;
        for (std::size_t i = 0; i < tensors.size(); ++i) {
            Tensor& x = tensors[i];
            for (const auto& [axis, name] : axes_[i]) {
                if (sizes.contains(name)) x = index_select(x, axis, remainder(arange(sizes.at(name)), x.size(axis)));
            }
            if (is_floating(x.dtype())) x = x * (1 - 0.3 / static_cast<double>(traces_.size()));
        }
        return tensors;
    }

    void keep(Trace run, const std::string& where) {
        if (!run.branch.empty()) {
            refuse("the model reads the values of ", run.branch,
                   ", as in a branch on a value, which a graph cannot follow; use where(), or a custom op that opens "
                   "an OpScope before it reads");
        }
        const std::string difference = traces_.empty() ? "" : first_difference(traces_[0], run);
        if (!difference.empty()) {
            refuse("the model does not run the same ops", where, " as on the example: ", difference,
                   "; a loop or a branch on a size needs that axis fixed with free_axes");
        }
        traces_.push_back(std::move(run));
    }

    const io::OnnxFunction& function_;
    const std::vector<Tensor>& inputs_;
    const std::vector<io::FreeAxes>& axes_;
    const NamedTensors& slots_;
    Traces traces_;
    std::vector<Sample> trials_;
};

}  // namespace

Runs trace_at_several_sizes(const io::OnnxFunction& function, const std::vector<Tensor>& inputs,
                            const std::vector<io::FreeAxes>& axes, const NamedTensors& slots) {
    return Resizer(function, inputs, axes, slots).run();
}

}  // namespace spool::detail::onnx_export
