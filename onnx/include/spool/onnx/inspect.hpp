// What an ONNX file holds, and whether it is sound. Both results print as reports.
#pragma once

#include <spool/onnx/graph.hpp>

namespace spool::io {

/// What `validate_onnx` found.
struct OnnxValidation {
    bool valid = false;                         ///< Whether there is no error.
    std::vector<std::string> errors;            ///< What makes the file unsound.
    std::vector<std::string> warnings;          ///< What is allowed, but may not be meant.
    std::vector<std::string> custom_operators;  ///< As `domain::Type`.
};

/// Checks the structure, and runs ONNX's own checker if that knows the file's versions. A bad file throws nothing.
OnnxValidation validate_onnx(const std::filesystem::path& path);

/// What `inspect_onnx` found.
struct OnnxInfo {
    std::int64_t opset = 0;            ///< The version of the standard operators.
    std::int64_t ir_version = 0;       ///< The version of the file format.
    std::string producer;              ///< The program that made the model.
    std::string producer_version;      ///< That program's version.
    std::string graph_name;            ///< The main graph's name.
    Metadata metadata;                 ///< The notes that the file holds.
    std::int64_t nodes = 0;            ///< How many the main graph has.
    std::int64_t initializers = 0;     ///< How many weights and constants it has.
    std::int64_t parameters = 0;       ///< The elements of the weights that an import would train.
    std::vector<OnnxValue> inputs{};   ///< What a caller gives.
    std::vector<OnnxValue> outputs{};  ///< What a caller gets.
};

/// Reads a file's facts without running it.
OnnxInfo inspect_onnx(const std::filesystem::path& path);

/// Prints a report.
std::ostream& operator<<(std::ostream& out, const OnnxValidation& validation);
std::ostream& operator<<(std::ostream& out, const OnnxInfo& info);

}  // namespace spool::io
