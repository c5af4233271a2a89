// What a graph takes and gives, from the examples, the options and the model's tree.
#include <spool/detail/inference.hpp>
#include <spool/detail/replay.hpp>
#include <spool/detail/utf8.hpp>
#include <spool/ops.hpp>

#include "export/call.hpp"

namespace spool::io {
namespace {

using namespace detail::onnx_export;
using namespace detail;

Names names_for(const std::string& role, Names given, std::size_t count) {
    if (!given.empty() && given.size() != count)
        refuse("there are ", given.size(), " ", role, " names for ", count, " ", role, "s");
    if (std::ranges::count(given, "") > 0) refuse("an ", role, " name is empty");
    while (given.size() < count) given.push_back(count == 1 ? role : role + "_" + std::to_string(given.size()));
    return given;
}

std::vector<FreeAxes> free_axes_of(const std::vector<Tensor>& inputs, const Names& names,
                                   const OnnxExportOptions& options) {
    for (const auto& [name, axes] : options.free_axes) {
        if (std::ranges::count(names, name) == 0) refuse("free_axes has ", in_quotes(name), ", which is no input");
    }
    std::vector<FreeAxes> all(inputs.size());
    std::map<std::string, std::int64_t> sizes;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
        const Tensor& x = inputs[i];
        FreeAxes chosen;
        if (options.free_axes.contains(names[i])) {
            chosen = options.free_axes.at(names[i]);
        } else if (x.dim() > 0) {
            chosen[0] = !sizes.contains("batch") || sizes["batch"] == x.size(0) ? "batch" : names[i] + "_batch";
        }
        for (const auto& [axis, name] : chosen) {
            if (axis < -x.dim() || axis >= x.dim() || x.size(axis) == 0 || name.empty())
                refuse("axis ", axis, " of ", in_quotes(names[i]), ", ", x.shape(), ", needs entries and a name");
            if (sizes.emplace(name, x.size(axis)).first->second != x.size(axis))
                refuse("the axes named ", in_quotes(name), " have the sizes ", sizes[name], " and ", x.size(axis));
            all[i][axis < 0 ? axis + x.dim() : axis] = name;
        }
    }
    return all;
}

/// The values of the slots in tree order, tied ones under their first name. No two are the same tensor.
NamedTensors slots_of(nn::Module& model) {
    ParameterRegistry slots = model.parameters();
    for (const auto& [name, buffer] : model.buffers()) slots.add(name, buffer);
    std::set<const Array*> arrays;
    std::set<std::string> first_names;
    for (const auto& [name, slot] : slots) {
        // Slots that were filled from one tensor would pass for tied.
        if (!arrays.insert(&TensorAccess::array(slot)).second) slot.set_value(clone(slot));
        first_names.insert(name);
    }
    NamedTensors values;
    for (const auto& [name, value] : model.state()) {
        if (first_names.contains(name)) values.add(name, value);
    }
    return values;
}

OnnxExportOptions with_signature_of(const OnnxModel& model, OnnxExportOptions options) {
    if (options.input_names.empty()) options.input_names = each(model.inputs(), &OnnxValue::name);
    if (options.output_names.empty()) options.output_names = each(model.outputs(), &OnnxValue::name);
    if (options.metadata.empty()) options.metadata = model.metadata();
    for (std::size_t i = 0; i < std::min(model.inputs().size(), options.input_names.size()); ++i) {
        const auto& shape = model.inputs()[i].shape;
        const Name& name = options.input_names[i];
        if (!shape || options.free_axes.contains(name)) continue;
        FreeAxes& free = options.free_axes[name];
        for (std::int64_t axis = 0; axis < std::ssize(*shape); ++axis) {
            const OnnxDim& dim = (*shape)[axis];
            if (!dim.size)
                free[axis] = !dim.name.empty() ? dim.name : axis == 0 ? "batch" : "axis" + std::to_string(axis);
        }
    }
    return options;
}

}  // namespace

OnnxGraph trace_onnx(nn::Module& model, const OnnxFunction& call, const std::vector<OnnxExample>& inputs,
                     const OnnxExportOptions& options) {
    if (options.opset < 11 || options.opset > max_export_opset)
        refuse("the opset must be from 11 to ", max_export_opset, ", not ", options.opset);
    const Inference inference(model);
    const Replay without_a_trace;

    const std::vector<Tensor> examples = each(inputs, &OnnxExample::value);
    const Names input_names = names_for("input", options.input_names, examples.size());
    const std::vector<FreeAxes> axes = free_axes_of(examples, input_names, options);
    const NamedTensors slots = slots_of(model);
    const Runs runs = trace_at_several_sizes(call, examples, axes, slots, options);
    const Traces& traces = runs.traces;
    const auto& results = traces[0].results;
    if (results.empty() || std::ranges::count(results, 0, &Use::value) > 0)
        refuse("the model must return defined tensors");

    OnnxGraph graph{.name = options.graph_name,
                    .opset = options.opset,
                    .metadata = options.metadata,
                    .external_data = options.external_data};
    const Writer types(graph, options);
    // Axes that have the same size in all runs get the same name.
    std::map<PerRun<std::int64_t>, std::string> axis_names;
    const auto describe = [&](const Name& name, ValueId id, FreeAxes free) {
        std::vector<OnnxDim> shape;
        for (const PerRun<std::int64_t>& sizes : by_entry(shapes_of(traces, id))) {
            const std::string own = free.emplace(shape.size(), text(name, "_axis", shape.size())).first->second;
            shape.push_back(is_fixed(sizes) ? OnnxDim(sizes[0]) : axis_names.emplace(sizes, own).first->second);
        }
        return OnnxValue{name, onnx_type(types.stored(traces[0].values[id].dtype)), shape};
    };
    for (std::size_t i = 0; i < inputs.size(); ++i) graph.inputs.push_back(describe(input_names[i], i + 1, axes[i]));
    for (const Name& name : names_for("output", options.output_names, results.size()))
        graph.outputs.push_back(describe(name, results[graph.outputs.size()].value, {}));
    const ParameterRegistry buffers = model.buffers();
    for (const auto& [name, value] : slots)
        graph.initializers.push_back({name, value.to(types.stored(wider(value.dtype()))), buffers.contains(name)});
    translate(traces, graph, options);
    verify(graph, runs);
    return graph;
}

OnnxGraph trace_onnx(nn::Layer& model, const std::vector<OnnxExample>& inputs, const OnnxExportOptions& options) {
    if (const auto* imported = dynamic_cast<const OnnxModel*>(&model)) {
        const auto run = [&](const std::vector<Tensor>& in) { return imported->run(in); };
        return trace_onnx(model, run, inputs, with_signature_of(*imported, options));
    }
    if (inputs.size() != 1) refuse("a layer takes one input, not ", inputs.size(), "; give a function that calls it");
    const auto run = [&](const std::vector<Tensor>& in) { return std::vector{model(in[0])}; };
    return trace_onnx(model, run, inputs, options);
}

OnnxGraph trace_onnx(const OnnxFunction& function, const std::vector<OnnxExample>& inputs,
                     const OnnxExportOptions& options) {
    nn::Module nothing;
    return trace_onnx(nothing, function, inputs, options);
}

void export_onnx(const std::filesystem::path& path, nn::Module& model, const OnnxFunction& call,
                 const std::vector<OnnxExample>& inputs, const OnnxExportOptions& options) {
    trace_onnx(model, call, inputs, options).save(path);
}

void export_onnx(const std::filesystem::path& path, nn::Layer& model, const std::vector<OnnxExample>& inputs,
                 const OnnxExportOptions& options) {
    trace_onnx(model, inputs, options).save(path);
}

void export_onnx(const std::filesystem::path& path, const OnnxFunction& function,
                 const std::vector<OnnxExample>& inputs, const OnnxExportOptions& options) {
    trace_onnx(function, inputs, options).save(path);
}

}  // namespace spool::io
