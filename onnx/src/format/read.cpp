// From the protobuf schema to a graph.
#include <google/protobuf/io/coded_stream.h>
#include <onnx/checker.h>
#include <onnx/onnx_pb.h>

#include <charconv>
#include <cstring>

#include "format/proto.hpp"
#include "format/structure.hpp"

namespace spool {
namespace {

namespace fs = std::filesystem;
using namespace detail;
using namespace io;

/// Goes well past `max_onnx_nesting`, so that a file which does is told so.
bool parse_deep(const std::string& bytes, google::protobuf::MessageLite& message) {
    google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(bytes.data()),
                                                  static_cast<int>(bytes.size()));
    stream.SetRecursionLimit(400);
    return message.ParseFromCodedStream(&stream) && stream.ConsumedEntireMessage();
}

std::string last_field(const google::protobuf::MessageLite& message, int number) {
    const std::vector<std::string> found = fields_in(message.SerializeAsString(), number);
    return found.empty() ? "" : found.back();
}

/// Leaves the raw data at the end of `path` in the input.
template <class Message>
Message parse(const Input& input, const std::vector<int>& path) {
    if (input.size() > max_onnx_bytes)
        fail<FileError>(input.name(), ": ", input.size(), " bytes are past protobuf's limit of 2 GiB");
    Message message;
    const auto outline = with_ranges(input, {0, input.size()}, path);
    if (!outline || !parse_deep(*outline, message))
        fail<FileError>(input.name(), ": not an ONNX file, or one that is damaged, cut short or nested far too deep");
    return message;
}

bool is_inside(const fs::path& file, const fs::path& folder) {
    return std::mismatch(folder.begin(), folder.end(), file.begin(), file.end()).first == folder.end();
}

std::string standard_as_empty(const std::string& domain) { return domain == "ai.onnx" ? "" : domain; }

class Reader {
public:
    /// `path` is empty for bytes in memory.
    Reader(Input input, fs::path path) : input_(std::move(input)), source_(input_.name()), path_(std::move(path)) {}

    [[nodiscard]] OnnxTensor lone_tensor() const {
        return tensor(parse<onnx::TensorProto>(input_, {onnx::TensorProto::kRawDataFieldNumber}), true);
    }

    [[nodiscard]] OnnxTensor tensor(const onnx::TensorProto& proto, bool data_is_range = false) const {
        OnnxTensor tensor;
        tensor.type = static_cast<OnnxType>(proto.data_type());
        const auto type = stored_type(tensor.type);
        if (!type) return tensor;
        const std::string where = source_ + ": the tensor " + in_quotes(proto.name());
        const Shape shape(proto.dims().data(), proto.dims().data() + proto.dims_size());
        const std::size_t needed = stored_bytes(where, shape, *type);
        const auto decoded = [&](const Input& input, std::optional<ByteRange> range = {}) {
            const auto [offset, size] = range.value_or(ByteRange{0, input.size()});
            if (size != needed)
                fail<FileError>(where, " is ", shape, ", which takes ", needed, " bytes, but has ", size);
            return OnnxTensor(decode(where, input.from(offset), *type, shape), tensor.type);
        };
        if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
            Metadata entries;
            for (const auto& entry : proto.external_data()) entries.emplace(entry.key(), entry.value());
            const Input file(external_path(where, entries["location"]));
            return decoded(file, external_range(where, entries, file.size(), needed));
        }
        if (!proto.has_raw_data()) return decoded({where, typed_data(proto, *type)});
        if (!data_is_range) return decoded({where, bytes_in(proto.raw_data())});
        ByteRange range{};
        proto.raw_data().copy(reinterpret_cast<char*>(&range), sizeof(range));
        return decoded(input_, range);
    }

    [[nodiscard]] OnnxGraph graph() const {
        const auto model = parse<onnx::ModelProto>(
            input_, {onnx::ModelProto::kGraphFieldNumber, onnx::GraphProto::kInitializerFieldNumber,
                     onnx::TensorProto::kRawDataFieldNumber});
        if (!model.has_graph() || model.ir_version() < 1)
            fail<FileError>(source_, ": not an ONNX model: it has no graph or no version");
        OnnxGraph graph = contents(model.graph(), true);
        graph.opset = model.ir_version() < 3 ? 1 : 0;
        graph.ir_version = model.ir_version();
        graph.producer = model.producer_name();
        graph.producer_version = model.producer_version();
        read_opsets(model.opset_import(), graph);
        for (const auto& entry : model.metadata_props()) graph.metadata[entry.key()] = entry.value();
        for (const auto& entry : model.functions()) graph.functions.push_back(function(entry));
        check_wiring(source_, graph);
        return graph;
    }

private:
    static void read_opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& sets,
                            OnnxGraph& graph) {
        for (const auto& set : sets)
            (standard_as_empty(set.domain()).empty() ? graph.opset : graph.domains[set.domain()]) = set.version();
    }

    [[nodiscard]] OnnxGraph contents(const onnx::GraphProto& proto, bool data_are_ranges) const {
        if (proto.sparse_initializer_size() > 0) fail<FileError>(source_, ": sparse initializers are not supported");
        OnnxGraph graph{.name = proto.name()};
        std::set<std::string_view> initialized;
        for (const auto& initializer : proto.initializer()) {
            graph.initializers.push_back(
                {initializer.name(), tensor(initializer, data_are_ranges), initializer.doc_string() == buffer_note});
            initialized.insert(initializer.name());
        }
        for (const auto& input : proto.input()) {
            if (!initialized.contains(input.name())) graph.inputs.push_back(value(input));  // Old files list both.
        }
        for (const auto& output : proto.output()) graph.outputs.push_back(value(output));
        for (const auto& entry : proto.node()) graph.nodes.push_back(node(entry));
        return graph;
    }

    /// Hugging Face's cache keeps large files in `blobs/xx/`, and small ones in `REPOSITORY/blobs/`.
    static bool is_in_same_cache(const fs::path& target, const fs::path& model_folder) {
        const fs::path store = target.parent_path().parent_path();
        if (store.filename() != "blobs" || target.parent_path().filename().string().size() != 2) return false;
        return model_folder.parent_path() == store ||
               (model_folder.filename() == "blobs" && model_folder.parent_path().parent_path() == store.parent_path());
    }

    [[nodiscard]] fs::path external_path(const std::string& where, const fs::path& location) const {
        if (path_.empty()) fail<FileError>(where, " is in an external file, so load the model from its path");
        const fs::path folder = fs::absolute(path_).parent_path();
        std::error_code error;
        const fs::path target = fs::weakly_canonical(folder / location, error);
        // A download cache links the model and its data into another folder.
        const fs::path real_folder = fs::canonical(path_).parent_path();
        const bool stays = is_inside(target, fs::canonical(folder)) || is_inside(target, real_folder) ||
                           is_in_same_cache(target, real_folder);
        if (error || location.empty() || location.is_absolute() ||
            std::ranges::count(location.lexically_normal(), "..") > 0 || !stays) {
            fail<FileError>(where, " is in ", in_quotes(location.string()), ", which is not inside the model's folder");
        }
        return target;
    }

    static ByteRange external_range(const std::string& where, const Metadata& entries, std::size_t file_size,
                                    std::size_t needed) {
        const auto number = [&](const char* key, std::size_t result) {
            const std::string digits = entries.contains(key) ? entries.at(key) : std::to_string(result);
            const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), result);
            if (error != std::errc() || end != digits.data() + digits.size())
                fail<FileError>(where, " has the ", key, " ", in_quotes(digits));
            return result;
        };
        const std::size_t offset = number("offset", 0);
        const std::size_t length = number("length", needed);
        if (offset > file_size || length > file_size - offset)
            fail<FileError>(where, " lies past the end of its external file");
        return {offset, length};
    }

    /// The schema keeps each narrow type in the low bytes of a wider list.
    static Bytes typed_data(const onnx::TensorProto& proto, Stored type) {
        const auto low_bytes = [width = size_of(type)](const auto& list) {
            Bytes bytes(static_cast<std::size_t>(list.size()) * width);
            for (int i = 0; i < list.size(); ++i)
                std::memcpy(&bytes[i * width], &list[i], std::min(width, sizeof(list[i])));
            return bytes;
        };
        if (type == Stored::f32) return low_bytes(proto.float_data());
        if (type == Stored::f64) return low_bytes(proto.double_data());
        if (type == Stored::i64) return low_bytes(proto.int64_data());
        return type == Stored::u32 || type == Stored::u64 ? low_bytes(proto.uint64_data())
                                                          : low_bytes(proto.int32_data());
    }

    static OnnxValue value(const onnx::ValueInfoProto& proto) {
        const bool is_sequence = proto.type().has_sequence_type();
        const auto& type = (is_sequence ? proto.type().sequence_type().elem_type() : proto.type()).tensor_type();
        OnnxValue value{proto.name(), static_cast<OnnxType>(type.elem_type()), {}, is_sequence};
        if (!type.has_shape()) return value;
        value.shape.emplace();
        for (const auto& dim : type.shape().dim()) {
            value.shape->push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? OnnxDim(dim.dim_value())
                                                                               : OnnxDim(dim.dim_param()));
        }
        return value;
    }

    [[nodiscard]] OnnxAttribute attribute(const onnx::AttributeProto& proto) const {
        using Kind = onnx::AttributeProto;
        if (!proto.ref_attr_name().empty()) return OnnxReference{proto.ref_attr_name(), proto.type()};
        const Kind::AttributeType kind = proto.type();
        if (kind == Kind::INT) return proto.i();
        if (kind == Kind::FLOAT) return proto.f();
        if (kind == Kind::STRING) return proto.s();
        if (kind == Kind::TENSOR) return tensor(proto.t());
        if (kind == Kind::GRAPH) return OnnxSubgraph(contents(proto.g(), false));
        if (kind == Kind::INTS) return std::vector<std::int64_t>(proto.ints().begin(), proto.ints().end());
        if (kind == Kind::FLOATS) return std::vector<double>(proto.floats().begin(), proto.floats().end());
        if (kind == Kind::STRINGS) return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
        if (kind != Kind::TENSORS) return {};
        std::vector<OnnxTensor> tensors;
        for (const auto& each : proto.tensors()) tensors.push_back(tensor(each));
        return tensors;
    }

    [[nodiscard]] OnnxNode node(const onnx::NodeProto& proto) const {
        OnnxNode node{.op_type = proto.op_type(), .domain = standard_as_empty(proto.domain()), .name = proto.name()};
        node.inputs.assign(proto.input().begin(), proto.input().end());
        node.outputs.assign(proto.output().begin(), proto.output().end());
        for (const auto& each : proto.attribute()) node.attributes[each.name()] = attribute(each);
        if (!node.domain.empty()) node.overload = last_field(proto, node_overload_field);
        return node;
    }

    [[nodiscard]] OnnxLocalFunction function(const onnx::FunctionProto& proto) const {
        OnnxGraph body{.opset = 0};
        read_opsets(proto.opset_import(), body);
        for (const std::string& name : proto.input()) body.inputs.push_back({name});
        for (const std::string& name : proto.output()) body.outputs.push_back({name});
        for (const auto& entry : proto.node()) body.nodes.push_back(node(entry));
        OnnxAttributes attributes;
        for (const std::string& name : proto.attribute()) attributes[name] = {};
        for (const std::string& bytes : fields_in(proto.SerializeAsString(), function_defaults_field)) {
            onnx::AttributeProto entry;
            if (!entry.ParseFromString(bytes))
                fail<FileError>(source_, ": the function ", in_quotes(proto.name()), " has a damaged attribute");
            attributes[entry.name()] = attribute(entry);
        }
        return {standard_as_empty(proto.domain()), proto.name(), body, attributes,
                last_field(proto, function_overload_field)};
    }

    Input input_;
    std::string source_;
    fs::path path_;
};

}  // namespace

OnnxGraph OnnxGraph::load(const fs::path& path) {
    return with_memory_errors(path, [&] { return Reader(Input(path), path).graph(); });
}

OnnxGraph OnnxGraph::from_bytes(std::span<const std::byte> bytes) {
    return with_memory_errors("ONNX bytes", [&] { return Reader({"ONNX bytes", bytes}, {}).graph(); });
}

Tensor io::load_onnx_tensor(const fs::path& path) {
    const OnnxTensor tensor = with_memory_errors(path, [&] { return Reader(Input(path), path).lone_tensor(); });
    if (!tensor.values.defined()) fail<FileError>(path.string(), ": no tensor holds the type ", tensor.type);
    return tensor.values;
}

bool detail::is_standard_operator(const std::string& name, std::int64_t opset) {
    // What has come since opset 17, where the oldest library that Spool builds with ends.
    static const std::map<std::int64_t, std::set<std::string_view>> added_in{
        {18,
         {"BitwiseAnd", "BitwiseNot", "BitwiseOr", "BitwiseXor", "CenterCropPad", "Col2Im", "GroupNormalization",
          "Mish"}},
        {19, {"DeformConv"}},
        {20, {"AffineGrid", "Gelu", "ImageDecoder", "RegexFullMatch", "StringConcat", "StringSplit"}},
        {23, {"Attention", "RMSNormalization", "RotaryEmbedding"}},
        {24, {"Swish", "TensorScatter"}},
        {26, {"BitCast", "CumProd"}},
        {27, {"CausalConvWithState", "LinearAttention"}}};
    for (const auto& [first_opset, names] : added_in) {
        if (names.contains(name)) return first_opset <= opset;
    }
    return onnx::OpSchemaRegistry::Schema(name, static_cast<int>(opset)) != nullptr;
}

void detail::run_onnx_checker(const fs::path& path, const OnnxGraph& graph, OnnxValidation& validation) {
    const int known_opset = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
    if (graph.opset > known_opset || graph.ir_version > static_cast<int>(onnx::IR_VERSION)) {
        validation.warnings.push_back(text("only the structure was checked: the file has opset ", graph.opset,
                                           " and IR version ", *graph.ir_version, ", and this ONNX library knows ",
                                           known_opset, " and ", static_cast<int>(onnx::IR_VERSION)));
        return;
    }
    try {
        onnx::checker::check_model(fs::absolute(path).string());
    } catch (const std::exception& error) {
        validation.errors.push_back(printable(error.what()));
    }
}

}  // namespace spool
