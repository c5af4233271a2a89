// What an ONNX file holds, and whether it is sound. Both results print as reports.
#pragma once

#include <spool/onnx/graph.hpp>

namespace spool::io {

struct OnnxValidation {
    bool valid = false;
    std::vector<std::string> errors;
    std::vector<std::string> warnings;
    std::vector<std::string> custom_operators;  ///< As `domain::Type`.
};

/// Checks the structure, and runs ONNX's own checker if that knows the file's versions. A bad file throws nothing.
OnnxValidation validate_onnx(const std::filesystem::path& path);

struct OnnxInfo {
    std::int64_t opset = 0;
    std::int64_t ir_version = 0;
    std::string producer;
    std::string producer_version;
    std::string graph_name;
    Metadata metadata;
    std::int64_t nodes = 0;
    std::int64_t initializers = 0;
    std::int64_t parameters = 0;  ///< The elements of the weights that an import would train.
    std::vector<OnnxValue> inputs;
    std::vector<OnnxValue> outputs;
};

OnnxInfo inspect_onnx(const std::filesystem::path& path);

std::ostream& operator<<(std::ostream& out, const OnnxValidation& validation);
std::ostream& operator<<(std::ostream& out, const OnnxInfo& info);

}  // namespace spool::io
