// A tracer watches the thread's ops, and writes one program. Nested traces have one each, and share their marks.
//
// A tracer knows a value by its mark, and a constant, which it keeps alive, by its array. While a step is open,
// whatever runs is its kernel, and each array made meanwhile is hidden unless the op gives it as an output or a note.
// A hidden value that is used later, or a value that is touched outside a step, is noticed and never taken for a
// constant. So a program is either complete, or says that it is not.
#include <unordered_map>
#include <unordered_set>

#include "common.hpp"

namespace spool::detail {
namespace {

class Tracer;
thread_local std::vector<Tracer*> tracers;  // Outermost first.

std::uint64_t node_of(const Tensor& x) { return x.requires_grad() ? x.graph_node().number() : 0; }

class Tracer final : Watcher {
public:
    explicit Tracer(const TraceOptions& options) : options_(options) { tracers.push_back(this); }
    ~Tracer() override { tracers.pop_back(); }

    [[nodiscard]] const Program& program() const { return program_; }
    [[nodiscard]] bool knows(const Tensor& x) const { return entry_of(x) != 0; }

    ValueId add_input(Tensor& x) {
        mark_anew(x, 0, 0);
        return add_marked(x, Follows::input);
    }

    void add_slot(const Tensor& x) { kept_[&TensorAccess::array(x)] = add_value(x, Follows::slot); }

    Program finish(const Tensors& results) {
        for (const Tensor& result : results) program_.results.push_back(use_of(result));
        for (const Mark mark : marks_.used_elsewhere()) {
            if (follows_inputs(entry_of(mark))) obstruct("work on another thread");
        }
        if (has_drawn_ && default_generator() != generator_) obstruct("a change of the generator");
        return std::move(program_);
    }

private:
    struct OpenOp {
        std::string_view within;
        std::uint32_t first_mark = 0;
        /// Whether it is one of Spool's own ops, or a derivative. A read there is no branch of the function's.
        bool is_inner = false;
        bool built_in = false;
        bool has_followed_input = false;
        /// Whether no history leads from it to before the trace, but only to variables that were made since.
        bool is_local = true;
    };

    /// For each value, the place on the tape that it was made with, and the last step that may touch it.
    struct Origin {
        std::uint64_t node = 0;
        std::uint32_t output = 0;
        std::size_t allowed_in = 0;
    };

    // The life of an op.

    void on_open(OpEvent& op) override {
        const Definition* const definition = op.details.definition;
        const bool draws = options_.follows_draws && definition && definition->effects.draws;
        if (!hides()) {
            if (!enter(op, draws)) return;
            if (draws && default_generator() != generator_) obstruct("a change of the generator");
            open_step(op);
        } else if (!op.details.node) {
            for (const Tensor& x : op.inputs) check_allowed(entry_of(x));
        }
        if (draws) follows_ = Follows::input;
        op.details.stands_in |= options_.stand_ins;
    }

    /// Lists an op as open, and tells whether it is a step.
    bool enter(const OpEvent& op, bool draws) {
        open_.resize(op.depth);
        OpenOp opened{.within = !open_.empty() && open_.back().built_in ? open_.back().within : op.name,
                      .first_mark = marks_.count(),
                      .is_inner = op.details.built_in || op.details.node,
                      .built_in = op.details.built_in};
        for (const Tensor& x : op.inputs) {
            opened.has_followed_input |= knows(x);
            opened.is_local = opened.is_local && (!grad_enabled() || is_local(x));
        }
        open_.push_back(opened);
        look_ = options_.look ? options_.look(op) : Look::usual;
        return (look_ != Look::usual || is_primitive(op)) &&
               (opened.has_followed_input || draws || options_.follows_constants);
    }

    void open_step(const OpEvent& op) {
        TracedStep step{.name = op.name,
                        .within = open_.back().within,
                        .definition = op.details.definition,
                        .attributes = op.attributes,
                        .state = op.details.state,
                        .block = traced_block,
                        .records = grad_enabled(),
                        .repeatable = is_primitive(op)};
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

    void on_parts(const OpEvent& op) override {
        if (!wants_notes(op)) return;
        // Whatever the op has made so far stays hidden, in a step that has no outputs.
        program_.steps.back() = {.name = op.name, .within = open_.back().within};
        step_depth_.reset();
    }

    void on_note(const OpEvent& op, Tensor& saved) override {
        show(op, {&saved, 1}, [&](Tracer* each) { return each->wants_notes(op); }, &Tracer::add_note);
    }

    void on_results(const OpEvent& op, std::span<Tensor> outputs, bool records) override {
        show(op, outputs, [&](Tracer* each) { return each->wants_outputs(op, outputs, records); }, &Tracer::add_output);
    }

    /// Marks each of `tensors`, and adds it to the tracers that want it. The outermost one does that for all.
    void show(const OpEvent& op, std::span<Tensor> tensors, const auto& wants, void (Tracer::*add)(const Tensor&)) {
        if (!own_marks_) return;
        boost::container::small_vector<Tracer*, 4> takers;
        std::ranges::copy_if(tracers, std::back_inserter(takers), wants);
        if (takers.empty()) return;
        const std::uint32_t first = takers[0]->open_[op.depth].first_mark, end = marks_.count();
        for (Tensor& x : tensors) {
            const bool is_taken = std::ranges::any_of(takers, [&](Tracer* each) { return each->entry_of(x) > 0; });
            mark_anew(x, is_taken ? end : first, end);
            for (Tracer* const each : takers) (each->*add)(x);
        }
    }

    [[nodiscard]] bool wants_notes(const OpEvent& op) const { return is_step(op) && look_ == Look::usual; }

    /// Whether the op's outputs, which it may be about to record, become values here.
    bool wants_outputs(const OpEvent& op, std::span<const Tensor> outputs, bool records) {
        if (hides()) return is_step(op);
        if (op.depth >= std::ssize(open_)) return false;
        open_.resize(op.depth + 1);
        // An op with a derivative of its own is more than the ops inside it.
        const auto is_followed = [this](const Tensor& x) { return knows(x); };
        return records && (open_.back().has_followed_input || std::ranges::any_of(outputs, is_followed));
    }

    void add_note(const Tensor& x) { notes_.push_back(add_marked(x, follows_, program_.steps.size() - 1)); }

    void add_output(const Tensor& x) {
        if (!hides()) return void(add_opaque(x, open_.back().within));
        TracedStep& step = program_.steps.back();
        if (look_ == Look::away)
            return set_entry(TensorAccess::array(x).mark, static_cast<std::int32_t>(step.inputs[0].value));
        step.outputs.push_back(add_marked(x, follows_, program_.steps.size() - 1));
    }

    void on_end(const OpEvent& op) override {
        if ((hides() && !is_step(op)) || op.depth >= std::ssize(open_)) return;
        const bool is_local = open_[op.depth].is_local;
        open_.resize(op.depth);
        if (op.details.node) return;
        if (!op.details.built_in && !program_.reads.empty()) program_.reading_op = op.name;
        // A composition's outputs are those of the ops in it, which may reach further than its own inputs.
        for (const Tensor& x : op.outputs) {
            if (is_local && is_primitive(op) && x.requires_grad()) local_nodes_.insert(node_of(x));
        }
        if (!hides()) return;
        step_depth_.reset();
        if (look_ == Look::away) return program_.steps.pop_back();
        TracedStep& step = program_.steps.back();
        for (std::size_t k = 0; k < op.outputs.size(); ++k) {
            if (step.outputs[k] == 0) continue;
            origins_[step.outputs[k]].node = node_of(op.outputs[k]);
            origins_[step.outputs[k]].output = TensorAccess::edge(op.outputs[k]).output;
        }
        step.formula = op.details.formula;
        step.outputs.insert(step.outputs.end(), notes_.begin(), notes_.end());
        if (step.definition && step.definition->effects.draws) {
            step.repeatable = std::exchange(generator_, default_generator()) != generator_;  // If not, it has its own.
            has_drawn_ = true;
        }
    }

    void on_failure(const OpEvent& op) noexcept override {
        if (hides() && !is_step(op)) return;
        open_.resize(std::min<std::size_t>(open_.size(), op.depth));
        if (!hides()) return;
        // If the function goes on, it has caught the error, and so has branched on whatever caused it.
        if (follows_ == Follows::input) obstruct("a caught error");
        program_.steps.back() = {.name = op.name, .within = op.name};
        step_depth_.reset();
    }

    static bool is_primitive(const OpEvent& op) { return op.details.definition && op.details.definition->run; }
    [[nodiscard]] bool is_step(const OpEvent& op) const { return step_depth_ == op.depth; }
    /// Whether an array that is made now belongs to a kernel.
    [[nodiscard]] bool hides() const { return step_depth_.has_value(); }
    [[nodiscard]] bool keeps_inputs() const override { return false; }

    // What no step shows.

    void on_new_array(Array& array) override {
        if (!hides()) return;
        if (!array.mark) array.mark = marks_.take();
        set_entry(array.mark, hidden_entry());
    }

    void on_access(const Array& array, Access access) override {
        const std::int32_t entry = entry_of(array.mark);
        if (hides()) return check_allowed(entry);
        if (!follows_inputs(entry)) return;
        const bool is_inner = !open_.empty() && open_.back().is_inner;
        if (is_inner || entry < 0) return obstruct(is_inner ? open_.back().within : program_.steps[-1 - entry].within);
        const auto id = static_cast<ValueId>(entry);
        const std::size_t next_step = program_.steps.size();
        PoolVector<Read>& reads = program_.reads;
        if (reads.empty() || reads.back().value != id || reads.back().next_step != next_step) {
            if (access == Access::kernel) return obstruct("a kernel");  // A write copies only what it has just read.
            reads.push_back({id, next_step, 0});
        }
        reads.back().picked += access == Access::one_element ? 1 : 0;
    }

    void on_tape_use(TapeUse use) override {
        if (use == TapeUse::hook) obstruct("a hook");
        if (use == TapeUse::cell) obstruct("a write to a gradient");
    }

    void check_allowed(std::int32_t entry) {
        const bool is_allowed =
            entry < 0 ? entry == hidden_entry() : origins_[entry].allowed_in == program_.steps.size();
        if (is_allowed || look_ != Look::usual || !follows_inputs(entry)) return;
        if (!program_.steps.back().definition->effects.reuses) obstruct(program_.steps.back().within);
    }

    void obstruct(std::string_view cause) {
        if (program_.obstacle.empty()) program_.obstacle = cause;
    }

    // Marks and values.

    /// Gives `x` a mark that no older value has. An array that others hold keeps its mark, and `x` becomes a view of
    /// it, unless its mark is from `first` up to `end`: then the op made it, and only its own derivative holds it too.
    void mark_anew(Tensor& x, std::uint32_t first, std::uint32_t end) {
        if (!x.defined()) return;
        Ref<Array>& array = TensorAccess::array_ref(x);
        const Mark old = array->mark;
        if (!array->refs.is_one() && !(marks_.owns(old) && old.number >= first && old.number < end)) {
            const Replace<bool> unwatched(observed, false);
            array = TensorAccess::array_ref(view(x, x.shape(), x.strides()));
        }
        array->mark = marks_.take();
        for (Tracer* const each : tracers) {  // The new mark stands for what the old one does.
            const std::int32_t entry = each->entry_of(old);
            if (entry != 0 || each->hides()) each->set_entry(array->mark, entry != 0 ? entry : each->hidden_entry());
        }
    }

    /// A value's id if positive, and 0 for an unknown array. One that is hidden in step `i` has `-1 - i`.
    [[nodiscard]] std::int32_t entry_of(Mark mark) const {
        const std::uint32_t index = mark.number - first_mark_;
        return marks_.owns(mark) && index < entries_.size() ? entries_[index] : 0;
    }
    [[nodiscard]] std::int32_t entry_of(const Tensor& x) const {
        return x.defined() ? entry_of(TensorAccess::array(x).mark) : 0;
    }
    [[nodiscard]] std::int32_t hidden_entry() const { return -static_cast<std::int32_t>(program_.steps.size()); }

    void set_entry(Mark mark, std::int32_t entry) {
        entries_.resize(marks_.count() - first_mark_);
        entries_[mark.number - first_mark_] = entry;
    }

    [[nodiscard]] bool follows_inputs(std::int32_t entry) const {
        return entry < 0 || program_.values[entry].follows == Follows::input;
    }

    [[nodiscard]] bool is_local(const Tensor& x) const {
        const std::uint64_t node = node_of(x);
        return node == 0 || (node > first_node_ && (x.is_leaf() || local_nodes_.contains(node)));
    }

    ValueId add_value(const Tensor& x, Follows follows, std::optional<std::size_t> step = {}) {
        TracedValue& value = program_.values.emplace_back();
        if (x.defined()) {
            value.shape = x.shape();
            value.dtype = x.dtype();
        }
        value.follows = follows;
        value.step = step;
        if (follows == Follows::nothing) value.constant = x;
        origins_.push_back({node_of(x), TensorAccess::edge(x).output, hides() ? program_.steps.size() : 0});
        return static_cast<ValueId>(origins_.size() - 1);
    }

    /// `x` has a new mark.
    ValueId add_marked(const Tensor& x, Follows follows, std::optional<std::size_t> step = {}) {
        if (!x.defined()) return 0;
        const ValueId id = add_value(x, follows, step);
        set_entry(TensorAccess::array(x).mark, static_cast<std::int32_t>(id));
        return id;
    }

    /// A value that no step can make again.
    ValueId add_opaque(const Tensor& x, std::string_view maker) {
        const ValueId id = add_marked(x, Follows::input, program_.steps.size());
        program_.steps.push_back({.name = maker, .within = maker, .outputs = {id}});
        return id;
    }

    Use use_of(const Tensor& x) {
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

    const TraceOptions& options_;
    std::optional<Marks> own_marks_;
    Marks& marks_ = tracers.empty() ? own_marks_.emplace() : tracers.front()->marks_;
    const std::uint32_t first_mark_ = marks_.count();
    const std::uint64_t first_node_ = mark_tape();
    Program program_;
    PoolVector<std::int32_t> entries_;  // By mark.
    PoolVector<Origin> origins_{1};     // By value.
    std::unordered_map<const Array*, ValueId, std::hash<const Array*>, std::equal_to<>,
                       PoolAllocator<std::pair<const Array* const, ValueId>>>
        kept_;
    std::unordered_set<std::uint64_t, std::hash<std::uint64_t>, std::equal_to<>, PoolAllocator<std::uint64_t>>
        local_nodes_;
    PoolVector<OpenOp> open_;  // By depth.

    std::optional<int> step_depth_;  // That of the open step, which is the last of the program.
    Look look_ = Look::usual;
    Follows follows_ = Follows::nothing;
    PoolVector<ValueId> notes_;
    Generator generator_ = default_generator();  // As the last draw left it.
    bool has_drawn_ = false;
};

}  // namespace

Traced trace(const std::function<Tensors(const Tensors&)>& function, Tensors inputs, const std::vector<bool>& followed,
             const TraceOptions& options) {
    Tracer tracer(options);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (followed[i]) tracer.add_input(inputs[i]);
    }
    for (const Tensor& slot : options.slots) tracer.add_slot(slot);
    Tensors results = function(inputs);
    return {tracer.finish(results), std::move(results)};
}

bool is_tracing() { return !tracers.empty(); }
ValueId follow(Tensor& x) { return tracers.front()->add_input(x); }
bool is_followed(const Tensor& x) { return tracers.front()->knows(x); }
const Program& program_so_far() { return tracers.front()->program(); }

}  // namespace spool::detail
