#include "import/program.hpp"

namespace spool::detail {
namespace {

using Change = io::OnnxChange::Kind;
using Block = OnnxProgram::Block;
using Step = OnnxProgram::Step;

std::vector<Tensor> pass_through(const io::OnnxNode& node, const std::vector<Tensor>& inputs) {
    if (inputs.empty()) fail<FileError>("it has no input to pass on");
    return std::vector(node.outputs.size(), inputs[0]);
}

/// Does to the unsupported nodes of a graph what the options say.
struct Pruner {
    void prune(io::OnnxGraph& graph) {
        for (io::OnnxNode& node : std::exchange(graph.nodes, {})) {
            const auto note = [&](Change kind) { changes.push_back({kind, node.qualified_type(), label_of(node)}); };
            if (node.domain.empty() && (opset < 1 || opset > io::max_import_opset))
                fail<FileError>(source, ": the opset is ", opset, ", and Spool reads 1 to ", io::max_import_opset);
            const bool is_handled = options.handlers.contains(node.qualified_type());
            const bool runs = is_handled || onnx_operators::find(node);
            if (!runs) unsupported.insert(node.qualified_type());
            for (auto& [name, attribute] : node.attributes) {
                if (!runs || is_handled || !std::holds_alternative<io::OnnxSubgraph>(attribute)) continue;
                io::OnnxGraph body = *std::get<io::OnnxSubgraph>(attribute);
                prune(body);
                attribute = body;
            }

            const auto needs_lost = [&](const std::string& name) { return lost.contains(name); };
            if ((!lost.empty() && std::ranges::any_of(reads_of(node), needs_lost)) ||
                (!runs && options.unsupported == io::OnUnsupported::skip)) {
                lost.insert(node.outputs.begin(), node.outputs.end());
                lost.erase("");
                note(Change::skipped);
                continue;
            }
            if (!runs || is_handled) note(runs ? Change::handled : Change::identity);
            // The other inputs go unread, so an initializer among them is no weight.
            if (!runs && node.inputs.size() > 1) node.inputs.resize(1);
            graph.nodes.push_back(std::move(node));
        }
    }

    std::vector<io::OnnxChange> prune_model(io::OnnxGraph& graph) {
        prune(graph);
        std::erase_if(graph.outputs, [&](const io::OnnxValue& output) { return lost.contains(output.name); });
        std::string list;
        for (const std::string& name : unsupported) list += (list.empty() ? "" : ", ") + printable(name);
        if (!list.empty() && options.unsupported == io::OnUnsupported::error) {
            fail<FileError>(source, ": unsupported operators: ", list,
                            "; give each a handler, or set the option `unsupported`");
        }
        if (!list.empty() && graph.outputs.empty()) fail<FileError>(source, ": no output is left without ", list);
        return changes;
    }

    const std::string& source;
    std::int64_t opset;
    const io::OnnxImportOptions& options;
    std::set<std::string> unsupported{};
    std::set<std::string> lost{};
    std::vector<io::OnnxChange> changes{};
};

/// Turns graphs into blocks.
struct Numbering {
    std::size_t number(const std::string& name) {
        const std::size_t found = numbers.try_emplace(name, numbers.size()).first->second;
        constants.resize(numbers.size());
        return found;
    }

    Block block_of(const io::OnnxGraph& graph, const std::string& attribute = "") {
        Block block{attribute};
        for (const io::OnnxValue& input : graph.inputs) block.inputs.push_back(number(input.name));
        for (const io::OnnxNode& node : graph.nodes) {
            Step step = step_of(node);
            if (!store_constant(step)) block.steps.push_back(std::move(step));
        }
        for (const io::OnnxValue& output : graph.outputs) block.results.push_back(number(output.name));
        return block;
    }

    Step step_of(const io::OnnxNode& node) {
        Step step{node};
        for (const std::string& name : node.inputs) step.inputs.push_back(number(name));
        for (const std::string& name : node.outputs) step.outputs.push_back(number(name));
        const auto handler = options.handlers.find(node.qualified_type());
        step.known = handler == options.handlers.end() ? onnx_operators::find(node) : nullptr;
        if (!step.known) step.handler = handler != options.handlers.end() ? handler->second : pass_through;
        for (const auto& [name, attribute] : node.attributes) {
            const auto* const subgraph = std::get_if<io::OnnxSubgraph>(&attribute);
            if (subgraph && step.known) step.blocks.push_back(block_of(**subgraph, name));
        }
        return step;
    }

    /// The usual `Constant` needs no step.
    bool store_constant(const Step& step) {
        if (!step.known || step.known->name != "Constant" || step.outputs.size() != 1 || step.outputs[0] == 0 ||
            !step.inputs.empty() || step.node.attributes.size() != 1)
            return false;
        const auto& [name, attribute] = *step.node.attributes.begin();
        const auto* const value = std::get_if<io::OnnxTensor>(&attribute);
        if (name != "value" || !value || !value->values.defined()) return false;
        constants[step.outputs[0]] = {value->values, value->type};
        return true;
    }

    const io::OnnxImportOptions& options;
    onnx_operators::Values& constants;
    std::unordered_map<std::string, std::size_t> numbers{};
};

/// Returns the values that the block takes from outside.
std::set<std::size_t> plan_releases(Block& block) {
    std::set<std::size_t> own(block.inputs.begin(), block.inputs.end());
    for (const Step& step : block.steps) own.insert(step.outputs.begin(), step.outputs.end());
    own.erase(0);
    std::set<std::size_t> needed(block.results.begin(), block.results.end());
    std::ranges::set_intersection(own, needed, std::back_inserter(block.own_results));
    for (Step& step : block.steps | std::views::reverse) {
        std::multiset<std::size_t> reads(step.inputs.begin(), step.inputs.end());
        for (Block& inner : step.blocks) reads.merge(plan_releases(inner));
        for (const std::size_t input : step.inputs)
            step.takes.push_back(own.contains(input) && !needed.contains(input) && reads.count(input) == 1);
        reads.insert(step.outputs.begin(), step.outputs.end());
        for (const std::size_t value : reads) {
            if (needed.insert(value).second && own.contains(value)) step.last_uses.push_back(value);
        }
    }
    std::erase_if(needed, [&](std::size_t value) { return own.contains(value); });
    return needed;
}

}  // namespace

OnnxProgram::OnnxProgram(const std::string& source, const io::OnnxGraph& model, const io::OnnxImportOptions& options)
    : max_loop_trips(options.max_loop_trips) {
    io::OnnxGraph graph = expanded(source, model, options);
    changes = Pruner{source, graph.opset, options}.prune_model(graph);
    signature = {.opset = graph.opset, .metadata = graph.metadata, .inputs = graph.inputs, .outputs = graph.outputs};
    for (const auto* values : {&graph.inputs, &graph.outputs}) {
        if (const auto list = std::ranges::find(*values, true, &io::OnnxValue::is_sequence); list != values->end())
            fail<FileError>(source, ": a model takes and gives only tensors, not ", *list);
    }

    Numbering numbering{options, constants};
    numbering.number("");
    main = numbering.block_of(graph);
    for (const auto& [name, tensor, is_buffer] : graph.initializers) {
        if (!tensor.values.defined() && numbering.numbers.contains(name))
            fail<FileError>(source, ": no tensor holds the type ", tensor.type, " of the initializer ",
                            in_quotes(name));
        const std::size_t value = numbering.number(name);
        constants[value] = {tensor.values, tensor.type};
    }
    slots = slots_in(graph);
    for (OnnxSlot& slot : slots) {
        slot.value = numbering.number(slot.name);
        constants[slot.value] = {};
    }
    add_shortcuts(*this);
    const std::set<std::size_t> used = plan_releases(main);
    for (std::size_t value = 0; value < constants.size(); ++value) {
        if (!used.contains(value)) constants[value] = {};
    }
}

}  // namespace spool::detail
