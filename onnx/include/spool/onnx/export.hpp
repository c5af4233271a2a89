// Tracing a model into ONNX. The model runs several times, in eval mode and at several sizes of each free axis, to
// learn how its shapes follow those axes. What cannot be written faithfully is an error that names it.
//
//     io::export_onnx("net.onnx", net, {randn({2, 784})}, {.input_names = {"pixels"}, .output_names = {"scores"}});
#pragma once

#include <functional>
#include <spool/factories.hpp>
#include <spool/nn/module.hpp>
#include <spool/observer.hpp>
#include <spool/onnx/graph.hpp>
#include <spool/onnx/import.hpp>

namespace spool::io {

/// The newest opset that can be written.
inline constexpr std::int64_t max_export_opset = 23;

/// One call of a custom op, as its form sees it.
class OnnxCall {
public:
    OnnxCall(const OnnxCall&) = delete;
    OnnxCall& operator=(const OnnxCall&) = delete;
    virtual ~OnnxCall() = default;

    /// The opset that is being written.
    [[nodiscard]] virtual std::int64_t opset() const = 0;
    /// The name of an input in the graph: empty for one that is undefined.
    virtual std::string input(std::size_t index) = 0;
    /// The op's tensor arguments.
    [[nodiscard]] virtual std::size_t input_count() const = 0;
    /// The names that the form must return.
    [[nodiscard]] virtual std::size_t output_count() const = 0;
    /// The type that an input has in the file.
    [[nodiscard]] virtual DType dtype(std::size_t input) const = 0;
    /// The shape that an input had in the example.
    [[nodiscard]] virtual const Shape& example_shape(std::size_t input) const = 0;
    /// What the op gave its `OpScope` under this name. Throws if there is none, or if it changes with a free axis.
    [[nodiscard]] virtual const decltype(OpAttribute::value)& attribute(std::string_view name) const = 0;

    /// Adds a node with `outputs` new names, and returns them.
    virtual std::vector<std::string> add(OnnxNode node, std::size_t outputs) = 0;
    /// The same for one output.
    std::string add(std::string op_type, std::vector<std::string> inputs, OnnxAttributes attributes = {},
                    std::string domain = "") {
        return add({std::move(op_type), std::move(inputs), {}, std::move(attributes), std::move(domain)}, 1)[0];
    }
    /// Puts a tensor into the graph, and returns its name.
    virtual std::string constant(const Tensor& value) = 0;

protected:
    OnnxCall() = default;
};

/// Adds an op's nodes, and returns the names of its outputs.
using OnnxForm = std::function<std::vector<std::string>(OnnxCall& call)>;

/// Gives the op that records under this name a form, for all later exports. It replaces an earlier one.
void register_onnx_form(const std::string& op, OnnxForm form);

/// An input to trace with. A shape stands for `f32` numbers.
struct OnnxExample {
    OnnxExample(const Tensor& tensor) : value(tensor.detach()) {}
    OnnxExample(const Shape& shape, DType dtype = DType::f32) : value(ones(shape, dtype)) {}

    Tensor value;  ///< What the model is called with.
};

/// The axes of one input that may vary, each with a name. Axes of one name have one size.
using FreeAxes = std::map<std::int64_t, std::string>;

/// The options of `export_onnx` and `trace_onnx`.
struct OnnxExportOptions {
    std::int64_t opset = 17;  ///< From 11 to `max_export_opset`.
    /// By default "input", numbered if there are several.
    std::vector<std::string> input_names{};
    std::vector<std::string> output_names{};  ///< By default "output", numbered if there are several.
    /// By input name. An input that is not here has axis 0 free, as "batch". An empty entry fixes all of its axes.
    std::map<std::string, FreeAxes> free_axes{};
    bool f64_as_f32 = false;           ///< Writes `f64` tensors as `f32`, for runtimes that lack the type.
    bool allow_custom_domains = true;  ///< Off, a form that adds a node outside the standard domain is an error.
    std::string graph_name = "spool";  ///< The graph's name in the file.
    Metadata metadata{};               ///< Notes of your own, saved with the model.
    /// By the name of a free axis: further sizes at which the model must run, and the graph must agree with it.
    std::map<std::string, std::vector<std::int64_t>> check_sizes{};
    /// Keeps the weights in a second file, `PATH.data`. A model past 2 GiB does so anyway.
    bool external_data = false;
};

/// A computation to export, from its inputs to its outputs.
using OnnxFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>& inputs)>;

/// `call` runs `model`, whose parameters and buffers become initializers under their paths.
OnnxGraph trace_onnx(nn::Module& model, const OnnxFunction& call, const std::vector<OnnxExample>& inputs,
                     const OnnxExportOptions& options = {});
/// For a layer, or an imported model with any inputs and outputs. That keeps its own names and free axes by default.
OnnxGraph trace_onnx(nn::Layer& model, const std::vector<OnnxExample>& inputs, const OnnxExportOptions& options = {});
/// For a plain function. The tensors that it captures become constants.
OnnxGraph trace_onnx(const OnnxFunction& function, const std::vector<OnnxExample>& inputs,
                     const OnnxExportOptions& options = {});

/// Traces as `trace_onnx` does, and saves the graph.
void export_onnx(const std::filesystem::path& path, nn::Module& model, const OnnxFunction& call,
                 const std::vector<OnnxExample>& inputs, const OnnxExportOptions& options = {});
void export_onnx(const std::filesystem::path& path, nn::Layer& model, const std::vector<OnnxExample>& inputs,
                 const OnnxExportOptions& options = {});
void export_onnx(const std::filesystem::path& path, const OnnxFunction& function,
                 const std::vector<OnnxExample>& inputs, const OnnxExportOptions& options = {});

}  // namespace spool::io
