#include "program/builder.hpp"

namespace spool::detail {
namespace {

std::uint64_t node_of(const Tensor& x) { return x.requires_grad() ? x.graph_node().number() : 0; }

}  // namespace

ProgramBuilder::ProgramBuilder(const Marks& marks, const TraceOptions& options) : marks_(marks), options_(options) {}

std::int32_t ProgramBuilder::entry_of(Mark mark) const {
    const std::uint32_t index = mark.number - first_mark_;
    return marks_.owns(mark) && index < entries_.size() ? entries_[index] : 0;
}

std::int32_t ProgramBuilder::entry_of(const Tensor& x) const {
    return x.defined() ? entry_of(TensorAccess::array(x).mark) : 0;
}

void ProgramBuilder::set_entry(Mark mark, std::int32_t entry) {
    entries_.resize(marks_.count() - first_mark_);
    entries_[mark.number - first_mark_] = entry;
}

bool ProgramBuilder::follows_inputs(std::int32_t entry) const {
    return entry < 0 || program_.values[entry].follows == Follows::input;
}

bool ProgramBuilder::is_local(const Tensor& x) const {
    const std::uint64_t node = node_of(x);
    return node == 0 || (node > first_node_ && (x.is_leaf() || local_nodes_.contains(node)));
}

void ProgramBuilder::hide(Mark mark) { set_entry(mark, -static_cast<std::int32_t>(program_.steps.size())); }

void ProgramBuilder::pass_on(Mark from, Mark to) {
    if (const std::int32_t entry = entry_of(from)) return set_entry(to, entry);
    if (hides()) hide(to);
}

void ProgramBuilder::obstruct(std::string_view cause) {
    if (program_.obstacle.empty()) program_.obstacle = cause;
}

ValueId ProgramBuilder::add_value(const Tensor& x, Follows follows, std::optional<std::size_t> step) {
    TracedValue& value = program_.values.emplace_back();
    if (x.defined()) value.shape = x.shape(), value.dtype = x.dtype();
    value.follows = follows;
    value.step = step;
    if (follows == Follows::nothing) value.constant = x;
    origins_.push_back({.allowed_in = hides() ? program_.steps.size() : 0});
    const auto id = static_cast<ValueId>(origins_.size() - 1);
    place_on_tape(id, x);
    return id;
}

ValueId ProgramBuilder::add_marked(const Tensor& x, Follows follows, std::optional<std::size_t> step) {
    if (!x.defined()) return 0;
    const ValueId id = add_value(x, follows, step);
    set_entry(TensorAccess::array(x).mark, static_cast<std::int32_t>(id));
    return id;
}

ValueId ProgramBuilder::add_opaque(const Tensor& x, std::string_view maker) {
    const ValueId id = add_marked(x, Follows::input, program_.steps.size());
    program_.steps.push_back({.name = maker, .within = maker, .outputs = {id}});
    return id;
}

void ProgramBuilder::place_on_tape(ValueId id, const Tensor& x) {
    origins_[id].node = node_of(x);
    origins_[id].output = TensorAccess::edge(x).output;
}

void ProgramBuilder::add_slot(const Tensor& x) { kept_[&TensorAccess::array(x)] = add_value(x, Follows::slot); }

Use ProgramBuilder::use_of(const Tensor& x) {
    if (!x.defined() && !x.requires_grad()) return {};
    const auto is_its_own = [&](ValueId id) {
        return origins_[id].node == node_of(x) && origins_[id].output == TensorAccess::edge(x).output;
    };
    const std::int32_t entry = entry_of(x);
    if (entry < 0) return {add_opaque(x, program_.steps[-1 - entry].within), true};
    const bool has_history = grad_enabled() && !is_local(x);
    if (const auto id = static_cast<ValueId>(entry)) {
        if (has_history && !is_its_own(id)) obstruct("a change of history");
        return {id, has_history};
    }
    if (!x.defined()) return {add_value(x, Follows::nothing), has_history};
    ValueId& id = kept_[&TensorAccess::array(x)];
    if (id == 0 || (has_history && program_.values[id].follows == Follows::nothing && !is_its_own(id)))
        id = add_value(x, Follows::nothing);
    return {id, has_history};
}

void ProgramBuilder::check_allowed(std::int32_t entry) {
    const std::size_t step = program_.steps.size();
    const bool is_allowed = entry < 0 ? static_cast<std::size_t>(-entry) == step : origins_[entry].allowed_in == step;
    if (is_allowed || look_ != Look::usual || !follows_inputs(entry)) return;
    if (!program_.steps.back().definition->effects.reuses) obstruct(program_.steps.back().within);
}

void ProgramBuilder::open(OpEvent& op) {
    const Definition* const definition = op.details.definition;
    const bool draws = options_.follows_draws && definition && definition->effects.draws;
    if (hides()) {
        if (draws) follows_ = Follows::input;
        if (!op.details.node) std::ranges::for_each(op.inputs, [this](const Tensor& x) { check_allowed(entry_of(x)); });
        op.details.stands_in |= options_.stand_ins;
        return;
    }
    open_.resize(op.depth);
    OpenOp opened{.within = !open_.empty() && open_.back().built_in ? open_.back().within : op.name,
                  .is_inner = op.details.built_in || op.details.node,
                  .built_in = op.details.built_in};
    for (const Tensor& x : op.inputs) {
        opened.has_followed_input |= entry_of(x) != 0;
        opened.is_local = opened.is_local && (!grad_enabled() || is_local(x));
    }
    open_.push_back(opened);
    look_ = options_.look ? options_.look(op) : Look::usual;
    if (look_ == Look::usual && !(definition && definition->run)) return;
    if (!opened.has_followed_input && !draws && !options_.follows_constants) return;
    if (draws && default_generator() != generator_) obstruct("a change of the generator");
    open_step(op);
    if (draws) follows_ = Follows::input;
    op.details.stands_in |= options_.stand_ins;
}

void ProgramBuilder::open_step(const OpEvent& op) {
    TracedStep step{.name = op.name,
                    .within = open_.back().within,
                    .definition = op.details.definition,
                    .attributes = op.attributes,
                    .state = op.details.state,
                    .block = traced_block,
                    .records = grad_enabled(),
                    .repeatable = op.details.definition && op.details.definition->run};
    if (!op.details.built_in) {  // A user's names for attributes may not outlive the call.
        for (OpAttribute& attribute : step.attributes) attribute.name = OpName(std::string(attribute.name));
    }
    follows_ = Follows::nothing;
    for (const Tensor& x : op.inputs)
        follows_ = std::max(follows_, program_.values[step.inputs.emplace_back(use_of(x)).value].follows);
    program_.steps.push_back(std::move(step));
    for (const Use& use : program_.steps.back().inputs) origins_[use.value].allowed_in = program_.steps.size();
    step_depth_ = op.depth;
    notes_.clear();
}

void ProgramBuilder::look_inside(const OpEvent& op) {
    if (!wants_notes(op)) return;
    // Whatever the op has made so far stays hidden, in a step that has no outputs.
    program_.steps.back() = {.name = op.name, .within = open_.back().within};
    step_depth_.reset();
}

bool ProgramBuilder::wants_outputs(const OpEvent& op, std::span<const Tensor> outputs, bool records) {
    if (hides()) return is_step(op);
    if (op.depth >= std::ssize(open_)) return false;
    open_.resize(op.depth + 1);
    // An op with a derivative of its own is more than the ops inside it.
    const auto is_followed = [this](const Tensor& x) { return entry_of(x) != 0; };
    return records && (open_.back().has_followed_input || std::ranges::any_of(outputs, is_followed));
}

void ProgramBuilder::add_output(const Tensor& x) {
    if (!hides()) return void(add_opaque(x, open_.back().within));
    TracedStep& step = program_.steps.back();
    if (look_ == Look::away)
        return set_entry(TensorAccess::array(x).mark, static_cast<std::int32_t>(step.inputs[0].value));
    step.outputs.push_back(add_marked(x, follows_, program_.steps.size() - 1));
}

void ProgramBuilder::add_note(const Tensor& x) { notes_.push_back(add_marked(x, follows_, program_.steps.size() - 1)); }

void ProgramBuilder::close(const OpEvent& op) {
    if ((hides() && !is_step(op)) || op.depth >= std::ssize(open_)) return;
    const bool is_local = open_[op.depth].is_local;
    open_.resize(op.depth);
    if (op.details.node) return;
    if (!op.details.built_in && !program_.reads.empty()) program_.reading_op = op.name;
    // A composition's outputs are those of the ops in it, which may reach further than its own inputs.
    const bool is_primitive = op.details.definition && op.details.definition->run;
    for (const Tensor& x : op.outputs) {
        if (is_local && is_primitive && x.requires_grad()) local_nodes_.insert(node_of(x));
    }
    if (!hides()) return;
    step_depth_.reset();
    if (look_ == Look::away) return program_.steps.pop_back();
    TracedStep& step = program_.steps.back();
    for (std::size_t k = 0; k < op.outputs.size(); ++k) {
        if (step.outputs[k] != 0) place_on_tape(step.outputs[k], op.outputs[k]);
    }
    step.formula = op.details.formula;
    step.outputs.insert(step.outputs.end(), notes_.begin(), notes_.end());
    if (step.definition && step.definition->effects.draws) {
        step.repeatable = std::exchange(generator_, default_generator()) != generator_;  // If not, it has its own.
        has_drawn_ = true;
    }
}

void ProgramBuilder::fail(const OpEvent& op) {
    if (hides() && !is_step(op)) return;
    open_.resize(std::min<std::size_t>(open_.size(), op.depth));
    if (!hides()) return;
    // If the function goes on, it has caught the error, and so has branched on whatever caused it.
    if (follows_ == Follows::input) obstruct("a caught error");
    program_.steps.back() = {.name = op.name, .within = op.name};
    step_depth_.reset();
}

void ProgramBuilder::access(const Array& array, Access access) {
    const std::int32_t entry = entry_of(array.mark);
    if (hides()) return check_allowed(entry);
    if (!follows_inputs(entry)) return;
    const bool is_inner = !open_.empty() && open_.back().is_inner;
    if (is_inner || entry < 0) return obstruct(is_inner ? open_.back().within : program_.steps[-1 - entry].within);
    const auto id = static_cast<ValueId>(entry);
    PoolVector<Read>& reads = program_.reads;
    const bool repeats = !reads.empty() && reads.back().value == id && reads.back().next_step == program_.steps.size();
    if (access == Access::kernel) return repeats ? void() : obstruct("a kernel");  // A write copies what it has read.
    if (!repeats) reads.push_back({id, program_.steps.size(), 0});
    reads.back().picked += access == Access::one_element ? 1 : 0;
}

Program ProgramBuilder::finish(const Tensors& results) {
    for (const Tensor& result : results) program_.results.push_back(use_of(result));
    for (const Mark mark : marks_.used_elsewhere()) {
        if (follows_inputs(entry_of(mark))) obstruct("work on another thread");
    }
    if (has_drawn_ && default_generator() != generator_) obstruct("a change of the generator");
    return std::move(program_);
}

}  // namespace spool::detail
