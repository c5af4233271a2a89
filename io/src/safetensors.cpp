// The layout: the header's length in 8 bytes, the header, then the tensors' bytes with no gaps.
#include <algorithm>
#include <cstring>
#include <spool/detail/fail.hpp>
#include <spool/detail/mapped_file.hpp>
#include <spool/detail/utf8.hpp>
#include <spool/io/safetensors.hpp>

#include "safetensors_header.hpp"

namespace spool::io {
namespace {

using detail::fail;
using detail::max_safetensors_header;
using detail::SafetensorsEntry;
using detail::SafetensorsHeader;
using detail::Stored;

constexpr std::size_t prefix = sizeof(std::uint64_t);

struct Contents {
    SafetensorsHeader header;
    std::span<const std::byte> data;
};

void check_ranges(const std::string& source, const Contents& contents) {
    std::vector<const SafetensorsEntry*> entries;
    for (const SafetensorsEntry& entry : contents.header.entries) entries.push_back(&entry);
    std::ranges::sort(entries, {}, [](const SafetensorsEntry* entry) { return std::pair(entry->begin, entry->end); });
    std::size_t covered = 0;
    for (const SafetensorsEntry* entry : entries) {
        if (entry->begin != covered) {
            fail<FileError>(source, ": ", detail::in_quotes(entry->name),
                            entry->begin < covered ? " overlaps" : " leaves a gap after", " the data before it");
        }
        covered = entry->end;
    }
    if (covered != contents.data.size()) {
        fail<FileError>(source, ": the header describes ", covered, " bytes of data, but there are ",
                        contents.data.size(), covered > contents.data.size() ? "; the file is cut short" : "");
    }
}

Contents open(const std::string& source, std::span<const std::byte> bytes) {
    if (bytes.size() < prefix) fail<FileError>(source, ": ", bytes.size(), " bytes are too few for a safetensors file");
    std::uint64_t length = 0;
    std::memcpy(&length, bytes.data(), prefix);
    if (length > max_safetensors_header) {
        fail<FileError>(source, ": not a safetensors file: its header would take ", length, " bytes, and the limit is ",
                        max_safetensors_header);
    }
    if (length > bytes.size() - prefix) fail<FileError>(source, ": the file is cut short inside its header");
    Contents contents{detail::parse_safetensors_header(source, detail::as_text(bytes.subspan(prefix, length))),
                      bytes.subspan(prefix + length)};
    check_ranges(source, contents);
    return contents;
}

NamedTensors read_safetensors(const std::string& source, std::span<const std::byte> bytes) {
    const auto [header, data] = open(source, bytes);
    NamedTensors tensors;
    for (const auto& [name, type, shape, begin, end] : header.entries) {
        tensors.add(name, detail::decode(source + ": " + detail::in_quotes(name), data.subspan(begin, end - begin),
                                         type, shape));
    }
    return tensors;
}

Stored type_for(DType dtype, Precision precision) {
    if (!is_floating(dtype) || precision == Precision::same) return detail::stored_as(dtype);
    return precision == Precision::f32 ? Stored::f32 : precision == Precision::f16 ? Stored::f16 : Stored::bf16;
}

Bytes write(const std::string& target, const NamedTensors& tensors, const SafetensorsOptions& options) {
    SafetensorsHeader header{.entries = {}, .metadata = options.metadata};
    for (const auto& [name, tensor] : tensors) {
        if (!tensor.defined()) fail<FileError>(target, ": the tensor ", detail::in_quotes(name), " is undefined");
        header.entries.push_back({name, type_for(tensor.dtype(), options.precision), tensor.shape()});
    }
    // The widest elements go first, so that each tensor is aligned for readers that map the file.
    std::size_t size = 0;
    for (const std::size_t width : {8, 4, 2, 1}) {
        for (SafetensorsEntry& entry : header.entries) {
            if (size_of(entry.type) != width) continue;
            entry.begin = size;
            entry.end = size += detail::stored_bytes(target, entry.shape, entry.type);
        }
    }
    std::string json = detail::format_safetensors_header(target, header);
    json.append((prefix - json.size() % prefix) % prefix, ' ');
    const std::uint64_t length = json.size();
    if (length > max_safetensors_header)
        fail<FileError>(target, ": the header is past ", max_safetensors_header, " bytes");

    Bytes bytes(prefix + length + size);
    std::memcpy(bytes.data(), &length, prefix);
    std::memcpy(bytes.data() + prefix, json.data(), length);
    for (const SafetensorsEntry& entry : header.entries) {
        detail::encode(target + ": " + detail::in_quotes(entry.name), tensors.at(entry.name), entry.type,
                       bytes.data() + prefix + length + entry.begin);
    }
    return bytes;
}

}  // namespace

void save_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                      const SafetensorsOptions& options) {
    write_file(path, write(path.string(), tensors, options));
}

NamedTensors load_safetensors(const std::filesystem::path& path) {
    return read_safetensors(path.string(), detail::MappedFile(path).bytes());
}

Metadata load_safetensors_metadata(const std::filesystem::path& path) {
    return open(path.string(), detail::MappedFile(path).bytes()).header.metadata;
}

Bytes to_safetensors(const NamedTensors& tensors, const SafetensorsOptions& options) {
    return write("to_safetensors", tensors, options);
}

NamedTensors from_safetensors(std::span<const std::byte> bytes) { return read_safetensors("from_safetensors", bytes); }

Metadata safetensors_metadata(std::span<const std::byte> bytes) {
    return open("safetensors_metadata", bytes).header.metadata;
}

}  // namespace spool::io
