// A checkpoint's checksum: the CRC-32 of the whole file, taken while its own eight digits in the metadata are zeros.
#include <zlib.h>

#include <spool/detail/safetensors.hpp>

#include "snapshot.hpp"

namespace spool::detail {
namespace {

constexpr std::string_view blank = "00000000";

struct Crc {
    void operator()(std::span<const std::byte> bytes) {
        if (!bytes.empty()) value = crc32_z(value, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    }
    [[nodiscard]] std::string digits() const { return text(std::setbase(16), std::setfill('0'), std::setw(8), value); }

    uLong value = 0;
};

}  // namespace

Output summed_file(const std::string& target, const Snapshot& snapshot) {
    io::SafetensorsOptions options{.metadata = snapshot.metadata};
    options.metadata["checksum"] = blank;
    Crc crc;
    safetensors_file(target, snapshot.tensors, options).write(std::ref(crc));
    options.metadata["checksum"] = crc.digits();
    return safetensors_file(target, snapshot.tensors, options);
}

void verify_checksum(const Input& file, const std::string& digits) {
    std::uint64_t header_size = 0;
    file.from(0)(std::as_writable_bytes(std::span(&header_size, 1)));
    std::string piece = file.text(0, sizeof header_size + header_size);
    constexpr std::string_view key = R"("checksum":")";
    if (const std::size_t at = piece.find(key); at != std::string::npos)
        piece.replace(at + key.size(), blank.size(), blank);
    Crc crc;
    for (std::size_t done = 0; !piece.empty(); piece = file.text(done += piece.size(), 1 << 20)) crc(bytes_in(piece));
    if (crc.digits() != digits)
        fail<FileError>(file.name(), ": the checkpoint is damaged: its bytes do not match its checksum");
}

}  // namespace spool::detail
