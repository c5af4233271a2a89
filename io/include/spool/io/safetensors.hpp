// Named tensors in the safetensors format, which Python reads and writes too.
//
//     io::save_safetensors("net.safetensors", net.state());
//     net.load_state(io::load_safetensors("net.safetensors"));
#pragma once

#include <cstdint>
#include <spool/io/files.hpp>
#include <spool/named_tensors.hpp>

namespace spool::io {

/// How floating tensors are stored. A value is rounded to the nearest; one that would become infinite is an error.
enum class Precision : std::uint8_t { same, f32, f16, bf16 };

/// The options of `save_safetensors`.
struct SafetensorsOptions {
    Metadata metadata{};                    ///< Goes into the file's header.
    Precision precision = Precision::same;  ///< By default each tensor keeps its type.
};

/// Writes the file, whole or not at all.
void save_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                      const SafetensorsOptions& options = {});
/// All tensors, in the header's order. f16 and bf16 widen to `f32`, and integers other than u8 to `i64`.
NamedTensors load_safetensors(const std::filesystem::path& path);
/// Only these tensors, in this order. The others may be of any type.
NamedTensors load_safetensors(const std::filesystem::path& path, const std::vector<std::string>& names);
/// The notes in a file, for which only its header is read.
Metadata load_safetensors_metadata(const std::filesystem::path& path);

/// The bytes that `save_safetensors` would write.
Bytes to_safetensors(const NamedTensors& tensors, const SafetensorsOptions& options = {});
/// `load_safetensors` from bytes in memory.
NamedTensors from_safetensors(std::span<const std::byte> bytes);
/// `load_safetensors_metadata` from bytes in memory.
Metadata safetensors_metadata(std::span<const std::byte> bytes);

}  // namespace spool::io
