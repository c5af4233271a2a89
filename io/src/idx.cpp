// The layout: two zero bytes, a type, the rank, each size in 4 bytes, then the elements. All is big-endian.
#include <zlib.h>

#include <algorithm>
#include <memory>
#include <spool/detail/fail.hpp>
#include <spool/detail/mapped_file.hpp>
#include <spool/detail/stored.hpp>
#include <spool/io/files.hpp>
#include <spool/io/idx.hpp>

namespace spool::io {
namespace {

using detail::fail;
using detail::Stored;

/// zlib passes a file that is not gzipped through as it is.
class GzipReader {
public:
    explicit GzipReader(const std::filesystem::path& path)
        : source_(path.string()), file_(gzopen(path.c_str(), "rbe"), gzclose) {
        if (!file_) fail<FileError>(source_, ": cannot read");
    }

    /// Up to `count` bytes. The buffer grows with what really comes, so a false header cannot claim memory.
    Bytes read(std::size_t count) {
        constexpr std::size_t chunk = 1 << 20;
        Bytes bytes;
        for (bool more = true; more && bytes.size() < count;) {
            const std::size_t done = bytes.size();
            const std::size_t wanted = std::min(chunk, count - done);
            bytes.resize(done + wanted);
            const std::size_t got = gzfread(bytes.data() + done, 1, wanted, file_.get());
            bytes.resize(done + got);
            more = got == wanted;
        }
        int status = Z_OK;
        gzerror(file_.get(), &status);
        if (status != Z_OK)
            fail<FileError>(source_, status == Z_BUF_ERROR ? ": the file is cut short" : ": the gzip data is damaged");
        return bytes;
    }

private:
    std::string source_;
    std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

std::optional<Stored> type_of(std::byte code) {
    switch (static_cast<int>(code)) {
        case 0x08:
            return Stored::u8;
        case 0x09:
            return Stored::i8;
        case 0x0B:
            return Stored::i16;
        case 0x0C:
            return Stored::i32;
        case 0x0D:
            return Stored::f32;
        case 0x0E:
            return Stored::f64;
        default:
            return std::nullopt;
    }
}

}  // namespace

Tensor load_idx(const std::filesystem::path& path) {
    const std::string source = path.string();
    const detail::MappedFile readable(path);  // For its message about a file that is missing, or a folder.
    GzipReader file(path);

    const Bytes start = file.read(4);
    const auto type =
        start.size() == 4 && start[0] == std::byte{} && start[1] == std::byte{} ? type_of(start[2]) : std::nullopt;
    if (!type) fail<FileError>(source, ": not an IDX file");
    const auto rank = static_cast<std::size_t>(start[3]);
    const Bytes sizes = file.read(4 * rank);
    if (sizes.size() != 4 * rank) fail<FileError>(source, ": the file is cut short inside its header");
    const Shape shape = detail::decode(source, sizes, Stored::u32, {rank}, std::endian::big).to_vector<std::int64_t>();

    const std::size_t needed = detail::stored_bytes(source, shape, *type);
    if (needed > max_idx_bytes)
        fail<FileError>(source, ": the shape ", shape, " takes ", needed, " bytes, and the limit is ", max_idx_bytes);
    const Bytes data = file.read(needed + 1);  // Reading to the end checks the gzip checksum too.
    if (data.size() < needed) {
        fail<FileError>(source, ": the file is cut short: the shape ", shape, " takes ", needed,
                        " bytes, but there are ", data.size());
    }
    if (data.size() > needed) fail<FileError>(source, ": there is more data than the shape ", shape, " takes");
    return detail::decode(source, data, *type, shape, std::endian::big);
}

}  // namespace spool::io
