#include "export/forms/form.hpp"
#include "format/structure.hpp"

namespace spool::detail::onnx_export {
namespace {

class Translator {
public:
    Translator(const Traces& traces, io::OnnxGraph& graph, const io::OnnxExportOptions& options)
        : traces_(traces), graph_(graph), write_(graph, options), names_(traces[0].values.size()) {
        ValueId id = 0;
        for (const io::OnnxValue& input : graph.inputs) give_name(++id, input.name);
        for (const io::OnnxInitializer& slot : graph.initializers) give_name(++id, slot.name);
        for (const io::OnnxValue& output : graph.outputs) write_.reserve(output.name);
    }

    void run() {
        const std::vector<bool> needed = needed_steps();
        for (std::size_t step = 0; step < needed.size(); ++step) {
            if (needed[step]) write_step(step);
        }
        for (std::size_t i = 0; i < graph_.outputs.size(); ++i)
            graph_.add_node({"Identity", {name_of(traces_[0].results[i].value)}, {graph_.outputs[i].name}});
        drop_unused();
    }

private:
    void give_name(ValueId id, const Name& name) {
        write_.reserve(names_[id] = name);
        sizes_.learn({write_, name, traces_[0].values[id].dtype}, shapes_of(traces_, id));
    }

    [[nodiscard]] PerRun<Tensor> constants_of(ValueId id) const {
        return each(traces_, [id](const Trace& run) { return run.values[id].constant; });
    }

    /// A result that is the same in all runs, and follows no input and no slot, is stored in place of its step.
    [[nodiscard]] std::vector<bool> needed_steps() const {
        const Trace& run = traces_[0];
        std::vector<bool> needed(run.steps.size());
        const auto need = [&](ValueId id) {
            const TracedValue& value = run.values[id];
            if (value.step && !(value.constant.defined() && same_bits(constants_of(id)))) needed[*value.step] = true;
        };
        std::ranges::for_each(run.results, need, &Use::value);
        for (std::size_t step = needed.size(); step-- > 0;) {
            if (needed[step]) std::ranges::for_each(run.steps[step].inputs, need, &Use::value);
        }
        return needed;
    }

    Name name_of(ValueId id) try {
        if (id != 0 && names_[id].empty()) give_name(id, sizes_.constant(constants_of(id)).name);
        return names_[id];
    } catch (const NoFormula&) {
        refuse("a tensor of ", traces_[0].values[id].shape, " that ", user_,
               " takes is made outside Spool's ops, and changes from run to run by no rule that is known");
    }

    /// A user's form replaces Spool's own, unless it is meant for an op of the user's that has the same name.
    [[nodiscard]] Form form_of(const TracedStep& step) const {
        const Form own = own_form(step.definition);
        const Form given = users_form(step.name);
        const auto is_namesake = [&](const TracedStep& other) {
            return other.name == step.name && !own_form(other.definition);
        };
        return given && !(own && std::ranges::any_of(traces_[0].steps, is_namesake)) ? given : own;
    }

    void write_step(std::size_t index) try {
        const TracedStep& step = traces_[0].steps[index];
        user_ = step.within;
        const Form form = form_of(step);
        if (!form) refuse("the op ", step.within, " has no ONNX form; register_onnx_form can give it one");
        Call call(traces_, index, write_, sizes_, [this](ValueId id) { return name_of(id); });
        const Names results = form(call);
        if (results.size() != step.outputs.size())
            call.refuse(text("its form gives ", results.size(), " outputs, not ", step.outputs.size()));
        for (std::size_t i = 0; i < results.size(); ++i) {
            if (step.outputs[i] != 0) give_name(step.outputs[i], results[i]);
        }
        user_ = "the output";
    } catch (const NoFormula&) {
        refuse(traces_[0].steps[index].name,
               ": an argument changes with a free axis by no rule that is known, as with a cap or a floor; fix that "
               "axis with free_axes");
    }

    void drop_unused() {
        std::set<Name> used;
        for (const io::OnnxValue& output : graph_.outputs) used.insert(output.name);
        std::vector<io::OnnxNode> kept;
        for (io::OnnxNode& node : graph_.nodes | std::views::reverse) {
            if (std::ranges::none_of(node.outputs, [&](const Name& name) { return used.contains(name); })) continue;
            for (Name& name : reads_of(node)) used.insert(std::move(name));
            kept.push_back(std::move(node));
        }
        graph_.nodes.assign(kept.rbegin(), kept.rend());
        std::erase_if(graph_.initializers, [&](const io::OnnxInitializer& slot) { return !used.contains(slot.name); });
    }

    const Traces& traces_;
    io::OnnxGraph& graph_;
    Writer write_;
    Sizes sizes_{write_};
    Names names_;
    std::string_view user_ = "the output";  // For messages.
};

}  // namespace

void translate(const Traces& traces, io::OnnxGraph& graph, const io::OnnxExportOptions& options) {
    Translator(traces, graph, options).run();
}

}  // namespace spool::detail::onnx_export
