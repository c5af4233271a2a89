// An npz file is a zip archive with an npy file for each array.
#include <minizip/unzip.h>

#include <set>
#include <spool/detail/utf8.hpp>
#include <spool/io/npy.hpp>

#include "listings.hpp"

namespace spool::detail {
namespace {

constexpr std::size_t best_deflate_ratio = 1032;

struct ZipEntry {
    std::shared_ptr<void> archive;
    unz64_file_pos place;
    std::string where;  ///< For messages.
    std::size_t size;

    /// One entry of an archive is open at a time.
    [[nodiscard]] Source open() const {
        check(unzGoToFilePos64(archive.get(), &place) == UNZ_OK && unzOpenCurrentFile(archive.get()) == UNZ_OK);
        return [this](std::span<std::byte> out) {
            check(unzReadCurrentFile(archive.get(), out.data(), static_cast<unsigned>(out.size())) == std::ssize(out));
        };
    }

    [[nodiscard]] Tensor read() const {
        const Source bytes = open();
        const NpyHeader header = read_npy_header(where, bytes, size);
        Tensor values = decode(where, bytes, header.type, header.shape, header.order, header.fortran_order);
        check(unzCloseCurrentFile(archive.get()) == UNZ_OK);  // This compares the checksum.
        return values;
    }

    void check(bool is_sound) const {
        if (!is_sound) fail<FileError>(where, ": the zip data is damaged");
    }
};

}  // namespace

std::vector<LazyTensor> list_npz(const std::filesystem::path& path) {
    const Input input(path);
    void* const opened = unzOpen64(path.c_str());
    if (!opened) fail<FileError>(input.name(), ": not an npz file, or one that is cut short");
    const std::shared_ptr<void> archive(opened, unzClose);
    unz_global_info64 contents{};
    unzGetGlobalInfo64(opened, &contents);

    std::vector<LazyTensor> tensors;
    std::set<std::string> names;
    std::string buffer(1 << 16, '\0');  // The longest name that the format allows.
    for (std::uint64_t number = 0; number < contents.number_entry; ++number) {
        unz_file_info64 info{};
        unz64_file_pos place{};
        if ((number == 0 ? unzGoToFirstFile(opened) : unzGoToNextFile(opened)) != UNZ_OK ||
            unzGetCurrentFileInfo64(opened, &info, buffer.data(), buffer.size(), nullptr, 0, nullptr, 0) != UNZ_OK ||
            unzGetFilePos64(opened, &place) != UNZ_OK) {
            fail<FileError>(input.name(), ": the zip directory is damaged");
        }
        std::string name = buffer.substr(0, info.size_filename);
        if (name.ends_with(".npy")) name.resize(name.size() - 4);
        const ZipEntry entry{archive, place, input.name() + ": " + in_quotes(name), info.uncompressed_size};
        if (!names.insert(name).second) fail<FileError>(entry.where, " is there twice");
        try {
            if ((info.flag & 1) != 0 || (info.compression_method != 0 && info.compression_method != Z_DEFLATED))
                fail<FileError>(entry.where, " is encrypted, or compressed by another method than deflate");
            // A false size must not claim memory.
            entry.check(info.compressed_size <= input.size() &&
                        entry.size <= info.compressed_size * (info.compression_method == 0 ? 1 : best_deflate_ratio));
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
