// The layout: a magic string, a version, the header's length, a Python dict as the header, then the elements.
#include <charconv>
#include <spool/detail/dims.hpp>
#include <spool/io/npy.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/views.hpp>

#include "listings.hpp"

namespace spool::io {
namespace {

using namespace detail;

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t max_header = 65535;
// In the order of `Stored`. NumPy has no bf16.
constexpr std::array<std::string_view, 13> type_codes{"b1", "u1", "i1", "u2",   "i2", "u4", "i4",
                                                      "u8", "i8", "f2", "none", "f4", "f8"};

class HeaderParser {
public:
    HeaderParser(const std::string& source, std::string_view text) : source_(source), rest_(text) {}

    NpyHeader parse() {
        NpyHeader header{};
        std::set<std::string_view> keys;
        expect("{");
        while (!take("}")) {
            const std::string_view key = string();
            keys.insert(key);
            expect(":");
            if (key == "descr") {
                read_type(header);
            } else if (key == "fortran_order") {
                header.fortran_order = take("True");
                if (!header.fortran_order) expect("False");
            } else if (key == "shape") {
                header.shape = tuple();
            } else {
                fail<FileError>(source_, ": the npy header has the unknown key ", in_quotes(key));
            }
            take(",");
        }
        if (keys.size() < 3) fail<FileError>(source_, ": the npy header needs descr, fortran_order and shape");
        return header;
    }

private:
    void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size())); }
    bool take(std::string_view word) {
        skip_spaces();
        if (!rest_.starts_with(word)) return false;
        rest_.remove_prefix(word.size());
        return true;
    }
    [[noreturn]] void refuse() const {
        fail<FileError>(source_, ": the npy header is malformed at ", in_quotes(rest_));
    }
    void expect(std::string_view word) {
        if (!take(word)) refuse();
    }

    std::string_view string() {
        const std::size_t end = take("'") ? rest_.find('\'') : take("\"") ? rest_.find('"') : std::string_view::npos;
        if (end == std::string_view::npos) refuse();
        const std::string_view text = rest_.substr(0, end);
        rest_.remove_prefix(end + 1);
        return text;
    }

    void read_type(NpyHeader& header) {
        if (take("[")) fail<FileError>(source_, ": a structured array cannot be a tensor");
        const std::string_view given = string();
        const std::size_t marks = given.find_first_of("<>|=") == 0 ? 1 : 0;
        const std::string_view code = given.substr(marks);
        header.is_complex = code == "c8" || code == "c16";
        const auto* const found = std::ranges::find(type_codes, code == "c8" ? "f4" : code == "c16" ? "f8" : code);
        if (found == type_codes.end() || *found == "none") {
            fail<FileError>(source_, ": the type ", in_quotes(given),
                            " is not a boolean, an integer or a float of up to 8 bytes");
        }
        header.type = static_cast<Stored>(found - type_codes.begin());
        header.order = given.starts_with('>') ? std::endian::big : std::endian::little;
    }

    Shape tuple() {
        Shape shape;
        expect("(");
        while (!take(")")) {
            std::int64_t size = 0;
            const auto [end, error] = std::from_chars(rest_.begin(), rest_.end(), size);
            if (error != std::errc()) refuse();
            if (shape.rank() == max_rank)
                fail<FileError>(source_, ": the array has more than ", max_rank, " dimensions");
            shape.push_back(size);
            rest_ = {end, rest_.end()};
            take("L");  // Python 2 wrote long integers so.
            take(",");
        }
        return shape;
    }

    const std::string& source_;
    std::string_view rest_;
};

Tensor reversed_dims(const Tensor& x) {
    Dims order = axis_range(0, x.dim());
    std::ranges::reverse(order);
    return permute(x, order);
}

Tensor read_whole(const Input& input, bool as_pairs = false) {
    return with_memory_errors(input.name(),
                              [&] { return read_npy(input.name(), input.from(0), input.size(), as_pairs); });
}

detail::Output npy_file(const Tensor& tensor, const NpyOptions& options) {
    const Stored type = stored_as(wider(tensor.dtype()));
    std::string sizes;
    for (const std::int64_t size : tensor.shape()) sizes += std::to_string(size) + ",";
    const char order = size_of(type) == 1 ? '|' : options.big_endian ? '>' : '<';
    std::string dict =
        text("{'descr': '", order, type_codes[static_cast<std::size_t>(type)],
             "', 'fortran_order': ", options.fortran_order ? "True" : "False", ", 'shape': (", sizes, "), }");
    dict.append(63 - (10 + dict.size()) % 64, ' ').push_back('\n');  // The elements start at a multiple of 64.
    const std::string header = std::string(magic) + '\1' + '\0' + static_cast<char>(dict.size() % 256) +
                               static_cast<char>(dict.size() / 256) + dict;

    const auto write = [=](const Sink& sink) {
        sink(bytes_in(header));
        encode("npy", options.fortran_order ? reversed_dims(tensor.detach()) : tensor, type, sink,
               options.big_endian ? std::endian::big : std::endian::little);
    };
    return {header.size() + static_cast<std::size_t>(tensor.numel()) * size_of(type), write};
}

}  // namespace

void save_npy(const std::filesystem::path& path, const Tensor& tensor, const NpyOptions& options) {
    with_memory_errors(path, [&] { npy_file(tensor, options).save(path); });
}

Bytes to_npy(const Tensor& tensor, const NpyOptions& options) {
    return with_memory_errors("to_npy", [&] { return npy_file(tensor, options).bytes(); });
}

Tensor load_npy(const std::filesystem::path& path) { return read_whole(Input(path)); }
Tensor from_npy(std::span<const std::byte> bytes) { return read_whole({"from_npy", bytes}); }

fft::Complex load_complex_npy(const std::filesystem::path& path) {
    const Tensor parts = read_whole(Input(path), true);
    return {parts[0], parts[1]};
}

}  // namespace spool::io

spool::detail::NpyHeader spool::detail::read_npy_header(const std::string& source, const Source& read, std::size_t size,
                                                        bool as_pairs) {
    const auto take = [&](std::size_t count) {
        std::string bytes(std::min(count, size), '\0');
        read(std::as_writable_bytes(std::span(bytes)));
        size -= bytes.size();
        return bytes;
    };
    const std::string start = take(8);
    if (start.starts_with("PK")) fail<FileError>(source, ": this is a zip archive, as .npz is; load_npz reads those");
    if (!start.starts_with(io::magic) || size < 4) fail<FileError>(source, ": not an npy file");
    const int version = static_cast<unsigned char>(start[6]);
    if (version < 1 || version > 3) fail<FileError>(source, ": npy version ", version, " is not one of 1, 2 and 3");
    std::uint32_t length = 0;
    take(version == 1 ? 2 : 4).copy(reinterpret_cast<char*>(&length), sizeof length);
    if (length > io::max_header)
        fail<FileError>(source, ": the npy header takes ", length, " bytes, and the limit is ", io::max_header);
    if (length > size) fail<FileError>(source, ": the file is cut short inside its header");

    NpyHeader header = io::HeaderParser(source, take(length)).parse();
    if (header.is_complex != as_pairs) {
        fail<FileError>(source, ": the array is ", as_pairs ? "real; load_npy" : "complex; load_complex_npy",
                        " reads such a file");
    }
    if (as_pairs) header.shape.insert(header.fortran_order ? 0 : header.shape.rank(), 2);
    if (const std::size_t needed = stored_bytes(source, header.shape, header.type); needed != size) {
        fail<FileError>(source, ": the shape ", header.shape, " takes ", needed, " bytes, but there are ", size);
    }
    return header;
}

spool::Tensor spool::detail::read_npy(const std::string& source, const Source& read, std::size_t size, bool as_pairs) {
    const NpyHeader header = read_npy_header(source, read, size, as_pairs);
    const Tensor x = decode(source, read, header.type, header.shape, header.order, header.fortran_order);
    return as_pairs && !header.fortran_order ? stack(unbind(x, -1)) : x;  // With the real parts first.
}
