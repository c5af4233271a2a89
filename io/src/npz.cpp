// An npz file is a zip archive with an npy file for each array.
#include <zip.h>

#include <spool/io/npy.hpp>

#include "listings.hpp"

namespace spool::detail {
namespace {

constexpr std::size_t best_deflate_ratio = 1032;

struct ZipEntry {
    std::shared_ptr<zip_t> archive;
    zip_uint64_t number;
    std::string where;  ///< For messages.
    std::size_t size;

    [[nodiscard]] Source open() const {
        zip_file_t* const opened = zip_fopen_index(archive.get(), number, 0);
        check(opened != nullptr);
        return [this, file = std::shared_ptr<zip_file_t>(opened, zip_fclose),
                left = size](std::span<std::byte> out) mutable {
            check(zip_fread(file.get(), out.data(), out.size()) == std::ssize(out));
            // Only a read past the end compares the checksum.
            if (char more = 0; (left -= out.size()) == 0) check(zip_fread(file.get(), &more, 1) == 0);
        };
    }

    [[nodiscard]] Tensor read() const { return read_npy(where, open(), size); }

    void check(bool is_sound) const {
        if (!is_sound) fail<FileError>(where, ": the zip data is damaged");
    }
};

}  // namespace

std::vector<LazyTensor> list_npz(const std::filesystem::path& path) {
    const Input input(path);
    zip_t* const opened = input.size() > 0 ? zip_open(path.c_str(), ZIP_RDONLY, nullptr) : nullptr;
    if (!opened) fail<FileError>(input.name(), ": not an npz file, or one that is cut short");
    const std::shared_ptr<zip_t> archive(opened, zip_discard);

    std::vector<LazyTensor> tensors;
    std::set<std::string> names;
    const auto count = static_cast<zip_uint64_t>(zip_get_num_entries(opened, 0));
    for (zip_uint64_t number = 0; number < count; ++number) {
        zip_stat_t info{};
        if (zip_stat_index(opened, number, ZIP_FL_ENC_RAW, &info) != 0)
            fail<FileError>(input.name(), ": the zip directory is damaged");
        std::string name = info.name;
        if (name.ends_with(".npy")) name.resize(name.size() - 4);
        const ZipEntry entry{archive, number, input.name() + ": " + in_quotes(name), info.size};
        if (!names.insert(name).second) fail<FileError>(entry.where, " is there twice");
        try {
            const bool is_stored = info.comp_method == ZIP_CM_STORE;
            if (info.encryption_method != ZIP_EM_NONE || (!is_stored && info.comp_method != ZIP_CM_DEFLATE))
                fail<FileError>(entry.where, " is encrypted, or compressed by another method than deflate");
            // A false size must not claim memory.
            entry.check(info.comp_size <= input.size() &&
                        entry.size <= info.comp_size * (is_stored ? 1 : best_deflate_ratio));
            const NpyHeader header = read_npy_header(entry.where, entry.open(), entry.size);
            tensors.push_back({name, header.shape, widened(header.type), [entry] { return entry.read(); }});
        } catch (const FileError& error) {
            tensors.push_back({.name = name, .fault = error.what()});
        }
    }
    return tensors;
}

}  // namespace spool::detail

spool::NamedTensors spool::io::load_npz(const std::filesystem::path& path) {
    return detail::with_memory_errors(path, [&] {
        NamedTensors arrays;
        for (const detail::LazyTensor& array : detail::list_npz(path)) {
            if (!array.fault.empty()) throw FileError(array.fault);
            arrays.add(array.name, array.read());
        }
        return arrays;
    });
}
