// An ONNX model as plain data, to build by hand or to look into.
//
//     io::OnnxGraph graph;
//     graph.add_input("x", DType::f32, {"batch", 3});
//     graph.add_initializer("w", ones({3}));
//     graph.add_node({"Mul", {"x", "w"}, {"scaled"}});
//     graph.add_node({"LeakyRelu", {"scaled"}, {"y"}, {{"alpha", 0.1}}});
//     graph.add_output("y", DType::f32, {"batch", 3});
//     graph.save("model.onnx");
#pragma once

#include <cstdint>
#include <filesystem>
#include <iosfwd>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <spool/io/files.hpp>
#include <spool/tensor.hpp>
#include <string>
#include <variant>
#include <vector>

namespace spool::io {

/// Element types, under ONNX's own numbers. A file may hold others too.
enum class OnnxType : std::int32_t {
    undefined = 0,
    f32 = 1,
    u8 = 2,
    i8 = 3,
    u16 = 4,
    i16 = 5,
    i32 = 6,
    i64 = 7,
    string = 8,
    boolean = 9,
    f16 = 10,
    f64 = 11,
    u32 = 12,
    u64 = 13,
    bf16 = 16,
};

/// The type that a tensor of `dtype` has in a file.
OnnxType onnx_type(DType dtype);
/// The type of the tensors that hold it: f16 and bf16 widen to `f32`, and integers other than u8 to `i64`.
std::optional<DType> tensor_type(OnnxType type);
/// Prints the type's name.
std::ostream& operator<<(std::ostream& out, OnnxType type);

/// Values, and the type that they have in the file. They are undefined for a type that no tensor holds.
struct OnnxTensor {
    OnnxTensor() = default;
    OnnxTensor(const Tensor& tensor) : OnnxTensor(tensor, onnx_type(tensor.dtype())) {}
    OnnxTensor(const Tensor& tensor, OnnxType stored) : values(tensor.detach()), type(stored) {}

    Tensor values;                        ///< Without history.
    OnnxType type = OnnxType::undefined;  ///< The values are converted to this on saving.
};

struct OnnxGraph;

/// How deep subgraphs and calls of local functions may nest.
inline constexpr int max_onnx_nesting = 30;

/// A branch, or the body of a loop or a function. A node's subgraph may read the values of the graphs around it.
class OnnxSubgraph {
public:
    OnnxSubgraph(const OnnxGraph& graph);

    /// The graph.
    const OnnxGraph& operator*() const { return *graph_; }
    /// The graph's members.
    const OnnxGraph* operator->() const { return graph_.get(); }

private:
    std::shared_ptr<const OnnxGraph> graph_;
};

/// In a local function, stands for an attribute of the node that calls it.
struct OnnxReference {
    std::string attribute;  ///< The name of the caller's attribute.
    std::int32_t kind;      ///< ONNX's number for its type: 1 for a float, 2 for an integer, and so on.
};

/// `monostate` stands for a kind that Spool does not read, such as a sparse tensor. Floats are stored as `f32`.
using OnnxAttribute =
    std::variant<std::monostate, std::int64_t, double, std::string, OnnxTensor, std::vector<std::int64_t>,
                 std::vector<double>, std::vector<std::string>, std::vector<OnnxTensor>, OnnxSubgraph, OnnxReference>;
/// A node's attributes by name.
using OnnxAttributes = std::map<std::string, OnnxAttribute, std::less<>>;

/// One call of an operator. Values are joined by their names.
struct OnnxNode {
    std::string op_type{};               ///< Such as "Relu".
    std::vector<std::string> inputs{};   ///< An empty name stands for an absent one, here and among the outputs.
    std::vector<std::string> outputs{};  ///< The values that it makes.
    OnnxAttributes attributes{};         ///< Its arguments that are no values of the graph.
    std::string domain{};                ///< Empty for the standard operators.
    std::string name{};                  ///< Optional, and only for messages.
    std::string overload{};              ///< Tells local functions of one name apart.

    /// An attribute's value. Throws `FileError` if it is no `T`, or is absent and `otherwise` is not given.
    template <class T>
    [[nodiscard]] const T& attribute(std::string_view key) const {
        const auto found = attributes.find(key);
        if (found == attributes.end() || !std::holds_alternative<T>(found->second)) fail_on_attribute(key);
        return std::get<T>(found->second);
    }
    template <class T>
    [[nodiscard]] T attribute(std::string_view key, const std::type_identity_t<T>& otherwise) const {
        return attributes.contains(key) ? attribute<T>(key) : otherwise;
    }
    /// "Relu", or "com.example::Swirl" in a domain of its own.
    [[nodiscard]] std::string qualified_type() const { return domain.empty() ? op_type : domain + "::" + op_type; }

private:
    [[noreturn]] void fail_on_attribute(std::string_view key) const;
};

/// A size, or the name of one that may vary, or neither.
struct OnnxDim {
    OnnxDim() = default;
    OnnxDim(std::integral auto fixed) : size(static_cast<std::int64_t>(fixed)) {}
    OnnxDim(std::convertible_to<std::string> auto symbol) : name(std::move(symbol)) {}

    std::optional<std::int64_t> size;  ///< Set if the size is fixed.
    std::string name;                  ///< Set if the size may vary, and has a name.
};

/// An input or an output of a graph.
struct OnnxValue {
    std::string name{};                           ///< As the nodes spell it.
    OnnxType type = OnnxType::undefined;          ///< Of its elements.
    std::optional<std::vector<OnnxDim>> shape{};  ///< Nothing if even the rank is unknown.
    bool is_sequence = false;                     ///< A list of such tensors.
};

/// Prints `x: f32 [batch, 3]`.
std::ostream& operator<<(std::ostream& out, const OnnxValue& value);

/// A weight or a constant that the file holds.
struct OnnxInitializer {
    std::string name{};      ///< As the nodes spell it.
    OnnxTensor tensor{};     ///< Its values and their type.
    bool is_buffer = false;  ///< A note for Spool's importer, which then never trains it.
};

/// An operator that the model itself defines. A node with its domain and name calls it.
struct OnnxLocalFunction {
    std::string domain;           ///< The calling node's `domain`.
    std::string name;             ///< The calling node's `op_type`.
    OnnxSubgraph body;            ///< Its inputs and outputs need only names, and it has no initializers.
    OnnxAttributes attributes{};  ///< With their defaults, or `monostate` for none.
    std::string overload{};       ///< The calling node's `overload`.
};

/// A whole model, or a subgraph of one.
struct OnnxGraph {
    std::string name = "spool";  ///< The graph's name in the file.
    std::int64_t opset = 17;     ///< The version of the standard operators.
    /// The versions of other domains. One that a node uses and that is not here is saved as 1.
    std::map<std::string, std::int64_t> domains{};
    std::optional<std::int64_t> ir_version{};  ///< By default the oldest that has the opset.
    std::string producer = "Spool";            ///< The program that made the model.
    std::string producer_version{};            ///< By default Spool's, if that is the producer.
    Metadata metadata{};                       ///< Notes of your own, saved with the model.

    std::vector<OnnxValue> inputs{};              ///< What a caller gives.
    std::vector<OnnxValue> outputs{};             ///< What a caller gets.
    std::vector<OnnxInitializer> initializers{};  ///< The weights and constants.
    std::vector<OnnxNode> nodes{};                ///< In any order.
    std::vector<OnnxLocalFunction> functions{};   ///< The operators that the model defines.

    /// Makes `save` put each tensor of 1 KiB or more into a second file, `PATH.data`. Past 2 GiB it does so anyway.
    bool external_data = false;

    /// Appends to `inputs`. Each dimension is a size or a name.
    void add_input(std::string value, DType dtype, std::vector<OnnxDim> shape) {
        inputs.push_back({std::move(value), onnx_type(dtype), std::move(shape)});
    }
    /// Appends to `outputs`.
    void add_output(std::string value, DType dtype, std::vector<OnnxDim> shape) {
        outputs.push_back({std::move(value), onnx_type(dtype), std::move(shape)});
    }
    /// Appends to `initializers`.
    void add_initializer(std::string value, OnnxTensor tensor) {
        initializers.push_back({std::move(value), std::move(tensor)});
    }
    /// Appends to `nodes`.
    void add_node(OnnxNode node) { nodes.push_back(std::move(node)); }

    /// Writes the model, with its nodes in an order that runs. Throws `FileError` for a cycle, a dangling input or a
    /// repeated name.
    void save(const std::filesystem::path& path) const;
    /// The bytes that `save` would write.
    [[nodiscard]] Bytes to_bytes() const;

    /// Reads a model. External data is read from the model's own folder only.
    static OnnxGraph load(const std::filesystem::path& path);
    /// The same from bytes in memory, which can have no external data.
    static OnnxGraph from_bytes(std::span<const std::byte> bytes);
};

/// A file with one `TensorProto`, as in ONNX's test data.
Tensor load_onnx_tensor(const std::filesystem::path& path);

}  // namespace spool::io
