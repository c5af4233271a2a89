// The layout: the header's length in 8 bytes, the header, then the tensors' bytes with no gaps.
#include <spool/detail/safetensors.hpp>
#include <spool/detail/storage.hpp>

#include "safetensors_header.hpp"

namespace spool::io {
namespace {

using namespace detail;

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
            fail<FileError>(source, ": ", in_quotes(entry->name),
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
        if (input.text(0, 12) == "version http")
            fail<FileError>(source, ": this is a Git LFS pointer; `git lfs pull` fetches the file itself");
        fail<FileError>(source, ": not a safetensors file: its header would take ", length, " bytes, and the limit is ",
                        max_safetensors_header);
    }
    if (length > input.size() - prefix) fail<FileError>(source, ": the file is cut short inside its header");
    Contents contents{parse_safetensors_header(source, input.text(prefix, length)), prefix + length};
    check_ranges(source, contents.header, input.size() - contents.data_start);
    return contents;
}

std::string fault_of(const std::string& source, const SafetensorsEntry& entry) {
    return source + ": " + in_quotes(entry.name) + " has the unsupported type " + in_quotes(entry.foreign_type);
}

std::vector<SafetensorsEntry> entries_named(const std::string& source, const std::vector<SafetensorsEntry>& entries,
                                            const std::vector<std::string>& names) {
    std::map<std::string_view, const SafetensorsEntry*> by_name;
    for (const SafetensorsEntry& entry : entries) by_name[entry.name] = &entry;
    std::vector<SafetensorsEntry> chosen;
    for (const std::string& name : names) {
        if (!by_name.contains(name)) fail<FileError>(source, ": there is no tensor named ", in_quotes(name));
        chosen.push_back(*by_name[name]);
    }
    return chosen;
}

detail::LazyTensor lazy_tensor(const std::shared_ptr<const Input>& input, std::size_t data_start,
                               const SafetensorsEntry& entry) {
    if (!entry.foreign_type.empty()) return {.name = entry.name, .fault = fault_of(input->name(), entry)};
    const std::string where = input->name() + ": " + in_quotes(entry.name);
    const DType dtype = entry.type == Stored::bf16 ? DType::bf16 : widened(entry.type);
    const auto read = [=] {
        const Source bytes = input->from(data_start + entry.begin);
        if (entry.type != stored_as(dtype) || dtype == DType::boolean)
            return decode(where, bytes, entry.type, entry.shape);
        Tensor values = allocate(entry.shape, dtype);
        bytes({raw_mut<std::byte>(values), entry.end - entry.begin});
        return values;
    };
    return {entry.name, entry.shape, dtype, read};
}

Stored type_for(DType dtype, Precision precision) {
    if (!is_floating(wider(dtype)) || precision == Precision::same) return stored_as(dtype);
    return precision == Precision::f32 ? Stored::f32 : precision == Precision::f16 ? Stored::f16 : Stored::bf16;
}

}  // namespace
}  // namespace spool::io

namespace spool::detail {

io::Metadata read_safetensors_metadata(const Input& input) {
    return with_memory_errors(input.name(), [&] { return io::open(input).header.metadata; });
}

NamedTensors read_safetensors(const Input& input, const std::vector<std::string>* names) {
    return with_memory_errors(input.name(), [&] {
        auto [header, data_start] = io::open(input);
        if (names) header.entries = io::entries_named(input.name(), header.entries, *names);
        for (const SafetensorsEntry& entry : header.entries) {
            if (!entry.foreign_type.empty())
                throw FileError(io::fault_of(input.name(), entry) +
                                "; load_into, or a list of names, reads the others");
        }
        NamedTensors tensors;
        for (const SafetensorsEntry& entry : header.entries) {
            const std::string where = input.name() + ": " + in_quotes(entry.name);
            tensors.add(entry.name, decode(where, input.from(data_start + entry.begin), entry.type, entry.shape));
        }
        return tensors;
    });
}

Output safetensors_file(const std::string& target, const NamedTensors& tensors, const io::SafetensorsOptions& options) {
    using io::prefix;
    SafetensorsHeader header{.entries = {}, .metadata = options.metadata};
    for (const auto& [name, tensor] : tensors) {
        if (!tensor.defined()) fail<FileError>(target, ": the tensor ", in_quotes(name), " is undefined");
        header.entries.push_back({name, io::type_for(tensor.dtype(), options.precision), tensor.shape()});
    }
    // The widest elements go first, so that each tensor is aligned for readers that map the file.
    std::size_t size = 0;
    std::vector<std::pair<std::string, Stored>> laid_out;
    for (const std::size_t width : {8, 4, 2, 1}) {
        for (SafetensorsEntry& entry : header.entries) {
            if (size_of(entry.type) != width) continue;
            entry.begin = size;
            entry.end = size += stored_bytes(target, entry.shape, entry.type);
            laid_out.emplace_back(entry.name, entry.type);
        }
    }
    std::string json = format_safetensors_header(target, header);
    json.append((prefix - json.size() % prefix) % prefix, ' ');
    const std::uint64_t length = json.size();
    if (length > max_safetensors_header)
        fail<FileError>(target, ": the header is past ", max_safetensors_header, " bytes");

    const auto write = [=, &tensors](const Sink& sink) {
        sink(std::as_bytes(std::span(&length, 1)));
        sink(bytes_in(json));
        for (const auto& [name, type] : laid_out) encode(target + ": " + in_quotes(name), tensors.at(name), type, sink);
    };
    return {prefix + length + size, write};
}

}  // namespace spool::detail

namespace spool::io {

void save_safetensors(const std::filesystem::path& path, const NamedTensors& tensors,
                      const SafetensorsOptions& options) {
    with_memory_errors(path, [&] { safetensors_file(path, tensors, options).save(path); });
}

Bytes to_safetensors(const NamedTensors& tensors, const SafetensorsOptions& options) {
    return with_memory_errors("to_safetensors",
                              [&] { return safetensors_file("to_safetensors", tensors, options).bytes(); });
}

NamedTensors load_safetensors(const std::filesystem::path& path) { return read_safetensors(Input(path)); }
NamedTensors load_safetensors(const std::filesystem::path& path, const std::vector<std::string>& names) {
    return read_safetensors(Input(path), &names);
}
NamedTensors from_safetensors(std::span<const std::byte> bytes) {
    return read_safetensors(Input("from_safetensors", bytes));
}

Metadata load_safetensors_metadata(const std::filesystem::path& path) { return read_safetensors_metadata(Input(path)); }
Metadata safetensors_metadata(std::span<const std::byte> bytes) {
    return read_safetensors_metadata(Input("safetensors_metadata", bytes));
}

}  // namespace spool::io

std::vector<spool::detail::LazyTensor> spool::detail::list_safetensors(const std::filesystem::path& path) {
    const auto input = std::make_shared<const Input>(path);
    const auto [header, data_start] = io::open(*input);
    std::vector<LazyTensor> tensors;
    for (const SafetensorsEntry& entry : header.entries) tensors.push_back(io::lazy_tensor(input, data_start, entry));
    return tensors;
}
