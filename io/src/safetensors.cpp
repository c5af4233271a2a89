// The layout: the header's length in 8 bytes, the header, then the tensors' bytes with no gaps.
#include <spool/detail/safetensors.hpp>
#include <spool/detail/storage.hpp>

#include "safetensors_header.hpp"

namespace spool::detail {
namespace {

Stored type_for(DType dtype, io::Precision precision) {
    if (!is_floating(wider(dtype)) || precision == io::Precision::same) return stored_as(dtype);
    return precision == io::Precision::f32 ? Stored::f32 : precision == io::Precision::f16 ? Stored::f16 : Stored::bf16;
}

std::string fault_of(const std::string& source, const SafetensorsEntry& entry) {
    return source + ": " + in_quotes(entry.name) + " has the unsupported type " + in_quotes(entry.foreign_type);
}

Tensor read_entry(const Input& input, std::size_t data_start, const SafetensorsEntry& entry, DType dtype) {
    const Source bytes = input.from(data_start + entry.begin);
    if (entry.type != stored_as(dtype) || dtype == DType::boolean)
        return decode(input.name() + ": " + in_quotes(entry.name), bytes, entry.type, entry.shape);
    Tensor values = allocate(entry.shape, dtype);
    bytes({raw_mut<std::byte>(values), entry.end - entry.begin});
    return values;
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

}  // namespace

std::vector<LazyTensor> list_safetensors(const std::filesystem::path& path) {
    const Input input(path);
    const SafetensorsHeader header = read_safetensors_header(input);
    std::vector<LazyTensor> tensors;
    for (const SafetensorsEntry& entry : header.entries) {
        const DType dtype = entry.type == Stored::bf16 ? DType::bf16 : widened(entry.type);
        tensors.push_back({entry.name, entry.shape, dtype,
                           std::bind_front(read_entry, input, header.data_start, entry, dtype),
                           entry.foreign_type.empty() ? "" : fault_of(input.name(), entry)});
    }
    return tensors;
}

io::Metadata read_safetensors_metadata(const Input& input) {
    return with_memory_errors(input.name(), [&] { return read_safetensors_header(input).metadata; });
}

NamedTensors read_safetensors(const Input& input, const std::vector<std::string>* names) {
    return with_memory_errors(input.name(), [&] {
        auto [entries, metadata, data_start] = read_safetensors_header(input);
        if (names) entries = entries_named(input.name(), entries, *names);
        for (const SafetensorsEntry& entry : entries) {
            if (!entry.foreign_type.empty())
                fail<FileError>(fault_of(input.name(), entry), "; load_into, or a list of names, reads the others");
        }
        NamedTensors tensors;
        for (const auto& entry : entries)
            tensors.add(entry.name, read_entry(input, data_start, entry, widened(entry.type)));
        return tensors;
    });
}

Output safetensors_file(const std::string& target, const NamedTensors& tensors, const io::SafetensorsOptions& options) {
    SafetensorsHeader header{.metadata = options.metadata};
    for (const auto& [name, tensor] : tensors) {
        if (!tensor.defined()) fail<FileError>(target, ": the tensor ", in_quotes(name), " is undefined");
        header.entries.push_back({name, type_for(tensor.dtype(), options.precision), tensor.shape()});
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
    const std::string head = format_safetensors_header(target, header);
    const auto write = [=, &tensors](const Sink& sink) {
        sink(bytes_in(head));
        for (const auto& [name, type] : laid_out) encode(target + ": " + in_quotes(name), tensors.at(name), type, sink);
    };
    return {head.size() + size, write};
}

}  // namespace spool::detail

namespace spool::io {

using namespace detail;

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
