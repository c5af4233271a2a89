// Runs a function at other sizes of its free axes, and checks that it does the same there.
#include <algorithm>
#include <spool/detail/utf8.hpp>
#include <spool/ops.hpp>

#include "trace.hpp"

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

class Resizer {
public:
    Resizer(const io::OnnxFunction& function, const std::vector<Tensor>& inputs, const std::vector<io::FreeAxes>& axes,
            const NamedTensors& slots)
        : function_(function), inputs_(inputs), axes_(axes), slots_(slots) {
        keep(trace(function, inputs, slots), "");
    }

    Traces run() && {
        AxisSizes all_at_once;
        for (std::size_t i = 0; i < inputs_.size(); ++i) {
            for (const auto& [axis, name] : axes_[i]) {
                if (!all_at_once.contains(name)) all_at_once[name] = vary(name, inputs_[i].size(axis));
            }
        }
        // With no free axis, this run still shows what follows the values unseen.
        if (all_at_once.size() != 1) try_at(all_at_once);
        return std::move(traces_);
    }

private:
    /// Returns one size that works.
    std::int64_t vary(const std::string& name, std::int64_t size) {
        std::vector<std::int64_t> working;
        std::string first_error;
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
        return working.back();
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
                   ", as in a branch on a value, which a graph cannot follow; use where(), or a custom op with a form");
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
};

}  // namespace

Traces trace_at_several_sizes(const io::OnnxFunction& function, const std::vector<Tensor>& inputs,
                              const std::vector<io::FreeAxes>& axes, const NamedTensors& slots) {
    return Resizer(function, inputs, axes, slots).run();
}

}  // namespace spool::detail::onnx_export
