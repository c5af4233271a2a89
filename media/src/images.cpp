// stb is compiled into this file alone, so the global settings of a user's own stb, such as its flip, do not reach it.
#define STB_IMAGE_STATIC
#define STB_IMAGE_IMPLEMENTATION
#define STBI_MALLOC(size) calloc(1, size)  // A damaged file can make it read tables that it never filled.
#define STBI_REALLOC realloc
#define STBI_FREE free
#define STBI_ONLY_PNG
#define STBI_ONLY_JPEG
#define STBI_ONLY_BMP
#define STB_IMAGE_WRITE_STATIC
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb/stb_image.h>
#include <stb/stb_image_write.h>
#include <zlib.h>

#include <bitset>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/endian/conversion.hpp>
#include <numeric>
#include <spool/detail/fail.hpp>
#include <spool/io/files.hpp>
#include <spool/media.hpp>
#include <spool/ops.hpp>
#include <spool/training/summary_writer.hpp>

namespace spool {
namespace {

using detail::fail;

/// stb writes past its arrays if a JPEG's Huffman table, which starts with 16 counts, has more than 256 codes.
/// Nor does it notice a scan whose tables are missing.
bool has_sound_tables(std::span<const stbi_uc> file) {
    std::bitset<256> defined;  // By a table's kind, which is 0x00 for DC and 0x10 for AC, plus its number.
    for (std::size_t at = 2; at + 4 < file.size(); ++at) {
        const int marker = file[at] == 0xFF ? file[at + 1] : 0;
        if (marker == 0xD9) break;  // The image ends.
        if (marker < 0xC0 || marker == 0xFF || (marker >= 0xD0 && marker <= 0xD8)) continue;
        const std::size_t end = at + 2 + boost::endian::load_big_u16(&file[at + 2]);
        for (std::size_t table = at + 4, codes = 0; marker == 0xC4 && table < end; table += 17 + codes) {
            if (table + 17 >= file.size() || (codes = std::accumulate(&file[table + 1], &file[table + 17], 0U)) > 256)
                return false;
            defined.set(file[table]);
        }
        // A scan names two tables for each component, and ends with its range of coefficients and of bits.
        for (std::size_t pair = at + 6; marker == 0xDA && end <= file.size() && pair + 3 < end; pair += 2) {
            const bool reads_dc = file[end - 3] == 0 && file[end - 1] < 0x10, reads_ac = file[end - 2] > 0;
            if ((reads_dc && !defined[file[pair] >> 4]) || (reads_ac && !defined[0x10 | (file[pair] & 15)]))
                return false;
        }
        at = end - 1;
    }
    return true;
}

/// stb checks no checksum of a PNG, and takes what a BMP lacks for zeros.
bool is_whole(std::span<const stbi_uc> file) {
    using namespace boost::endian;
    if (file[0] == 'B') return load_little_u32(&file[2]) <= file.size();
    if (file[0] == 0xFF) return has_sound_tables(file);
    if (file[0] != 0x89) return true;
    for (file = file.subspan(8); file.size() >= 12;) {  // A chunk has a length, a type, data and a checksum.
        const std::size_t length = load_big_u32(file.data());
        if (length > file.size() - 12 || crc32_z(0, &file[4], length + 4) != load_big_u32(&file[length + 8])) break;
        if (std::memcmp(&file[4], "IEND", 4) == 0) return true;
        file = file.subspan(length + 12);
    }
    return false;
}

/// A PNG file, or with a `quality` a JPEG file.
std::string encoded(std::string_view owner, const Tensor& given, std::optional<int> quality) {
    Tensor image = given.dim() == 2 ? unsqueeze(given.detach(), 0) : given.detach();
    if (image.dim() != 3 || image.empty() || image.size(0) > 4 || image.numel() > 1 << 28)
        fail<ShapeError>(owner, ": needs an image of [1 to 4 channels, rows, columns], up to 2^28 in all, not ",
                         given.shape());
    if (quality && (image.size(0) % 2 == 0 || std::max(image.size(1), image.size(2)) > 65535))
        fail<ShapeError>(owner, ": JPEG has no alpha, and no side above 65535, so it cannot hold ", given.shape());
    if (image.dtype() == DType::i64) fail(owner, ": needs u8 from 0 to 255, or floats from 0 to 1, not i64");
    if (any(isnan(image)).item<bool>()) fail(owner, ": the image holds NaN");
    if (image.dtype() != DType::u8) image = round(clamp(image.to(DType::f32), 0, 1) * 255).to(DType::u8);
    const Tensor pixels = contiguous(permute(image, {1, 2, 0}));
    const auto side = [&](int dim) { return static_cast<int>(image.size(dim)); };
    const auto append = [](void* to, void* bytes, int count) {
        static_cast<std::string*>(to)->append(static_cast<char*>(bytes), count);
    };
    const void* const data = pixels.data<std::uint8_t>().data();
    std::string file;
    if (!(quality ? stbi_write_jpg_to_func(append, &file, side(2), side(1), side(0), data, *quality)
                  : stbi_write_png_to_func(append, &file, side(2), side(1), side(0), data, 0)))
        fail<MemoryError>(owner, ": out of memory");
    return file;
}

}  // namespace

Tensor io::load_image(const std::filesystem::path& path, const ImageOptions& options) {
    int wanted = options.channels.value_or(0), width = 0, height = 0, channels = 0;
    if (options.channels && (wanted < 1 || wanted > 4)) fail("load_image: channels must be from 1 to 4, not ", wanted);
    const Bytes file = read_file(path);
    const auto* const bytes = reinterpret_cast<const stbi_uc*>(file.data());
    const int size = static_cast<int>(std::min<std::size_t>(file.size(), INT_MAX));
    if (size >= 16 && !is_whole({bytes, file.size()}))
        fail<FileError>(path.string(), ": the image is damaged or cut short");
    if (size < 16 || !stbi_info_from_memory(bytes, size, &width, &height, nullptr))
        fail<FileError>(path.string(), ": not a PNG, JPEG or BMP image, or its header is damaged");
    if (const std::int64_t rows = std::llabs(height); width * rows > options.max_pixels)
        fail<FileError>(path.string(), ": ", width, " by ", rows, " pixels are more than max_pixels, ",
                        options.max_pixels);

    const std::unique_ptr<stbi_us, void (*)(void*)> pixels(
        stbi_load_16_from_memory(bytes, size, &width, &height, &channels, wanted), stbi_image_free);
    if (!pixels) fail<FileError>(path.string(), ": the image is damaged: ", stbi_failure_reason());
    if (wanted > 0) channels = wanted;
    Tensor image = zeros({channels, height, width});
    const std::span<float> planes = image.mutable_data<float>();
    for (std::size_t count = planes.size() / channels, c = 0; std::cmp_less(c, channels); ++c) {
        for (std::size_t i = 0; i < count; ++i)
            planes[c * count + i] = static_cast<float>(pixels.get()[i * channels + c]) / 65535;
    }
    return image;
}

void io::save_image(const std::filesystem::path& path, const Tensor& image, int quality) {
    const std::string ending = boost::to_lower_copy(path.extension().string());
    if (ending != ".png" && ending != ".jpg" && ending != ".jpeg")
        fail<FileError>(path.string(), ": an image's name must end in .png, .jpg or .jpeg");
    if (quality < 1 || quality > 100) fail("save_image: quality must be from 1 to 100, not ", quality);
    write_file(path, encoded("save_image", image, ending == ".png" ? std::nullopt : std::optional(quality)));
}

void training::SummaryWriter::add_image(std::string_view tag, const Tensor& image, std::int64_t step) {
    add_png(tag, encoded("add_image", image, std::nullopt), (image.dim() == 2 ? unsqueeze(image, 0) : image).shape(),
            step);
}

}  // namespace spool
