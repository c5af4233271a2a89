// The layout: the header's length in 8 bytes, the header, then the tensors' bytes with no gaps.
#include <algorithm>
#include <spool/detail/utf8.hpp>
#include <spool/io/safetensors.hpp>

#include "safetensors_header.hpp"

namespace spool::io {
namespace {

using detail::fail;
using detail::Input;
using detail::max_safetensors_header;
using detail::SafetensorsEntry;
using detail::SafetensorsHeader;
using detail::Stored;
using detail::with_memory_errors;

constexpr std::size_t prefix = sizeof(std::uint64_t);

struct Contents {
    SafetensorsHeader header;
    std::size_t data_start;
};

void check_ranges(const std::string& source, const SafetensorsHeader& header, std::size_t data_size) {
    std::vector<const SafetensorsEntry*> entries;
    for (const SafetensorsEntry& entry : header.entries) entries.push_back(&entry);
    std::ranges::sort(entries, {}, [](const SafetensorsEntry* entry) { return std::pair(entry->begin, entry->end); });
    std::size_t covered = 0;
    for (const SafetensorsEntry* entry : entries) {
        if (entry->begin != covered) {
            fail<FileError>(source, ": ", detail::in_quotes(entry->name),
                            entry->begin < covered ? " overlaps" : " leaves a gap after", " the data before it");
        }
        covered = entry->end;
    }
    if (covered != data_size) {
        fail<FileError>(source, ": the header describes ", covered, " bytes of data, but there are ", data_size,
                        covered > data_size ? "; the file is cut short" : "");
    }
}

Contents open(const Input& input) {
    const std::string& source = input.name();
    if (input.size() < prefix) fail<FileError>(source, ": ", input.size(), " bytes are too few for a safetensors file");
    std::uint64_t length = 0;
    input.from(0)(std::as_writable_bytes(std::span(&length, 1)));
    if (length > max_safetensors_header) {
        fail<FileError>(source, ": not a safetensors file: its header would take ", length, " bytes, and the limit is ",
                        max_safetensors_header);
    }
    if (length > input.size() - prefix) fail<FileError>(source, ": the file is cut short inside its header");
    Contents contents{detail::parse_safetensors_header(source, input.text(prefix, length)), prefix + length};
    check_ranges(source, contents.header, input.size() - contents.data_start);
    return contents;
}

Metadata read_metadata(const Input& input) {
    return with_memory_errors(input.name(), [&] { return open(input).header.metadata; });
}

NamedTensors read_safetensors(const Input& input) {
    return with_memory_errors(input.name(), [&] {
        const auto [header, data_start] = open(input);
        NamedTensors tensors;
        for (const auto& [name, type, shape, begin, end] : header.entries) {
            const std::string where = input.name() + ": " + detail::in_quotes(name);
            tensors.add(name, detail::decode(where, input.from(data_start + begin), type, shape));
        }
        return tensors;
    });
}

Stored type_for(DType dtype, Precision precision) {
    if (!is_floating(dtype) || precision == Precision::same) return detail::stored_as(dtype);
    return precision == Precision::f32 ? Stored::f32 : precision == Precision::f16 ? Stored::f16 : Stored::bf16;
}

detail::Output safetensors_file(const std::string& target, const NamedTensors& tensors,
                                const SafetensorsOptions& options) {
    SafetensorsHeader header{.entries = {}, .metadata = options.metadata};
    for (const auto& [name, tensor] : tensors) {
        if (!tensor.defined()) fail<FileError>(target, ": the tensor ", detail::in_quotes(name), " is undefined");
        header.entries.push_back({name, type_for(tensor.dtype(), options.precision), tensor.shape()});
    }
    // The widest elements go first, so that each tensor is aligned for readers that map the file.
    std::size_t size = 0;
    std::vector<std::pair<std::string, Stored>> laid_out;
    for (const std::size_t width : {8, 4, 2, 1}) {
        for (SafetensorsEntry& entry : header.entries) {
            if (size_of(entry.type) != width) continue;
            entry.begin = size;
            entry.end = size += detail::stored_bytes(target, entry.shape, entry.type);
            laid_out.emplace_back(entry.name, entry.type);
        }
    }
    std::string json = detail::format_safetensors_header(target, header);
    json.append((prefix - json.size() % prefix) % prefix, ' ');
    const std::uint64_t length = json.size();
    if (length > max_safetensors_header)
        fail<FileError>(target, ": the header is past ", max_safetensors_header, " bytes");

    const auto write = [=, &tensors](const detail::Sink& sink) {
        sink(std::as_bytes(std::span(&length, 1)));
        sink(detail::bytes_in(json));
        for (const auto& [name, type] : laid_out)
            detail::encode(target + ": " + detail::in_quotes(name), tensors.at(name), type, sink);
    };
    return {prefix + length + size, write};
}

}  // namespace

void save_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                      const SafetensorsOptions& options) {
    with_memory_errors(path, [&] { safetensors_file(path, tensors, options).save(path); });
}

Bytes to_safetensors(const NamedTensors& tensors, const SafetensorsOptions& options) {
    return with_memory_errors("to_safetensors",
                              [&] { return safetensors_file("to_safetensors", tensors, options).bytes(); });
}

NamedTensors load_safetensors(const std::filesystem::path& path) { return read_safetensors(Input(path)); }
NamedTensors from_safetensors(std::span<const std::byte> bytes) {
    return read_safetensors({"from_safetensors", bytes});
}

Metadata load_safetensors_metadata(const std::filesystem::path& path) { return read_metadata(Input(path)); }
Metadata safetensors_metadata(std::span<const std::byte> bytes) {
    return read_metadata({"safetensors_metadata", bytes});
}

}  // namespace spool::io
