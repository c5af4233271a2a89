#include "export/trace.hpp"

#include <algorithm>
#include <set>
#include <spool/basic_ops.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/watcher.hpp>

#include "export/forms/form.hpp"

namespace spool::detail::onnx_export {
namespace {

bool draws_random_numbers(std::string_view op) {
    static const std::set<std::string_view> names{"rand",   "randn",     "randint",     "randperm",   "uniform",
                                                  "normal", "bernoulli", "multinomial", "categorical"};
    return names.contains(op);
}

bool rearranges(std::string_view op) {
    static const std::set<std::string_view> names{"cast",    "reshape",      "flatten", "transpose",
                                                  "permute", "broadcast_to", "select",  "unbind"};
    return names.contains(op);
}

bool has_dropout(const OpEvent& op) {
    return op.name == "dropout" && op.attributes.size() == 2 &&
           op.attributes[0].value != decltype(OpAttribute::value)(0.0) &&
           op.attributes[1].value == decltype(OpAttribute::value)(true);
}

/// Knows a tensor by its array. It keeps each one alive, so no address is used twice and no write is in place.
class Tracer final : public Watcher {
public:
    explicit Tracer(Trace& trace) : trace_(trace) { trace_.values.emplace_back(); }

    ValueId add(const Tensor& x, TracedValue value) {
        value.shape = x.shape();
        value.dtype = wider(x.dtype());  // bf16 is exported as the f32 that ops read.
        if (!value.follows_inputs && !value.follows_slots) value.constant = x.detach();
        trace_.values.push_back(std::move(value));
        return name(x, trace_.values.size() - 1);
    }

    /// A tensor that was not seen before is a constant.
    ValueId id_of(const Tensor& x) {
        if (!x.defined()) return 0;
        const ValueId known = find(x);
        return known != 0 ? known : add(x, {});
    }

    [[nodiscard]] std::string first_branch() const {
        if (reads_.empty()) return "";
        const TracedValue& value = trace_.values[reads_.begin()->first];
        return value.step ? text("the result of ", trace_.steps[*value.step].op) : "an input";
    }

private:
    ValueId name(const Tensor& x, ValueId id) {
        ids_[&TensorAccess::array(x)] = id;
        kept_.push_back(x);
        return id;
    }

    [[nodiscard]] ValueId find(const Tensor& x) const {
        const auto found = x.defined() ? ids_.find(&TensorAccess::array(x)) : ids_.end();
        return found == ids_.end() ? 0 : found->second;
    }

    /// An op without a form, whose inside is being traced in its place.
    struct Composition {
        int depth;
        /// Whether it is known to call only ops. Another may turn out to compute in a kernel, and is then one step.
        bool is_trusted;
        std::size_t steps;
        std::size_t values;
        std::size_t kept;
        bool is_opaque = false;
    };

    void on_begin(const OpEvent& op) override {
        if (op.backward || op.tangent) refuse("the model takes a gradient, which a graph cannot");
        if (whole_op_depth_ && op.depth > *whole_op_depth_) return;
        while (!open_.empty() && open_.back().depth >= op.depth) open_.pop_back();  // Those threw.
        const bool is_trusted = is_composed(op.name);
        const bool is_open = is_trusted || (op.details.built_in && !form_of(op.name));
        whole_op_depth_ = is_open ? std::nullopt : std::optional(op.depth);
        if (!is_open) return;
        // From here on, a tensor that is new to the trace was made inside the op.
        if (open_.empty()) std::ranges::for_each(op.inputs, [this](const Tensor& x) { id_of(x); });
        open_.push_back({op.depth, is_trusted, trace_.steps.size(), trace_.values.size(), kept_.size()});
    }

    void on_end(const OpEvent& op) override {
        if (whole_op_depth_ && op.depth > *whole_op_depth_) return;
        const bool is_whole = std::exchange(whole_op_depth_, std::nullopt).has_value();
        if (!is_whole && ends_as_its_parts(op)) return;
        const bool is_copy = (op.name == "clone" || op.name == "alias") && op.inputs.size() == 1;
        const auto is_unseen = [this](const Tensor& x) {
            return x.defined() && find(x) == 0 && !literals_.contains(&TensorAccess::array(x));
        };
        if (!open_.empty() && ((!is_whole && !is_copy) || std::ranges::any_of(op.inputs, is_unseen))) spoil();
        // Whether `contiguous` copies depends on the sizes, so a copy is no step.
        if (is_copy) {
            name(op.outputs[0], id_of(op.inputs[0]));
        } else {
            add_step(op);
        }
    }

    /// If not, what was traced inside it is forgotten.
    bool ends_as_its_parts(const OpEvent& op) {
        while (open_.back().depth > op.depth) open_.pop_back();
        const Composition inside = open_.back();
        open_.pop_back();
        if (!inside.is_opaque && std::ranges::all_of(op.outputs, [this](const Tensor& x) { return find(x) != 0; }))
            return true;
        for (const Tensor& x : kept_ | std::views::drop(inside.kept)) {
            if (find(x) >= inside.values) ids_.erase(&TensorAccess::array(x));
        }
        trace_.steps.resize(inside.steps);
        trace_.values.resize(inside.values);
        return false;
    }

    void spoil() { open_.back().is_opaque = !open_.back().is_trusted; }

    void on_constant(const Tensor& x) override {
        if (open_.empty()) return;
        literals_.insert(&TensorAccess::array(x));
        kept_.push_back(x);
    }

    void add_step(const OpEvent& op) {
        TracedStep step{.op = op.name, .attributes = op.attributes};
        for (OpAttribute& attribute : step.attributes) attribute.name = OpName(std::string(attribute.name));
        // What is drawn must never be folded into a constant.
        TracedValue made{.follows_inputs = draws_random_numbers(op.name) || has_dropout(op),
                         .step = trace_.steps.size()};
        for (const Tensor& input : op.inputs) {
            const TracedValue& source = trace_.values[step.inputs.emplace_back(id_of(input))];
            made.follows_inputs |= source.follows_inputs;
            made.follows_slots |= source.follows_slots;
        }
        if (!reads_.empty() && !is_built_in(op.name)) excuse_reads(step.inputs);
        for (const Tensor& output : op.outputs) step.outputs.push_back(output.defined() ? add(output, made) : 0);
        trace_.steps.push_back(std::move(step));
    }

    /// A custom op computes its value before it is recorded. Reading its own inputs, in any layout, was no branch,
    /// unless only a few elements were picked out.
    void excuse_reads(const std::vector<ValueId>& inputs) {
        for (const ValueId input : inputs) {
            std::set<ValueId> own{input};
            for (const TracedStep& step : trace_.steps) {
                if (rearranges(step.op) && own.contains(step.inputs.at(0)))
                    own.insert(step.outputs.begin(), step.outputs.end());
            }
            std::int64_t picked = 0;
            for (const auto& [id, count] : reads_) picked += own.contains(id) ? count : 0;
            if (picked > 0 && picked < trace_.values[input].shape.numel()) continue;
            trace_.has_excused_reads |=
                std::erase_if(reads_, [&](const auto& read) { return own.contains(read.first); }) > 0;
        }
    }

    void note_read(const Tensor& x, std::int64_t picked) {
        const ValueId id = find(x);
        if (whole_op_depth_ || !trace_.values[id].follows_inputs) return;
        if (open_.empty()) {
            reads_[id] += picked;
        } else {
            spoil();  // A trusted op reads only to check its arguments.
        }
    }
    void on_read(const Tensor& x) override { note_read(x, 0); }
    void on_element_read(const Tensor& x) override { note_read(x, 1); }

    void on_result(Tensor& x) override {
        const ValueId id = find(x);
        if (id == 0) return;
        Tensor twin = view(x, x.shape(), x.strides());
        TensorAccess::edge(twin) = TensorAccess::edge(x);
        name(x = twin, id);
    }

    Trace& trace_;
    std::map<const Array*, ValueId> ids_;
    std::vector<Tensor> kept_;
    std::vector<Composition> open_;
    std::set<const Array*> literals_;        // Made from numbers alone.
    std::map<ValueId, std::int64_t> reads_;  // With the count of elements that were read one by one.
    std::optional<int> whole_op_depth_;      // That of the open op whose inside is none of the trace's business.
};

}  // namespace

Trace trace(const io::OnnxFunction& function, const std::vector<Tensor>& inputs, const NamedTensors& slots) {
    Trace run;
    for (const Tensor& input : inputs) run.given.push_back(clone(input));  // One tensor may be given twice.
    Tracer tracer(run);
    for (const Tensor& input : run.given) tracer.add(input, {.follows_inputs = true});
    for (const auto& [name, value] : slots) tracer.add(value, {.follows_slots = true});
    run.results = function(run.given);
    for (const Tensor& result : run.results) run.outputs.push_back(tracer.id_of(result));
    run.branch = tracer.first_branch();
    return run;
}

}  // namespace spool::detail::onnx_export
