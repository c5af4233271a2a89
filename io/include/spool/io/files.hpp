// Whole files as bytes. Each failure is a `FileError` that names the file.
#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace spool::io {

/// The contents of a file.
using Bytes = std::vector<std::byte>;
/// A user's own notes inside a file, in UTF-8.
using Metadata = std::map<std::string, std::string>;

/// Reads all of a file.
Bytes read_file(const std::filesystem::path& path);

/// Writes a temporary file beside `path`, syncs it, and renames it. A full disk or a kill leaves the old file whole.
/// Every save in Spool goes through here.
void write_file(const std::filesystem::path& path, std::span<const std::byte> bytes);
void write_file(const std::filesystem::path& path, std::string_view text);

}  // namespace spool::io
