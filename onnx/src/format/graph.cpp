#include <algorithm>
#include <array>
#include <spool/detail/fail.hpp>
#include <spool/detail/utf8.hpp>
#include <spool/onnx/graph.hpp>

#include "format/proto.hpp"

namespace spool {
namespace {

using io::OnnxType;

// In the order of `Stored`.
constexpr std::array types{OnnxType::boolean, OnnxType::u8,  OnnxType::i8,  OnnxType::u16, OnnxType::i16,
                           OnnxType::u32,     OnnxType::i32, OnnxType::u64, OnnxType::i64, OnnxType::f16,
                           OnnxType::bf16,    OnnxType::f32, OnnxType::f64};

}  // namespace

std::optional<detail::Stored> detail::stored_type(OnnxType type) {
    const auto* const found = std::ranges::find(types, type);
    return found == types.end() ? std::nullopt : std::optional(static_cast<Stored>(found - types.begin()));
}

namespace io {

OnnxType onnx_type(DType dtype) { return types[static_cast<std::size_t>(detail::stored_as(dtype))]; }

std::optional<DType> tensor_type(OnnxType type) {
    const auto stored = detail::stored_type(type);
    return stored ? std::optional(detail::widened(*stored)) : std::nullopt;
}

std::ostream& operator<<(std::ostream& out, OnnxType type) {
    if (const auto stored = detail::stored_type(type)) return out << detail::name_of(*stored);
    if (type == OnnxType::string || type == OnnxType::undefined)
        return out << (type == OnnxType::string ? "string" : "undefined");
    return out << "ONNX type " << static_cast<int>(type);
}

std::ostream& operator<<(std::ostream& out, const OnnxValue& value) {
    out << detail::printable(value.name) << (value.is_sequence ? ": sequence of " : ": ") << value.type;
    if (!value.shape) return out << " of any shape";
    std::string sizes;
    for (const OnnxDim& dim : *value.shape) {
        sizes += (sizes.empty() ? "" : ", ") + (dim.size           ? std::to_string(*dim.size)
                                                : dim.name.empty() ? "?"
                                                                   : detail::printable(dim.name));
    }
    return out << " [" << sizes << ']';
}

OnnxSubgraph::OnnxSubgraph(const OnnxGraph& graph) : graph_(std::make_shared<OnnxGraph>(graph)) {}

void OnnxNode::fail_on_attribute(std::string_view key) const {
    detail::fail<FileError>(op_type, ": the attribute \"", key,
                            attributes.contains(key) ? "\" is of the wrong kind" : "\" is missing");
}

}  // namespace io
}  // namespace spool
