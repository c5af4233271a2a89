// The layout: two zero bytes, a type, the rank, each size in 4 bytes, then the elements. All is big-endian.
#include <zlib.h>

#include <array>
#include <map>
#include <memory>
#include <spool/detail/stored.hpp>
#include <spool/io/idx.hpp>

namespace spool::io {
namespace {

using namespace detail;

constexpr std::size_t best_gzip_ratio = 1032;

Tensor read_idx(const std::string& source) {
    const std::size_t file_size = Input(source).size();
    // zlib passes a file that is not gzipped through as it is.
    const std::unique_ptr<gzFile_s, int (*)(gzFile)> file(gzopen(source.c_str(), "rbe"), gzclose);
    if (!file) fail<FileError>(source, ": cannot read");
    const auto fill = [&](std::span<std::byte> bytes) {
        const bool is_full = gzfread(bytes.data(), 1, bytes.size(), file.get()) == bytes.size();
        int status = Z_OK;
        gzerror(file.get(), &status);
        if (status == Z_MEM_ERROR) throw std::bad_alloc();
        if (status != Z_OK)
            fail<FileError>(source, status == Z_BUF_ERROR ? ": the file is cut short" : ": the gzip data is damaged");
        return is_full;
    };
    const auto read = [&](std::span<std::byte> bytes) {
        if (!fill(bytes)) fail<FileError>(source, ": the file is cut short");
    };

    const std::map<int, Stored> types{{0x08, Stored::u8},  {0x09, Stored::i8},  {0x0B, Stored::i16},
                                      {0x0C, Stored::i32}, {0x0D, Stored::f32}, {0x0E, Stored::f64}};
    std::array<std::uint8_t, 4> start{};
    if (!fill(std::as_writable_bytes(std::span(start))) || start[0] != 0 || start[1] != 0 || !types.contains(start[2]))
        fail<FileError>(source, ": not an IDX file");
    const Stored type = types.at(start[2]);
    const Shape shape = decode(source, read, Stored::u32, {start[3]}, std::endian::big).to_vector<std::int64_t>();

    const std::size_t needed = stored_bytes(source, shape, type);
    if (needed > max_idx_bytes)
        fail<FileError>(source, ": the shape ", shape, " takes ", needed, " bytes, and the limit is ", max_idx_bytes);
    // A false header must not claim memory.
    if (needed > file_size * (gzdirect(file.get()) ? 1 : best_gzip_ratio))
        fail<FileError>(source, ": the file is cut short: the shape ", shape, " takes ", needed, " bytes");
    Tensor values = decode(source, read, type, shape, std::endian::big);
    std::byte further{};  // Reading to the end checks the gzip checksum too.
    if (fill({&further, 1})) fail<FileError>(source, ": there is more data than the shape ", shape, " takes");
    return values;
}

}  // namespace

Tensor load_idx(const std::filesystem::path& path) {
    return with_memory_errors(path, [&] { return read_idx(path); });
}

}  // namespace spool::io
