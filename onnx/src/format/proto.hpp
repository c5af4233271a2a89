// What the sources that read and write the protobuf schema share.
#pragma once

#include <filesystem>
#include <spool/onnx/inspect.hpp>

namespace spool::detail {

/// Adds the verdict of the ONNX library on a file that loads, or a warning if the file is newer than that library.
void run_onnx_checker(const std::filesystem::path& path, const io::OnnxGraph& graph, io::OnnxValidation& validation);

/// Protobuf's limit.
inline constexpr std::size_t max_onnx_bytes = (std::size_t{1} << 31) - 1;
/// In an initializer's doc string.
inline constexpr const char* buffer_note = "buffer";

}  // namespace spool::detail
