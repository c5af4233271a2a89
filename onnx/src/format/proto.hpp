// What the sources that read and write the protobuf schema share.
#pragma once

#include <filesystem>
#include <optional>
#include <spool/detail/stored.hpp>
#include <spool/detail/streams.hpp>
#include <spool/onnx/inspect.hpp>
#include <vector>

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

// Protobuf's wire format, just far enough to keep the weights out of its messages, which would be a second copy.

/// What comes before the `size` bytes of a string or a message.
std::string field_head(int number, std::size_t size);

/// Each string or message with this number in a sound message. It reads what is newer than the schema at hand.
std::vector<std::string> fields_in(const std::string& message, int number);

/// Where some bytes lie in an input.
struct ByteRange {
    std::size_t offset;
    std::size_t size;
};

/// The message in `range`, with a `ByteRange` in place of each string that the field numbers of `path` lead to.
/// Nothing if it is damaged.
std::optional<std::string> with_ranges(const Input& input, ByteRange range, std::span<const int> path);

}  // namespace spool::detail
