// The tracer follows the mapped inputs through the ops that a function calls, down to the smallest. Where it loses the
// thread, as in what a kernel saves for its derivative, it marks the value as opaque. That matters only if a result
// needs the value: the function must then run in a loop.
#include <algorithm>
#include <spool/detail/fail.hpp>
#include <spool/detail/nesting.hpp>
#include <spool/detail/pool.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/subgraph.hpp>
#include <spool/detail/watcher.hpp>
#include <spool/graph.hpp>
#include <spool/random.hpp>
#include <unordered_map>

#include "vmap/program.hpp"
#include "vmap/rules.hpp"

namespace spool::detail {
namespace {

template <class Key, class Value>
using PoolMap =
    std::unordered_map<Key, Value, std::hash<Key>, std::equal_to<>, PoolAllocator<std::pair<const Key, Value>>>;

std::uint64_t node_of(const Tensor& x) { return x.graph_node().number(); }

class Tracer final : Watcher {
public:
    explicit Tracer(Draws draws) : draws_(draws) {}

    void add_input(const Tensor& x) { name(x, add_value({})); }

    Program finish(Tensors results) {
        if (!branch_.empty() && obstacle_.empty()) {
            fail("vmap: the function takes a mapped value, ", branch_,
                 ", out of its tensor, and might branch on it; "
                 "choose with where(), or write a loop");
        }
        Program program;
        program.sample_results = std::move(results);
        program.obstacle = obstacle_;
        for (const Tensor& result : program.sample_results) program.results.push_back(use_of(result));
        program.value_count = static_cast<int>(values_.size());
        std::vector<bool> needed(values_.size());
        const auto need = [&](const Use& use) {
            if (use.value == unmapped) return;
            needed[use.value] = true;
            if (program.obstacle.empty()) program.obstacle = values_[use.value].opaque_in;
        };
        std::ranges::for_each(program.results, need);
        program.steps.reserve(steps_.size());
        for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
            const auto outputs = needed.begin() + step->first_output;
            if (std::none_of(outputs, outputs + std::ssize(step->call.outputs), std::identity())) continue;
            std::ranges::for_each(step->inputs, need);
            program.steps.push_back(std::move(*step));
        }
        std::ranges::reverse(program.steps);
        return program;
    }

private:
    struct Value {
        /// If not empty, the op that made the value in a way that cannot be repeated.
        std::string_view opaque_in;
        /// Kept alive, so that no address is used twice and no write is in place.
        Tensor tensor{};
    };

    struct NodeFacts {
        /// Whether its history reaches back to before the trace. If not, it ends at variables made for this sample.
        bool connected = false;
        bool opaque = false;
        int first_value = unmapped;  ///< The number of its first output, if it is mapped.
    };

    struct OpenOp {
        std::string_view name;
        int depth;
        int first_value;
        /// It has a mapped value at hand, so what it computes outside ops may depend on one.
        bool mapped;
        bool repeatable;
        /// It has seen such a value's numbers, so the ops that it calls may differ between samples.
        bool branches = false;
        Generator generator = default_generator();
    };

    /// In `by_array_`: made in a mapped op, and not by one of the ops in it.
    static constexpr int unexplained = -2;

    int add_value(std::string_view opaque_in) {
        values_.push_back({opaque_in});
        return static_cast<int>(values_.size()) - 1;
    }

    void name(const Tensor& x, int value) {
        if (!x.defined()) return;
        values_[value].tensor = x;
        by_array_[&TensorAccess::array(x)] = value;
        const Edge& edge = TensorAccess::edge(x);
        if (!edge || x.is_leaf()) return;
        NodeFacts& node = nodes_[node_of(x)];
        node.first_value = value - static_cast<int>(edge.output);
        node.opaque |= !values_[value].opaque_in.empty();
    }

    [[nodiscard]] bool is_connected(const Tensor& x) const {
        if (!x.requires_grad()) return false;
        const auto node = nodes_.find(node_of(x));
        return node_of(x) < mark_ || (node != nodes_.end() && node->second.connected);
    }

    /// A value is known by its array. It keeps its history only where it still has the one that it was made with.
    [[nodiscard]] int find(const Tensor& x) const {
        const auto found = x.defined() ? by_array_.find(&TensorAccess::array(x)) : by_array_.end();
        return found == by_array_.end() ? unmapped : found->second;
    }

    Use use_of(const Tensor& x) {
        int value = find(x);
        if (value == unexplained) name(x, value = add_value(open_.empty() ? "a kernel" : open_.back().name));
        if (value == unmapped) return {unmapped, is_connected(x)};
        const Edge& edge = TensorAccess::edge(x);
        if (!edge || edge == TensorAccess::edge(values_[value].tensor)) return {value, static_cast<bool>(edge)};
        if (x.is_leaf()) return {value, false};  // `variable` has cut the history.
        // An op's saved output, whose array `on_result` has since replaced.
        const auto node = nodes_.find(node_of(x));
        const int output = node == nodes_.end() || node->second.first_value == unmapped
                               ? unmapped
                               : node->second.first_value + static_cast<int>(edge.output);
        if (output >= 0 && output < std::ssize(values_) && edge == TensorAccess::edge(values_[output].tensor))
            return {output, true};
        return {add_value("a change of history"), true};
    }

    void on_begin(const OpEvent& op) override {
        while (!open_.empty() && open_.back().depth >= op.depth) open_.pop_back();  // Those threw.
        if (shape_follows_last_input(op) && find(op.inputs.back()) != unmapped) refuse_varying_shape(op.name);
        OpenOp open{.name = op.name,
                    .depth = op.depth,
                    .first_value = static_cast<int>(values_.size()),
                    .mapped = std::ranges::any_of(op.inputs, [this](const Tensor& x) { return find(x) != unmapped; }),
                    .repeatable = op.details.rules.again != nullptr};
        if (const auto node = nodes_.find(op.details.node); node != nodes_.end()) {
            open.mapped |= node->second.first_value != unmapped;
            open.branches = node->second.opaque;
        }
        open_.push_back(open);
    }

    void on_new_array(const Array& array) override {
        if (!open_.empty() && open_.back().mapped) {
            by_array_[&array] = unexplained;
        } else {
            by_array_.erase(&array);
        }
    }

    void on_constant(const Tensor& x) override { by_array_.erase(&TensorAccess::array(x)); }

    /// An op may hand its input's array on for this sample alone. From here on, the two must be told apart.
    void on_result(Tensor& x) override {
        if (open_.empty() || !open_.back().mapped || !(open_.back().repeatable || open_.back().branches)) return;
        if (const int value = find(x); !x.defined() || value == unexplained || value >= open_.back().first_value)
            return;
        Tensor twin = view(x, x.shape(), x.strides());
        TensorAccess::array_ref(x) = TensorAccess::array_ref(twin);
    }

    void on_end(const OpEvent& op) override {
        while (!open_.empty() && open_.back().depth > op.depth) open_.pop_back();
        if (open_.empty()) return;
        const OpenOp open = open_.back();
        note_connection(op);
        const bool draws = draws_ == Draws::separate && draws_random_numbers(op);
        if (!open.mapped && !draws) {
            open_.pop_back();
            return;
        }
        if (open.branches) {
            for (int inner = open.first_value; inner < std::ssize(values_); ++inner) spoil(inner, op.name);
        }
        // A custom op computes its value before it is recorded. To read its inputs for that was no branch.
        if (!op.details.built_in && !op.details.node && !branch_.empty()) obstacle_ = op.name;
        if (op.details.node) {
            end_derivative(op, open);
        } else if (draws || open.branches || (open.repeatable && has_batching_rule(op)) ||
                   !std::ranges::all_of(op.outputs, [&](const Tensor& x) { return is_explained(x); })) {
            const bool repeatable = draws ? open.generator != default_generator() : open.repeatable;
            repeatable ? add_step(op, draws) : add_opaque(op);
        }
        open_.pop_back();
        if (!open_.empty()) open_.back().mapped = true;
    }

    void note_connection(const OpEvent& op) {
        if (op.details.node) return;
        if (std::ranges::none_of(op.inputs, [this](const Tensor& x) { return is_connected(x); })) return;
        for (const Tensor& output : op.outputs) {
            if (output.requires_grad()) nodes_[node_of(output)].connected = true;
        }
    }

    /// Whether the ops so far made an op's output, history and all.
    [[nodiscard]] bool is_explained(const Tensor& output) const {
        const int value = find(output);
        return !output.defined() || (value >= 0 && values_[value].opaque_in.empty() &&
                                     TensorAccess::edge(output) == TensorAccess::edge(values_[value].tensor));
    }

    void spoil(int value, std::string_view op) {
        values_[value].opaque_in = op;
        name(Tensor(values_[value].tensor), value);
    }

    void end_derivative(const OpEvent& op, const OpenOp& open) {
        for (const Tensor& output : op.outputs) {
            if (output.defined() && (open.branches || find(output) == unexplained)) name(output, add_value(op.name));
        }
    }

    void add_step(const OpEvent& op, bool draws) {
        const bool recorded = std::ranges::any_of(op.outputs, &Tensor::requires_grad);
        Step step{.call = op, .inputs = {}};
        step.inputs.reserve(op.inputs.size());
        for (const Tensor& input : op.inputs) step.inputs.emplace_back(use_of(input)).keeps_history &= recorded;
        step.first_output = static_cast<int>(values_.size());
        std::string_view opaque_in;
        for (const Use& use : step.inputs) {
            if (use.value != unmapped && opaque_in.empty()) opaque_in = values_[use.value].opaque_in;
        }
        for (const Tensor& output : op.outputs) name(output, add_value(opaque_in));
        // Its derivative belongs to the numbers that this sample drew.
        if (draws && recorded) nodes_[node_of(op.outputs[0])].opaque = true;
        steps_.push_back(std::move(step));
    }

    void add_opaque(const OpEvent& op) {
        for (const Tensor& output : op.outputs) name(output, add_value(op.name));
    }

    void on_read(const Tensor& x) override {
        if (find(x) == unmapped) return;
        if (!open_.empty()) {
            open_.back().mapped = open_.back().branches = true;
        } else if (branch_.empty()) {
            branch_ = text("of shape ", x.shape());
        }
    }

    void on_slot_write(const std::shared_ptr<Slot>& /*slot*/) override {
        fail(
            "vmap: the function writes to a buffer or a parameter, which the samples share; put batch norm into eval() "
            "mode or use group norm, and write outside vmap");
    }

    void on_tape_use(TapeUse use) override {
        if (use == TapeUse::hook) obstacle_ = "a hook";
        if (use != TapeUse::backward) return;
        fail<GraphError>(
            "vmap: the function calls backward(), and the samples share the cells; use grad() or value_and_grad()");
    }

    Draws draws_;
    std::uint64_t mark_ = mark_tape();
    PoolVector<Value> values_;
    PoolVector<Step> steps_;
    PoolVector<OpenOp> open_;
    PoolMap<const Array*, int> by_array_{128};
    PoolMap<std::uint64_t, NodeFacts> nodes_{128};
    std::string branch_;
    std::string_view obstacle_;
};

}  // namespace

Program trace(const TensorsFunction& function, const Tensors& sample, const std::vector<bool>& mapped, Draws draws) {
    const Replace<bool> traced(nesting.traced, true);
    Tracer tracer(draws);
    for (std::size_t i = 0; i < sample.size(); ++i) {
        if (mapped[i]) tracer.add_input(sample[i]);
    }
    return tracer.finish(function(sample));
}

}  // namespace spool::detail
