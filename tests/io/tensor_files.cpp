// safetensors, npy and IDX, against bytes laid out as their specifications say.
#include <zlib.h>

#include <fstream>
#include <spool/spool.hpp>

#include "support/checks.hpp"
#include "support/folder.hpp"

using namespace spool;
using namespace spool::testing;
using namespace std::string_literals;

namespace {

io::Bytes bytes_of(const std::string& text) {
    const auto bytes = std::as_bytes(std::span(text));
    return {bytes.begin(), bytes.end()};
}

std::string little_endian(std::uint64_t value, int width) {
    std::string bytes;
    for (int i = 0; i < width; ++i) bytes += static_cast<char>(value >> (8 * i));
    return bytes;
}

io::Bytes safetensors(const std::string& header, const std::string& data) {
    return bytes_of(little_endian(header.size(), 8) + header + data);
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape, const std::string& at) {
    return '"' + name + R"(":{"dtype":")" + dtype + R"(","shape":[)" + shape + R"(],"data_offsets":[)" + at + "]}";
}

io::Bytes npy(const std::string& descr, const std::string& order, const std::string& shape, const std::string& data) {
    const std::string header = "{'descr': " + descr + ", 'fortran_order': " + order + ", 'shape': " + shape + ", }\n";
    return bytes_of("\x93NUMPY\x01\x00"s + little_endian(header.size(), 2) + header + data);
}

void write_gzip(const std::filesystem::path& path, const std::string& content) {
    gzFile file = gzopen(path.c_str(), "wb");
    gzwrite(file, content.data(), static_cast<unsigned>(content.size()));
    gzclose(file);
}

Tensors of_each_type() {
    const Tensor x = strided(sample({2, 3, 2}, 0, 3));
    return {x, x.to(DType::f32), x.to(DType::i64) - INT64_MAX, x.to(DType::u8), x > 1, scalar(2.5), zeros({0, 4})};
}

bool same(const Tensor& a, const Tensor& b) { return a.dtype() == b.dtype() && equal(a, b); }

}  // namespace

TEST_CASE("safetensors keeps types, order and any text") {
    NamedTensors saved;
    for (const Tensor& x : of_each_type()) saved.add("\"é\n" + std::to_string(9 - saved.size()), x);
    const io::Metadata notes{{"a\\b", "\"ü\"\t"}};
    const Folder folder;
    io::save_safetensors(folder / "a", saved, {.metadata = notes});
    const NamedTensors loaded = io::load_safetensors(folder / "a");
    CHECK(loaded.names() == saved.names());
    for (const auto& [name, value] : saved) CHECK(same(loaded.at(name), value));
    CHECK(io::load_safetensors_metadata(folder / "a") == notes);
    CHECK_THROWS_AS(io::to_safetensors({{"__metadata__", ones({1})}}), Error);
    CHECK_THROWS_AS(io::to_safetensors({{"\xff", ones({1})}}), Error);
}

TEST_CASE("f32 data at an odd offset loads, and narrow types widen") {
    const NamedTensors loaded = io::from_safetensors(
        safetensors("{" + entry("b", "I8", "", "0,1") + "," + entry("f", "F32", "1", "1,5") + "," +
                        entry("h", "F16", "2", "5,9") + "}",
                    "\xfe"s + little_endian(0x3fc00000, 4) + little_endian(0xc100, 2) + little_endian(1, 2)));
    CHECK(same(loaded.at("b"), scalar(-2)));
    CHECK(same(loaded.at("f"), tensor({1.5F})));
    CHECK(same(loaded.at("h"), tensor({-2.5F, 0x1p-24F})));
}

TEST_CASE("half precision rounds to the nearest, and refuses to overflow") {
    const auto through = [](const Tensor& x, io::Precision precision) {
        return io::from_safetensors(io::to_safetensors({{"x", x}}, {.precision = precision})).at("x");
    };
    CHECK(through(scalar(3.14F), io::Precision::bf16).item() == 3.140625);
    CHECK(equal(through(tensor({2049.F, 2051.F, -INFINITY}), io::Precision::f16), tensor({2048.F, 2052.F, -INFINITY})));
    // As f32, each would be a tie.
    CHECK(equal(through(tensor({2049 + 1e-9, -2051 + 1e-9, 65520 - 1e-9, 0x1p-25 + 1e-20}), io::Precision::f16),
                tensor({2050.F, -2050.F, 65504.F, 0x1p-24F})));
    CHECK(through(scalar(257 + 1e-9), io::Precision::bf16).item() == 258);
    CHECK(std::isnan(through(scalar(NAN), io::Precision::bf16).item()));
    CHECK(through(scalar(70000), io::Precision::f16).item() == 70000);
    CHECK(fails_with([&] { through(scalar(7e4), io::Precision::f16); }, {"\"x\"", "70000", "too large"}));
}

TEST_CASE("each finite half-precision number reads as its bits say, and is written back so") {
    for (const auto& [name, precision, fraction, bias] :
         {std::tuple{"F16", io::Precision::f16, 10, 15}, {"BF16", io::Precision::bf16, 7, 127}}) {
        std::string data;
        std::vector<double> values;
        for (int bits = 0; bits < (2 * bias + 1) << fraction; ++bits) {
            const int exponent = bits >> fraction;
            values.push_back(std::ldexp(bits % (1 << fraction) + (exponent > 0 ? 1 << fraction : 0),
                                        std::max(exponent, 1) - bias - fraction));
            data += little_endian(bits, 2);
        }
        const std::string header =
            "{" + entry("x", name, std::to_string(values.size()), "0," + std::to_string(data.size())) + "}";
        CHECK(equal(io::from_safetensors(safetensors(header, data)).at("x").to(DType::f64), tensor(values)));
        const io::Bytes written = io::to_safetensors({{"x", tensor(values)}}, {.precision = precision});
        CHECK(std::ranges::equal(std::span(written).last(data.size()), bytes_of(data)));
    }
}

TEST_CASE("a damaged safetensors header is refused before anything is allocated") {
    const std::string data(8, '\0');
    const std::string first = entry("a", "F32", "1", "0,4");
    const auto allocated = memory_stats().allocated_bytes;
    for (const std::string& header :
         {"{"s, "[]"s, std::string(100'000, '['),
          R"({"a":)" + std::string(100'000, '[') + std::string(100'000, ']') + "}",
          "{" + entry("a", "F32", "1000000000", "0,4000000000") + "}", "{" + entry("a", "F32", "3", "0,8") + "}",
          "{" + entry("a", "F32", "4294967296,4294967296", "0,0") + "}", "{" + entry("a", "F32", "-2", "0,8") + "}",
          "{" + entry("a", "C64", "1", "0,8") + "}", "{" + first + "," + entry("b", "F32", "2", "0,8") + "}",
          "{" + first + "," + entry("a", "F32", "1", "4,8") + "}", R"({"__metadata__":{"a":1}})"s}) {
        INFO(header.substr(0, 100));
        CHECK_THROWS_AS(io::from_safetensors(safetensors(header, data)), FileError);
    }
    CHECK_THROWS_AS(io::from_safetensors(bytes_of(little_endian(UINT64_MAX, 8))), FileError);
    CHECK(memory_stats().allocated_bytes == allocated);
}

TEST_CASE("every shorter piece of a file is refused") {
    const io::Bytes tensors = io::to_safetensors({{"x", ones({3})}});
    const io::Bytes array = io::to_npy(ones({3}));
    for (std::size_t size = 0; size < tensors.size(); ++size)
        CHECK_THROWS_AS(io::from_safetensors(std::span(tensors).first(size)), FileError);
    for (std::size_t size = 0; size < array.size(); ++size)
        CHECK_THROWS_AS(io::from_npy(std::span(array).first(size)), FileError);
}

TEST_CASE("a complex npy file loads as a pair") {
    const Folder folder;
    const auto loaded = [&](const io::Bytes& bytes) {
        std::ofstream(folder / "z.npy", std::ios::binary)
            .write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
        const fft::Complex z = io::load_complex_npy(folder / "z.npy");
        return stack({z.real, z.imag});
    };
    const float numbers[] = {1, -1, 2, -2, 3, -3, 4, -4};
    const std::string data(reinterpret_cast<const char*>(numbers), sizeof numbers);
    const Tensor real = tensor({{1.f, 2.f}, {3.f, 4.f}});
    CHECK(same(loaded(npy("'<c8'", "False", "(2, 2)", data)), stack({real, -real})));
    CHECK(same(loaded(npy("'<c8'", "True", "(2, 2)", data)), transpose(stack({real, -real}))));
    CHECK(same(loaded(npy("'>c16'", "False", "()", "\x3f\xf0\0\0\0\0\0\0\xc0\0\0\0\0\0\0\0"s)), tensor({1.0, -2.0})));
    CHECK(fails_with([&] { loaded(npy("'<c8'", "False", "(5,)", data)); }, {"z.npy", "40 bytes"}));
    CHECK(fails_with([&] { loaded(io::to_npy(real)); }, {"z.npy", "load_npy"}));
    CHECK(fails_with([&] { io::from_npy(npy("'<c8'", "False", "(4,)", data)); }, {"complex", "load_complex_npy"}));
}

TEST_CASE("npy goes both ways, in either order and byte order") {
    CHECK(same(io::from_npy(npy("'>i2'", "True", "(2, 2)", "\0\1\0\2\xff\xfd\1\0"s)), tensor({1, -3, 2, 256}, {2, 2})));
    CHECK(same(io::from_npy(npy("'|b1'", "False", "(2,)", "\0\7"s)), tensor({false, true})));
    for (const Tensor& x : of_each_type()) {
        for (const int way : {0, 1, 2, 3}) CHECK(same(io::from_npy(io::to_npy(x, {way % 2 == 1, way > 1})), x));
    }
    const Tensor large = strided(sample({7, 11, 1000}));  // Of several pieces.
    CHECK(same(io::from_npy(io::to_npy(large, {.fortran_order = true})), large));
    CHECK(fails_with([] { io::from_npy(npy("'|O'", "False", "()", "12345678")); }, {"|O"}));
    CHECK_THROWS_AS(io::from_npy(npy("[('a', '<f4')]", "False", "()", "1234")), FileError);
    CHECK_THROWS_AS(io::from_npy(npy("'<f4'", "False", "(99999999999999999999,)", "1234")), FileError);
    CHECK_THROWS_AS(io::from_npy(npy("'<u8'", "False", "()", std::string(8, '\xff'))), FileError);
}

TEST_CASE("IDX loads plain or gzipped, and a damaged file is named") {
    const Folder folder;
    const std::string images = "\0\0\x08\2\0\0\0\2\0\0\0\2\1\2\3\xff"s;
    io::write_file(folder / "plain", images);
    write_gzip(folder / "packed", images);
    for (const char* name : {"plain", "packed"})
        CHECK(same(io::load_idx(folder / name), tensor({1, 2, 3, 255}, {2, 2}).to(DType::u8)));
    io::write_file(folder / "floats", "\0\0\x0d\1\0\0\0\1\x3f\xc0\0\0"s);
    CHECK(same(io::load_idx(folder / "floats"), tensor({1.5F})));

    io::Bytes packed = io::read_file(folder / "packed");
    io::write_file(folder / "cut", std::span(packed).first(packed.size() - 3));
    packed[packed.size() - 6] ^= std::byte{1};
    io::write_file(folder / "checksum", packed);
    io::write_file(folder / "short", images.substr(0, images.size() - 1));
    io::write_file(folder / "long", images + "x");
    write_gzip(folder / "huge", "\0\0\x08\2\x7f\0\0\0\0\0\1\0"s);
    write_gzip(folder / "boastful", "\0\0\x08\1\x7f\0\0\0"s);
    const auto allocated = memory_stats().allocated_bytes;
    for (const char* name : {"cut", "checksum", "short", "long", "huge", "boastful", "missing"})
        CHECK(fails_with([&] { io::load_idx(folder / name); }, {name}));
    CHECK(memory_stats().allocated_bytes < allocated + (64 << 20));
}
