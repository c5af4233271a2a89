// From a graph to the protobuf schema.
#include <onnx/onnx_pb.h>

#include "format/proto.hpp"
#include "format/structure.hpp"

namespace spool::io {
namespace {

namespace fs = std::filesystem;
using namespace detail;
using Kind = onnx::AttributeProto;

/// Runtimes work out shapes from small tensors, and look for those in the model's own file.
constexpr std::size_t least_external_bytes = 1024;
/// So that a runtime can map the data into memory and use it there.
constexpr std::size_t external_alignment = 64;

// In the order of `OnnxAttribute`.
constexpr std::array attribute_kinds{Kind::UNDEFINED, Kind::INT,   Kind::FLOAT,    Kind::STRING,
                                     Kind::TENSOR,    Kind::INTS,  Kind::FLOATS,   Kind::STRINGS,
                                     Kind::TENSORS,   Kind::GRAPH, Kind::UNDEFINED};

/// From the table of releases in ONNX's Versioning.md. Before 4, each initializer had to be an input too.
std::int64_t oldest_ir_version(const OnnxGraph& graph) {
    constexpr std::int64_t first_opsets[] = {10, 11, 12, 15, 19, 21, 23, 24, 25};
    const std::int64_t version = 4 + std::ranges::upper_bound(first_opsets, graph.opset) - first_opsets;
    return graph.functions.empty() ? version : std::max<std::int64_t>(version, 10);
}

void add_field(google::protobuf::MessageLite& message, int number, const std::string& bytes) {
    if (!bytes.empty()) (void)message.MergeFromString(field_head(number, bytes.size()) + bytes);
}

void set_entry(onnx::StringStringEntryProto& entry, const std::string& key, const std::string& value) {
    entry.set_key(key);
    entry.set_value(value);
}

/// A tensor's elements, which are encoded only as they are written, and the bytes before them.
struct Payload {
    std::string where;
    Tensor values;
    Stored type;
    std::size_t size;
    std::string head{};
};

Output output_of(std::string head, std::vector<Payload> payloads) {
    std::size_t size = head.size();
    for (const Payload& payload : payloads) size += payload.head.size() + payload.size;
    return {size, [head = std::move(head), payloads = std::move(payloads)](const Sink& sink) {
                sink(bytes_in(head));
                for (const Payload& payload : payloads) {
                    sink(bytes_in(payload.head));
                    encode(payload.where, payload.values, payload.type, sink);
                }
            }};
}

/// All but the data.
Payload describe(const std::string& where, const OnnxTensor& tensor, onnx::TensorProto& proto) {
    const auto type = stored_type(tensor.type);
    if (!type || !tensor.values.defined() || is_floating(widened(*type)) != is_floating(wider(tensor.values.dtype()))) {
        fail<FileError>(where, " cannot be stored as ", tensor.type);
    }
    proto.set_data_type(static_cast<int>(tensor.type));
    for (const std::int64_t size : tensor.values.shape()) proto.add_dims(size);
    return {where, tensor.values, *type, stored_bytes(where, tensor.values.shape(), *type)};
}

void describe(const OnnxValue& value, onnx::ValueInfoProto& proto) {
    proto.set_name(value.name);
    if (value.type == OnnxType::undefined && !value.shape) return;
    onnx::TypeProto& whole = *proto.mutable_type();
    auto& type =
        *(value.is_sequence ? *whole.mutable_sequence_type()->mutable_elem_type() : whole).mutable_tensor_type();
    type.set_elem_type(static_cast<int>(value.type));
    if (!value.shape) return;
    auto& shape = *type.mutable_shape();
    for (const OnnxDim& dim : *value.shape) {
        auto& written = *shape.add_dim();
        if (dim.size) written.set_dim_value(*dim.size);
        if (!dim.size && !dim.name.empty()) written.set_dim_param(dim.name);
    }
}

void list_opsets(const OnnxGraph& graph, google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& sets) {
    auto domains = graph.domains;
    if (graph.opset > 0) domains[""] = graph.opset;
    for_each_graph(graph, [&](const OnnxGraph& each) {
        for (const OnnxNode& node : each.nodes) domains.try_emplace(node.domain, 1);
    });
    for (const auto& [domain, version] : domains) {
        auto& set = *sets.Add();
        set.set_domain(domain);
        set.set_version(version);
    }
}

/// About the size of the file, without encoding anything.
std::size_t estimated_bytes(const OnnxGraph& graph) {
    constexpr std::size_t for_names = 1024;
    std::size_t total = 0;
    const auto add = [&](const OnnxTensor& tensor) {
        const auto type = stored_type(tensor.type);
        total += for_names + (type && tensor.values.defined() ? tensor.values.numel() * size_of(*type) : 0);
    };
    for_each_graph(graph, [&](const OnnxGraph& each) {
        total += for_names * each.nodes.size();
        for (const OnnxInitializer& initializer : each.initializers) add(initializer.tensor);
        for (const OnnxNode& node : each.nodes) {
            for (const auto& [name, attribute] : node.attributes) {
                if (const auto* tensor = std::get_if<OnnxTensor>(&attribute)) add(*tensor);
            }
        }
    });
    return total;
}

class ModelWriter {
public:
    /// Large tensors go to the file `data_name`, unless that is empty.
    ModelWriter(std::string target, const OnnxGraph& graph, std::string data_name = "")
        : target_(std::move(target)), data_name_(std::move(data_name)) {
        onnx::ModelProto header = header_of(graph);
        onnx::GraphProto proto;
        write_without_initializers(graph, proto);
        // Fields may come in any order. So the graph goes last, the initializers last in it, and their data last in
        // each.
        std::vector<Payload> weights;
        std::size_t weights_size = 0;
        for (const OnnxInitializer& initializer : graph.initializers) {
            onnx::TensorProto entry;
            Payload weight = describe_initializer(initializer, entry);
            if (write_outside(weight, entry)) {
                *proto.add_initializer() = std::move(entry);
                continue;
            }
            weight.head = entry.SerializeAsString() + field_head(onnx::TensorProto::kRawDataFieldNumber, weight.size);
            weight.head.insert(0,
                               field_head(onnx::GraphProto::kInitializerFieldNumber, weight.head.size() + weight.size));
            weights_size += weight.head.size() + weight.size;
            weights.push_back(std::move(weight));
        }
        const std::size_t graph_size = proto.ByteSizeLong() + weights_size;
        std::string head = header.SerializeAsString() + field_head(onnx::ModelProto::kGraphFieldNumber, graph_size);
        if (const std::size_t size = head.size() + graph_size; size > max_onnx_bytes)
            fail<FileError>(target_, ": ", size, " bytes are past protobuf's limit of 2 GiB; save to a file");
        (void)proto.AppendToString(&head);
        model = output_of(std::move(head), std::move(weights));
        data = output_of("", std::move(external_));
    }

    Output model{};
    Output data{};

private:
    onnx::ModelProto header_of(const OnnxGraph& graph) {
        onnx::ModelProto proto;
        proto.set_ir_version(std::max<std::int64_t>(graph.ir_version.value_or(oldest_ir_version(graph)), 4));
        proto.set_producer_name(graph.producer);
        proto.set_producer_version(
            graph.producer_version.empty() && graph.producer == "Spool" ? SPOOL_VERSION : graph.producer_version);
        for (const auto& [key, value] : graph.metadata) {
            if (!is_utf8(key) || !is_utf8(value))
                fail<FileError>(target_, ": the metadata under ", in_quotes(key), " is not UTF-8");
            set_entry(*proto.add_metadata_props(), key, value);
        }
        list_opsets(graph, *proto.mutable_opset_import());
        for (const OnnxLocalFunction& function : graph.functions) write(function, *proto.add_functions());
        return proto;
    }

    Payload describe_initializer(const OnnxInitializer& initializer, onnx::TensorProto& proto) const {
        proto.set_name(initializer.name);
        if (initializer.is_buffer) proto.set_doc_string(buffer_note);
        return describe(target_ + ": the initializer " + in_quotes(initializer.name), initializer.tensor, proto);
    }

    /// False if the data belongs in the model's own file.
    bool write_outside(Payload payload, onnx::TensorProto& proto) {
        if (data_name_.empty() || payload.size < least_external_bytes) return false;
        payload.head.resize((external_alignment - data_size_ % external_alignment) % external_alignment);
        data_size_ += payload.head.size();
        proto.set_data_location(onnx::TensorProto::EXTERNAL);
        set_entry(*proto.add_external_data(), "location", data_name_);
        set_entry(*proto.add_external_data(), "offset", std::to_string(data_size_));
        set_entry(*proto.add_external_data(), "length", std::to_string(payload.size));
        data_size_ += payload.size;
        external_.push_back(std::move(payload));
        return true;
    }

    void write_data(const Payload& payload, onnx::TensorProto& proto) {
        if (write_outside(payload, proto)) return;
        std::string& bytes = *proto.mutable_raw_data();
        encode(payload.where, payload.values, payload.type, [&](std::span<const std::byte> piece) {
            bytes.append(reinterpret_cast<const char*>(piece.data()), piece.size());
        });
    }

    void write(const std::string& owner, const std::string& name, const OnnxAttribute& attribute, Kind& proto) {
        const std::string where = target_ + ": the attribute " + in_quotes(name) + " of " + in_quotes(owner);
        const auto write_tensor = [&](const OnnxTensor& tensor, onnx::TensorProto& entry) {
            write_data(describe(where, tensor, entry), entry);
        };
        proto.set_name(name);
        proto.set_type(attribute_kinds[attribute.index()]);
        if (const auto* integer = std::get_if<std::int64_t>(&attribute)) {
            proto.set_i(*integer);
        } else if (const auto* real = std::get_if<double>(&attribute)) {
            proto.set_f(static_cast<float>(*real));
        } else if (const auto* word = std::get_if<std::string>(&attribute)) {
            proto.set_s(*word);
        } else if (const auto* tensor = std::get_if<OnnxTensor>(&attribute)) {
            write_tensor(*tensor, *proto.mutable_t());
        } else if (const auto* integers = std::get_if<std::vector<std::int64_t>>(&attribute)) {
            for (const std::int64_t value : *integers) proto.add_ints(value);
        } else if (const auto* reals = std::get_if<std::vector<double>>(&attribute)) {
            for (const double value : *reals) proto.add_floats(static_cast<float>(value));
        } else if (const auto* words = std::get_if<std::vector<std::string>>(&attribute)) {
            for (const std::string& value : *words) proto.add_strings(value);
        } else if (const auto* tensors = std::get_if<std::vector<OnnxTensor>>(&attribute)) {
            for (const OnnxTensor& value : *tensors) write_tensor(value, *proto.add_tensors());
        } else if (const auto* subgraph = std::get_if<OnnxSubgraph>(&attribute)) {
            write_without_initializers(**subgraph, *proto.mutable_g());
            for (const OnnxInitializer& initializer : (*subgraph)->initializers) {
                onnx::TensorProto& entry = *proto.mutable_g()->add_initializer();
                write_data(describe_initializer(initializer, entry), entry);
            }
        } else if (const auto* reference = std::get_if<OnnxReference>(&attribute);
                   reference && Kind::AttributeType_IsValid(reference->kind)) {
            proto.set_type(static_cast<Kind::AttributeType>(reference->kind));
            proto.set_ref_attr_name(reference->attribute);
        } else {
            fail<FileError>(where, " has no value that can be written");
        }
    }

    void write_nodes(const OnnxGraph& graph, google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes) {
        for (const std::size_t index : running_order(target_, graph)) {
            const OnnxNode& node = graph.nodes[index];
            onnx::NodeProto& proto = *nodes.Add();
            proto.set_op_type(node.op_type);
            if (!node.name.empty()) proto.set_name(node.name);
            if (!node.domain.empty()) proto.set_domain(node.domain);
            for (const std::string& input : node.inputs) proto.add_input(input);
            for (const std::string& output : node.outputs) proto.add_output(output);
            for (const auto& [name, value] : node.attributes)
                write(label_of(node), name, value, *proto.add_attribute());
            add_field(proto, node_overload_field, node.overload);
        }
    }

    void write_without_initializers(const OnnxGraph& graph, onnx::GraphProto& proto) {
        proto.set_name(graph.name);
        for (const OnnxValue& input : graph.inputs) describe(input, *proto.add_input());
        for (const OnnxValue& output : graph.outputs) describe(output, *proto.add_output());
        write_nodes(graph, *proto.mutable_node());
    }

    void write(const OnnxLocalFunction& function, onnx::FunctionProto& proto) {
        const OnnxGraph& body = *function.body;
        if (!body.initializers.empty())
            fail<FileError>(target_, ": the function ", in_quotes(function.name), " cannot have initializers");
        proto.set_domain(function.domain);
        proto.set_name(function.name);
        for (const OnnxValue& input : body.inputs) proto.add_input(input.name);
        for (const OnnxValue& output : body.outputs) proto.add_output(output.name);
        list_opsets(body, *proto.mutable_opset_import());
        write_nodes(body, *proto.mutable_node());
        for (const auto& [name, value] : function.attributes) {
            if (std::holds_alternative<std::monostate>(value)) {
                proto.add_attribute(name);
                continue;
            }
            Kind entry;
            write(function.name, name, value, entry);
            add_field(proto, function_defaults_field, entry.SerializeAsString());
        }
        add_field(proto, function_overload_field, function.overload);
    }

    std::string target_;
    std::string data_name_;
    std::vector<Payload> external_;
    std::size_t data_size_ = 0;
};

/// If this throws, the model at `path` is as it was. No model reads `data` yet.
void save_pair(const OnnxGraph& graph, const fs::path& path, const fs::path& data) {
    const ModelWriter files(path, graph, data.filename());
    files.data.save(data);
    try {
        files.model.save(path);
    } catch (...) {
        std::error_code ignored;
        fs::remove(data, ignored);
        throw;
    }
}

/// Two files cannot be replaced at once. So the new data first gets a name of its own, and takes the usual one only
/// when the model no longer reads the old data. At each moment, the model on disk finds its own.
void save_with_data(const OnnxGraph& graph, const fs::path& path) {
    const fs::path usual = path.string() + ".data";
    fs::path spare = usual;
    std::error_code error;
    for (int n = 1; fs::exists(spare, error); ++n) spare = usual.string() + "." + std::to_string(n);
    save_pair(graph, path, spare);
    if (spare == usual) return;
    fs::remove(usual, error);
    if (!error) fs::create_hard_link(spare, usual, error);
    if (error) return;  // The pair is sound as it is.
    ModelWriter(path, graph, usual.filename()).model.save(path);
    fs::remove(spare, error);
}

}  // namespace

Bytes OnnxGraph::to_bytes() const {
    check_wiring("ONNX bytes", *this);
    return with_memory_errors("ONNX bytes", [&] { return ModelWriter("ONNX bytes", *this).model.bytes(); });
}

void OnnxGraph::save(const fs::path& path) const {
    check_wiring(path, *this);
    with_memory_errors(path, [&] {
        if (external_data || estimated_bytes(*this) > max_onnx_bytes) return save_with_data(*this, path);
        ModelWriter(path, *this).model.save(path);
    });
}

}  // namespace spool::io
