#include "compile/recording.hpp"

#include <cstring>
#include <spool/detail/formulas.hpp>
#include <unordered_set>

namespace spool::detail {
namespace {

std::size_t first_twin(const Tensors& inputs, std::size_t i) {
    const auto is_twin = [&](const Tensor& x) { return TensorAccess::edge(x) == TensorAccess::edge(inputs[i]); };
    return inputs[i].requires_grad() ? std::ranges::find_if(inputs, is_twin) - inputs.begin() : i;
}

bool is_same_tensor(const Tensor& a, const Tensor& b) {
    return TensorAccess::array_ref(a) == TensorAccess::array_ref(b) && TensorAccess::edge(a) == TensorAccess::edge(b);
}

std::string obstacle_in(const Program& program) {
    for (const TracedStep& step : program.steps) {
        if (step.definition && step.definition->effects.sizes)
            return text("the shape that ", step.within,
                        " gives depends on values; keep the shape and mask with where()");
    }
    const auto is_opaque = [](const TracedStep& step) { return !step.definition && !step.outputs.empty(); };
    const auto opaque = program.obstacle.empty() ? program.steps.end() : std::ranges::find_if(program.steps, is_opaque);
    if (const std::string_view cause = opaque != program.steps.end() ? opaque->within : program.obstacle;
        !cause.empty())
        return text(cause, " cannot be replayed; move it out of the function, or make it an op with define_op");
    if (program.reads.empty()) return {};
    return text("the function takes numbers out of a tensor of ", program.values[program.reads[0].value].shape,
                ", and may branch on them; choose with where(), or take them out after the call");
}

}  // namespace

/// Shares a constant's array, so that nobody can change it in place. A write or an assignment then costs it an owner.
struct Recording::Capture {
    explicit Capture(Ref<Array> held) : array(std::move(held)) {
        // Past the counter's range it counts as one of the others, which at worst causes a further recording.
        is_counted = array->watching < 128;
        array->watching += is_counted ? 1 : 0;
    }
    Capture(const Capture&) = delete;
    Capture& operator=(const Capture&) = delete;
    ~Capture() { array->watching -= is_counted ? 1 : 0; }

    [[nodiscard]] std::int64_t others() const {
        return static_cast<std::int64_t>(array->refs.count()) - array->watching;
    }

    Ref<Array> array;
    bool is_counted;
    std::int64_t owners = 0;
    std::atomic<std::uint8_t> departures = array->departures.load();
};

/// Makes each slot that the function reads a further input of the trace, and notes what no step shows.
class Recording::Recorder final : public SideEffects {
public:
    explicit Recorder(Recording& recording) : recording_(recording) {}

    Tensors run(const CompiledCalls::Body& body, Tensors arguments, Tensors& results) {
        inputs_ = arguments;
        for (Tensor& x : arguments) {
            recording_.forward.inputs.push_back(follow(x));
            give_token(x);
        }
        Tensors traced = results = body(arguments);
        forward_steps = program_so_far().steps.size();
        for (const auto& [slot, claims, reassigned] : recording_.slots_) {
            if (before().buffers.contains(slot)) {
                recording_.written.push_back(slot);
                traced.push_back(slot->value);
            } else {
                require_unchanged(slot);
            }
        }
        for (std::size_t i = 0; i < inputs_.size(); ++i) {
            recording_.kinds.emplace_back(inputs_[i]);
            recording_.twins.push_back(first_twin(inputs_, i));
        }
        recording_.forward.results.resize(traced.size());
        try {
            if (recording_.obstacle.empty() && obstacle_in(program_so_far()).empty()) pull_back(results, traced);
        } catch (const Error& error) {
            recording_.met_error = true;
            on_obstacle(text("its backward pass fails: ", error.what()));
        }
        return traced;
    }

    std::size_t forward_steps = 0;
    /// The arrays that the call has made, or whose owners are watched already.
    std::unordered_set<const Array*> known;

private:
    struct StandIn {
        Tensor own, followed;
    };

    /// Adds the inputs' gradients to `traced`. The graph stays, in case the results have to serve as they are.
    void pull_back(const Tensors& results, Tensors& traced) {
        const auto is_input = [&](const Tensor& x) {
            return std::ranges::any_of(
                inputs_, [&](const Tensor& in) { return TensorAccess::edge(in) == TensorAccess::edge(x); });
        };
        Tensors outputs, seeds, wanted;
        for (std::size_t k = 0; k < results.size(); ++k) {
            if (!results[k].requires_grad()) continue;
            if (results[k].is_leaf() && !is_input(results[k])) return on_obstacle("a result is a variable; detach it");
            recording_.seeded.push_back(k);
            outputs.push_back(results[k]);
            recording_.backward.inputs.push_back(follow(seeds.emplace_back(generic_seed(results[k]))));
        }
        if (!std::ranges::all_of(boundary_of(outputs, mark_), is_input))
            return on_obstacle("a captured tensor needs a gradient; pass it as an argument, or make it a Parameter");
        std::vector<std::size_t> places;
        for (std::size_t i = 0; i < inputs_.size(); ++i) {
            if (inputs_[i].requires_grad() && recording_.twins[i] == i) {
                wanted.push_back(inputs_[i]);
                places.push_back(i);
            }
        }
        if (wanted.empty()) return;
        const NoGrad no_grad;
        for (auto place = places.begin(); const Tensor& gradient : grad_at_boundary(outputs, seeds, wanted, true)) {
            if (gradient.defined()) {
                traced.push_back(gradient);
                recording_.differentiated.push_back(*place);
            }
            ++place;
        }
    }

    const Tensor& stand_in_for(const std::shared_ptr<Slot>& slot) {
        const auto [entry, is_new] = stand_ins_.try_emplace(slot.get(), StandIn{slot->value, slot->value});
        if (is_new) {
            recording_.forward.inputs.push_back(follow(entry->second.followed));
            recording_.slots_.push_back({slot});
            inputs_.push_back(slot->value);
        }
        require_unchanged(slot);
        return is_same_tensor(slot->value, entry->second.own) ? entry->second.followed : slot->value;
    }
    void require_unchanged(const std::shared_ptr<Slot>& slot) {
        if (!is_same_tensor(slot->value, stand_ins_.at(slot.get()).own))
            on_obstacle("the function changes a parameter; do that outside it");
    }

    void on_slot_read(const std::shared_ptr<Slot>& slot, const Tensor*& shown) override {
        if (!is_followed(*shown) && !before().buffers.contains(slot)) shown = &stand_in_for(slot);
    }
    void on_slot_write(const std::shared_ptr<Slot>& slot) override {
        if (slot->kind != SlotKind::buffer) return on_obstacle("the function changes a parameter; do that outside it");
        if (before().buffers.contains(slot)) return;
        SideEffects::on_slot_write(slot);
        slot->value = stand_in_for(slot);
    }
    void give_token(const Tensor& x) const {
        if (is_followed(x) && TensorAccess::array(x).external.use_count() == 0)
            TensorAccess::array_ref(x)->external = recording_.token_;
    }
    void on_end(const OpEvent& op) override {
        std::ranges::for_each(op.outputs, [this](const Tensor& x) { give_token(x); });
    }
    void on_failure(const OpEvent& /*op*/) noexcept override { recording_.met_error = true; }
    void on_new_array(Array& array) override { known.insert(&array); }
    void on_open(OpEvent& op) override {
        for (const Tensor& x : op.inputs) {
            if (x.defined() && !is_followed(x) && known.insert(&TensorAccess::array(x)).second)
                recording_.captures_.push_back(std::make_shared<Capture>(TensorAccess::array_ref(x)));
        }
        if (op.details.node != 0 && op.details.node < mark_)
            on_obstacle("grad() inside it reaches back to before the call; take variable() of the argument first");
    }
    void on_tape_use(TapeUse use) override {
        recording_.takes_gradients_ |= use == TapeUse::grad;
        if (use == TapeUse::backward)
            on_obstacle("the function calls backward(); return the loss, and call it on that");
        if (use == TapeUse::rows)
            on_obstacle("a gradient comes as sparse rows; look them up outside, and pass them in");
    }
    void on_reliance(const std::function<bool()>& holds) override { recording_.reliances_.push_back(holds); }
    void on_obstacle(std::string_view what) override {
        if (recording_.obstacle.empty()) recording_.obstacle = what;
    }

    Recording& recording_;
    const std::uint64_t mark_ = mark_tape();
    Tensors inputs_;
    std::map<const Slot*, StandIn> stand_ins_;
};

InputKind::InputKind(const Tensor& x) : requires_grad(x.requires_grad()), is_leaf(x.is_leaf()) {
    if (x.defined()) value.emplace(x.shape(), x.dtype());
    if (x.defined() && !x.is_contiguous()) strides = x.strides();
}

Recording::Recording(const CompiledCalls::Body& body, const Tensors& arguments, Tensors& results)
    : is_nested_(nesting.differentiated) {
    Recorder recorder(*this);
    Program program = trace([&](const Tensors&) { return recorder.run(body, arguments, results); }, {}, {}).program;
    before = recorder.before();
    // A mode that the function sets for itself is none that it relies on.
    std::erase_if(reliances_, [](const auto& holds) { return !holds(); });
    for (auto& [slot, claims, reassigned] : slots_) {
        claims = slot->claim.use_count();
        reassigned = slot->reassigned;
    }
    const std::vector<bool> used = mark_dead_steps(program, true);
    if (obstacle.empty()) obstacle = obstacle_in(program);
    obstacle.empty() ? take_over(program, used, recorder) : captures_.clear();
}

/// Leaves out the dead steps. An op on constants is none at all: its output is a further constant.
void Recording::take_over(Program& program, const std::vector<bool>& used, const Recorder& recorder) {
    values = std::move(program.values);
    for (std::size_t i = 0; i < program.steps.size(); ++i) {
        if (program.steps[i].repeatable)
            (i < recorder.forward_steps ? forward : backward).steps.push_back(std::move(program.steps[i]));
    }
    for (std::size_t k = 0; const Use& use : program.results)
        (k < forward.results.size() ? forward.results[k++] : backward.results.emplace_back()) = use.value;
    for (std::size_t id = 0; TracedValue & value : values) {
        const Tensor own = std::exchange(value.constant, {});
        if (!used[id++] || !own.defined()) continue;
        // The program reads it through an array of its own, so that replays do not count as owners.
        const Ref<Array>& array = TensorAccess::array_ref(own);
        const auto& capture = captures_.emplace_back(
            std::make_shared<Capture>(array->base && recorder.known.contains(array.get()) ? array->base : array));
        value.constant = view(adopt(array->data, {}, own.dtype(), capture), Layout::of(own));
    }
}

void Recording::watch_captures() {
    for (const auto& capture : captures_) capture->owners = capture->others();
    std::erase_if(captures_, [](const auto& capture) { return capture->owners <= 0; });
}

bool Recording::is_stale() const {
    return std::ranges::any_of(captures_, [](const auto& capture) { return capture->others() < capture->owners; }) ||
           std::ranges::any_of(slots_, [](const SlotUse& use) {
               return use.slot->claim.use_count() < use.claims || use.slot->reassigned != use.reassigned;
           });
}

bool Recording::was_disturbed() const {
    return std::ranges::count_if(captures_, [](const auto& capture) {
               const std::uint8_t now = capture->array->departures;
               return capture->departures != now && capture->departures.exchange(now) != now;
           }) > 0;
}

Tensors Recording::inputs_of(Tensors arguments) const {
    arguments.reserve(kinds.size());
    for (const SlotUse& use : slots_) arguments.push_back(use.slot->value);
    return arguments;
}

bool Recording::fits(const Tensors& inputs) const {
    if (inputs.size() != kinds.size() || records_ != grad_enabled() || is_nested_ != nesting.differentiated)
        return false;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (InputKind(inputs[i]) != kinds[i]) return false;
        // One tensor may be passed for two that were apart, unless the function tells their gradients apart itself.
        if ((takes_gradients_ || twins[i] != i) && first_twin(inputs, i) != twins[i]) return false;
    }
    return std::ranges::all_of(reliances_, [](const auto& holds) { return holds(); });
}

bool Recording::equals(const Recording& other, const Tensors& inputs) const {
    if (!std::ranges::equal(slots_, other.slots_, {}, &SlotUse::slot, &SlotUse::slot)) return false;
    if (twins != other.twins) return true;  // Their gradients meet in other ways, so there is no telling.
    const auto same_value = [](const TracedValue& a, const TracedValue& b) {
        return a.shape == b.shape && a.dtype == b.dtype &&
               (!a.constant.defined() || have_same_bits(a.constant, b.constant));
    };
    const auto same_step = [](const TracedStep& a, const TracedStep& b) {
        return a.inputs == b.inputs && do_the_same(a, b);
    };
    const auto same_phase = [&](const Phase& a, const Phase& b) {
        return a.inputs == b.inputs && a.results == b.results && std::ranges::equal(a.steps, b.steps, same_step);
    };
    if (!same_phase(forward, other.forward) || !same_phase(backward, other.backward) ||
        !std::ranges::equal(values, other.values, same_value))
        return false;
    if (std::ranges::none_of(forward.steps, [](const TracedStep& step) { return step.state && !step.formula; }))
        return true;
    const auto results_of = [&](const Recording& recording) {
        const Replay replay;
        const NoGrad no_grad;
        return recording.interpret(inputs, true);
    };
    return std::ranges::equal(results_of(*this), results_of(other), have_same_bits);
}

Tensors Recording::interpret(const Tensors& inputs, bool with_gradients) const {
    PoolVector<Tensor> known;
    for (const TracedValue& value : values) known.push_back(value.constant);
    for (std::size_t i = 0; i < inputs.size(); ++i) known[forward.inputs[i]] = inputs[i];
    OpEvent call;
    Tensors results;
    const auto run = [&](const Phase& phase) {
        for (const TracedStep& step : phase.steps) {
            const GradMode mode(step.records && grad_enabled());
            for (const auto& [id, keeps_history] : step.inputs)
                call.inputs.push_back(keeps_history ? known[id] : known[id].detach());
            const Tensors outputs = run_step(step, call);
            for (std::size_t k = 0; k < step.outputs.size(); ++k) known[step.outputs[k]] = outputs[k];
            known[0] = {};
        }
        for (const ValueId id : phase.results) results.push_back(known[id]);
    };
    run(forward);
    if (!with_gradients) return results;
    for (const ValueId id : backward.inputs) known[id] = generic_seed(allocate(values[id].shape, values[id].dtype));
    run(backward);
    return results;
}

Tensors run_step(const TracedStep& step, OpEvent& call) {
    call.attributes = step.attributes;
    call.details.state = step.state;
    Tensors outputs = step.definition->run(call);
    call.inputs.clear();
    outputs.resize(step.outputs.size());
    return outputs;
}

bool do_the_same(const TracedStep& a, const TracedStep& b) {
    const auto same_attribute = [](const OpAttribute& p, const OpAttribute& q) {
        const double *const x = std::get_if<double>(&p.value), *const y = std::get_if<double>(&q.value);
        return x && y ? std::bit_cast<std::uint64_t>(*x) == std::bit_cast<std::uint64_t>(*y) : p.value == q.value;
    };
    const auto formula_of = [](const TracedStep& step) {
        const FormulaUse use = step.formula ? *static_cast<const FormulaUse*>(step.formula.get()) : FormulaUse();
        return std::pair(use.formula.best, std::bit_cast<std::array<std::uint64_t, 3>>(use.constants));
    };
    return a.definition->run == b.definition->run && a.name == b.name && formula_of(a) == formula_of(b) &&
           std::ranges::equal(a.attributes, b.attributes, same_attribute);
}

bool have_same_bits(const Tensor& a, const Tensor& b) {
    if (InputKind(a).value != InputKind(b).value) return false;
    if (!a.defined() || a.empty() || (raw<void>(a) == raw<void>(b) && a.strides() == b.strides())) return true;
    return std::memcmp(raw<void>(packed(a)), raw<void>(packed(b)), static_cast<std::size_t>(a.nbytes())) == 0;
}

}  // namespace spool::detail
