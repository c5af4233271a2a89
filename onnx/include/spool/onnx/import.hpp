// An ONNX model as a module. It runs on Spool's ops, so it is differentiable and can go on training.
//
//     io::OnnxModel model = io::import_onnx("encoder.onnx");
//     const Tensor hidden = model.run({{"input_ids", ids}, {"attention_mask", mask}}).at("last_hidden_state");
#pragma once

#include <functional>
#include <memory>
#include <spool/nn/lora.hpp>
#include <spool/onnx/graph.hpp>

namespace spool::detail {
struct OnnxProgram;
}

namespace spool::io {

/// The newest opset that can be read.
inline constexpr std::int64_t max_import_opset = 27;

/// Computes a node's outputs. An absent input is undefined.
using OnnxHandler = std::function<std::vector<Tensor>(const OnnxNode& node, const std::vector<Tensor>& inputs)>;

/// What becomes of a node that neither Spool nor a handler can run.
enum class OnUnsupported : std::uint8_t {
    error,     ///< A `FileError` that lists all such operators.
    skip,      ///< It is left out, with each node and each output that depends on it.
    identity,  ///< Each of its outputs is its first input.
};

/// The options of `import_onnx`.
struct OnnxImportOptions {
    OnUnsupported unsupported = OnUnsupported::error;  ///< For a node that nothing can run.
    /// By `OnnxNode::qualified_type`. A handler goes before Spool's own operator, and before a local function.
    std::map<std::string, OnnxHandler> handlers{};
    /// A `Loop` or a `Scan` throws past this many trips, with those of the loops inside it.
    std::int64_t max_loop_trips = 1'000'000;
};

/// A node that does not run as the file has it.
struct OnnxChange {
    /// It was left out, passes its input on, or runs through a handler.
    enum class Kind : std::uint8_t { skipped, identity, handled };
    Kind kind;            ///< What became of it.
    std::string op_type;  ///< With its domain.
    std::string node;     ///< Its name or, without one, that of its first output.
};

/// Its parameters are the floating initializers of rank 1 or more that feed a differentiable input, under the file's
/// names and in its order. Batch-norm statistics are buffers. The file, not the mode, says how each node behaves.
class OnnxModel : public nn::Layer {
public:
    explicit OnnxModel(OnnxGraph graph, const OnnxImportOptions& options = {});

    /// Runs the model, with inputs and outputs by position.
    std::vector<Tensor> run(const std::vector<Tensor>& inputs) const;
    std::vector<Tensor> run(std::initializer_list<Tensor> inputs) const { return run(std::vector(inputs)); }
    /// The same by name.
    NamedTensors run(const NamedTensors& inputs) const;
    NamedTensors run(std::initializer_list<NamedTensors::Entry> inputs) const { return run(NamedTensors(inputs)); }
    /// For a model with one input and one output.
    Tensor forward(const Tensor& x) override;

    /// The names, types and shapes that `run` takes.
    [[nodiscard]] const std::vector<OnnxValue>& inputs() const;
    /// Those that `run` gives.
    [[nodiscard]] const std::vector<OnnxValue>& outputs() const;
    /// The notes that the file holds.
    [[nodiscard]] const Metadata& metadata() const;
    /// What was skipped or replaced.
    [[nodiscard]] const std::vector<OnnxChange>& changes() const;

    void members(nn::Members& add) override;

private:
    friend class nn::Module;
    friend OnnxModel import_onnx(const std::filesystem::path& path, const OnnxImportOptions& options);
    /// The first model of a program takes its weights. A later one is a blank for `deep_copy`.
    explicit OnnxModel(const std::shared_ptr<detail::OnnxProgram>& program);
    std::vector<detail::LoraSite> lora_sites() override;

    std::shared_ptr<const detail::OnnxProgram> program_;
    std::vector<Parameter> slots_;
    std::vector<nn::LoraAdapter> adapters_;  // One for each slot.
};

/// Reads a model from a file or from memory. A damaged one is a `FileError`.
OnnxModel import_onnx(const std::filesystem::path& path, const OnnxImportOptions& options = {});
OnnxModel import_onnx(std::span<const std::byte> bytes, const OnnxImportOptions& options = {});

/// The standard operators that Spool runs, sorted.
std::vector<std::string> onnx_operators();

}  // namespace spool::io
