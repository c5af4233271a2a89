// What the sources that read and write the protobuf schema share.
#pragma once

#include <filesystem>
#include <spool/detail/stored.hpp>
#include <spool/onnx/inspect.hpp>

namespace spool::detail {

/// An element type of ONNX as one of files.
std::optional<Stored> stored_type(io::OnnxType type);

/// Adds the verdict of the ONNX library on a file that loads, or a warning if the file is newer than that library.
void run_onnx_checker(const std::filesystem::path& path, const io::OnnxGraph& graph, io::OnnxValidation& validation);

/// Whether the standard has an operator of this name at this opset, which is at most `max_import_opset`.
bool is_standard_operator(const std::string& name, std::int64_t opset);

// The numbers of fields that Debian 12's schema lacks.
inline constexpr int node_overload_field = 8;
inline constexpr int function_defaults_field = 11;
inline constexpr int function_overload_field = 13;

/// Protobuf's limit.
inline constexpr std::size_t max_onnx_bytes = (std::size_t{1} << 31) - 1;
/// In an initializer's doc string.
inline constexpr const char* buffer_note = "buffer";

}  // namespace spool::detail
