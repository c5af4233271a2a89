// From a graph to the protobuf schema.
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <spool/detail/fail.hpp>
#include <spool/detail/utf8.hpp>

#include "format/proto.hpp"
#include "format/structure.hpp"
#include "format/types.hpp"
#include "format/wire.hpp"

namespace spool::io {
namespace {

using namespace detail;
using Kind = onnx::AttributeProto;

/// From the table of releases in ONNX's Versioning.md. Before 4, each initializer had to be an input too.
std::int64_t oldest_ir_version(std::int64_t opset) {
    constexpr std::int64_t first_opsets[] = {10, 11, 12, 15, 19, 21, 23, 24, 25};
    return 4 + std::ranges::upper_bound(first_opsets, opset) - first_opsets;
}

/// All but the data.
Stored describe(const std::string& where, const OnnxTensor& tensor, onnx::TensorProto& proto) {
    const auto type = stored_type(tensor.type);
    if (!type || !tensor.values.defined() || is_floating(widened(*type)) != is_floating(wider(tensor.values.dtype()))) {
        fail<FileError>(where, " cannot be stored as ", tensor.type);
    }
    proto.set_data_type(static_cast<int>(tensor.type));
    for (const std::int64_t size : tensor.values.shape()) proto.add_dims(size);
    return *type;
}

void write(const std::string& where, const OnnxTensor& tensor, onnx::TensorProto& proto) {
    std::string& bytes = *proto.mutable_raw_data();
    encode(where, tensor.values, describe(where, tensor, proto), [&](std::span<const std::byte> piece) {
        bytes.append(reinterpret_cast<const char*>(piece.data()), piece.size());
    });
}

struct AttributeWriter {
    const std::string& where;
    Kind& proto;

    Kind::AttributeType operator()(std::monostate /*unread*/) const {
        fail<FileError>(where, " has no value that can be written");
    }
    Kind::AttributeType operator()(std::int64_t value) const {
        proto.set_i(value);
        return Kind::INT;
    }
    Kind::AttributeType operator()(double value) const {
        proto.set_f(static_cast<float>(value));
        return Kind::FLOAT;
    }
    Kind::AttributeType operator()(const std::string& value) const {
        proto.set_s(value);
        return Kind::STRING;
    }
    Kind::AttributeType operator()(const OnnxTensor& value) const {
        write(where, value, *proto.mutable_t());
        return Kind::TENSOR;
    }
    Kind::AttributeType operator()(const std::vector<std::int64_t>& values) const {
        for (const std::int64_t value : values) proto.add_ints(value);
        return Kind::INTS;
    }
    Kind::AttributeType operator()(const std::vector<double>& values) const {
        for (const double value : values) proto.add_floats(static_cast<float>(value));
        return Kind::FLOATS;
    }
    Kind::AttributeType operator()(const std::vector<std::string>& values) const {
        for (const std::string& value : values) proto.add_strings(value);
        return Kind::STRINGS;
    }
    Kind::AttributeType operator()(const std::vector<OnnxTensor>& values) const {
        for (const OnnxTensor& value : values) write(where, value, *proto.add_tensors());
        return Kind::TENSORS;
    }
};

void write(const OnnxValue& value, onnx::ValueInfoProto& proto) {
    proto.set_name(value.name);
    auto& type = *proto.mutable_type()->mutable_tensor_type();
    type.set_elem_type(static_cast<int>(value.type));
    if (!value.shape) return;
    auto& shape = *type.mutable_shape();
    for (const OnnxDim& dim : *value.shape) {
        auto& written = *shape.add_dim();
        if (dim.size) written.set_dim_value(*dim.size);
        if (!dim.size && !dim.name.empty()) written.set_dim_param(dim.name);
    }
}

void write(const std::string& target, const OnnxNode& node, onnx::NodeProto& proto) {
    proto.set_op_type(node.op_type);
    if (!node.name.empty()) proto.set_name(node.name);
    if (!node.domain.empty()) proto.set_domain(node.domain);
    for (const std::string& input : node.inputs) proto.add_input(input);
    for (const std::string& output : node.outputs) proto.add_output(output);
    for (const auto& [name, value] : node.attributes) {
        Kind& attribute = *proto.add_attribute();
        attribute.set_name(name);
        const std::string where = text(target, ": the attribute ", in_quotes(name), " of ", in_quotes(label_of(node)));
        attribute.set_type(std::visit(AttributeWriter{where, attribute}, value));
    }
}

Output onnx_file(const std::string& target, const OnnxGraph& graph) {
    onnx::ModelProto model;
    model.set_ir_version(std::max<std::int64_t>(graph.ir_version.value_or(oldest_ir_version(graph.opset)), 4));
    model.set_producer_name(graph.producer);
    model.set_producer_version(graph.producer_version.empty() && graph.producer == "Spool" ? SPOOL_VERSION
                                                                                           : graph.producer_version);
    for (const auto& [key, value] : graph.metadata) {
        if (!is_utf8(key) || !is_utf8(value))
            fail<FileError>(target, ": the metadata under ", in_quotes(key), " is not UTF-8");
        auto& entry = *model.add_metadata_props();
        entry.set_key(key);
        entry.set_value(value);
    }
    auto domains = graph.domains;
    domains[""] = graph.opset;
    for (const OnnxNode& node : graph.nodes) domains.try_emplace(node.domain, 1);
    for (const auto& [domain, version] : domains) {
        auto& set = *model.add_opset_import();
        set.set_domain(domain);
        set.set_version(version);
    }

    onnx::GraphProto proto;
    proto.set_name(graph.name);
    for (const OnnxValue& input : graph.inputs) write(input, *proto.add_input());
    for (const OnnxValue& output : graph.outputs) write(output, *proto.add_output());
    for (const std::size_t index : running_order(target, graph)) write(target, graph.nodes[index], *proto.add_node());

    // Fields may come in any order. So the graph goes last, the initializers last in it, and their data last in each.
    struct Weight {
        std::string where;
        std::string head;
        Tensor values;
        Stored type;
    };
    std::vector<Weight> weights;
    std::size_t weights_size = 0;
    for (const auto& [name, tensor, is_buffer] : graph.initializers) {
        onnx::TensorProto initializer;
        initializer.set_name(name);
        if (is_buffer) initializer.set_doc_string(buffer_note);
        const std::string where = target + ": the initializer " + in_quotes(name);
        const Stored type = describe(where, tensor, initializer);
        const std::size_t size = stored_bytes(where, tensor.values.shape(), type);
        std::string head = initializer.SerializeAsString() + field_head(onnx::TensorProto::kRawDataFieldNumber, size);
        head.insert(0, field_head(onnx::GraphProto::kInitializerFieldNumber, head.size() + size));
        weights_size += head.size() + size;
        weights.push_back({where, head, tensor.values, type});
    }
    const std::size_t graph_size = proto.ByteSizeLong() + weights_size;
    std::string head = model.SerializeAsString() + field_head(onnx::ModelProto::kGraphFieldNumber, graph_size);
    const std::size_t size = head.size() + graph_size;
    if (size > max_onnx_bytes) fail<FileError>(target, ": ", size, " bytes are past protobuf's limit of 2 GiB");
    (void)proto.AppendToString(&head);
    return {size, [head = std::move(head), weights](const Sink& sink) {
                sink(bytes_in(head));
                for (const Weight& weight : weights) {
                    sink(bytes_in(weight.head));
                    encode(weight.where, weight.values, weight.type, sink);
                }
            }};
}

}  // namespace

Bytes OnnxGraph::to_bytes() const {
    return with_memory_errors("ONNX bytes", [&] { return onnx_file("ONNX bytes", *this).bytes(); });
}

void OnnxGraph::save(const std::filesystem::path& path) const {
    with_memory_errors(path, [&] { onnx_file(path, *this).save(path); });
}

}  // namespace spool::io
