#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <spool/detail/layout.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/stored.hpp>
#include <tuple>

namespace spool::detail {
namespace {

constexpr std::int64_t piece_elements = 1 << 15;

/// A float of 16 bits, with so many after the point and that greatest exponent.
template <int fraction, int bias>
struct Half {
    static constexpr int infinity = (2 * bias + 1) << fraction;

    Half() = default;
    /// Rounds once, to the nearest. Going through `float` would round twice.
    explicit Half(double value) {
        const double size = std::abs(value);
        const int exponent =
            std::clamp(static_cast<int>(std::bit_cast<std::uint64_t>(size) >> 52) - 1023, 1 - bias, bias);
        const double units = size * std::bit_cast<double>(static_cast<std::uint64_t>(1023 + fraction - exponent) << 52);
        const double code = (units + 0x1p52 - 0x1p52) + ((exponent + bias - 1) << fraction);
        const int magnitude =
            std::isnan(value) ? infinity | 1 << (fraction - 1) : static_cast<int>(std::min<double>(code, infinity));
        bits = static_cast<std::uint16_t>(magnitude | (std::signbit(value) ? 0x8000 : 0));
    }
    explicit operator float() const {
        const std::uint32_t moved = (bits & 0x7FFFU) << (23 - fraction);
        const float size = (bits & infinity) == infinity
                               ? std::bit_cast<float>(moved | 0x7F800000)
                               : std::bit_cast<float>(moved) * std::bit_cast<float>((254 - bias) << 23);
        return bits & 0x8000 ? -size : size;
    }

    std::uint16_t bits;
};

// In the order of `Stored`.
using StoredTypes = std::tuple<bool, std::uint8_t, std::int8_t, std::uint16_t, std::int16_t, std::uint32_t,
                               std::int32_t, std::uint64_t, std::int64_t, Half<10, 15>, Half<7, 127>, float, double>;

/// The element of the tensor that holds a `T`.
template <class T>
using Wide = std::conditional_t<Element<T>, T, std::conditional_t<std::is_integral_v<T>, std::int64_t, float>>;

template <std::size_t index = 0, class Function>
auto visit_stored(Stored type, const Function& function) {
    if constexpr (index + 1 < std::tuple_size_v<StoredTypes>) {
        if (static_cast<std::size_t>(type) != index) return visit_stored<index + 1>(type, function);
    }
    return function(std::tuple_element_t<index, StoredTypes>{});
}

void reverse_each(std::span<std::byte> bytes, std::size_t width) {
    for (std::size_t at = 0; at < bytes.size(); at += width) std::ranges::reverse(bytes.subspan(at, width));
}

/// A contiguous tensor's elements as another type.
void store_as(std::string_view target, const Tensor& values, Stored type, std::byte* out) {
    const Tensor exact = values.to(type >= Stored::f16 ? DType::f64 : DType::i64);
    visit_stored(type, [&]<class T>(T value) {
        for (std::int64_t i = 0; i < exact.numel(); ++i) {
            if constexpr (std::is_integral_v<T>) {
                const std::int64_t given = raw<std::int64_t>(exact)[i];
                value = static_cast<T>(given);
                if (static_cast<std::int64_t>(value) != given || (std::is_unsigned_v<T> && given < 0))
                    fail<FileError>(target, ": the value ", given, " does not fit in ", name_of(type));
            } else {
                const double given = raw<double>(exact)[i];
                value = static_cast<T>(given);
                if (std::isinf(static_cast<Wide<T>>(value)) && std::isfinite(given))
                    fail<FileError>(target, ": the value ", given, " is too large for this precision");
            }
            std::memcpy(out + i * sizeof(T), &value, sizeof(T));
        }
    });
}

}  // namespace

std::size_t size_of(Stored type) {
    return visit_stored(type, [](auto stored) { return sizeof(stored); });
}

std::string_view name_of(Stored type) {
    constexpr std::array names{"boolean", "u8",  "i8",  "u16",  "i16", "u32", "i32",
                               "u64",     "i64", "f16", "bf16", "f32", "f64"};
    return names[static_cast<std::size_t>(type)];
}

Stored stored_as(DType dtype) {
    constexpr std::array types{Stored::boolean, Stored::u8, Stored::i64, Stored::f32, Stored::f64, Stored::bf16};
    return types[static_cast<std::size_t>(dtype)];
}

DType widened(Stored type) {
    return visit_stored(type, []<class T>(T /*stored*/) { return dtype_of<Wide<T>>; });
}

std::size_t stored_bytes(std::string_view source, const Shape& shape, Stored type) {
    try {
        return static_cast<std::size_t>(shape.numel()) * size_of(type);
    } catch (const ShapeError& error) {
        fail<FileError>(source, ": ", error.what());
    }
}

Tensor decode(std::string_view source, const Source& read, Stored type, const Shape& shape, std::endian order,
              bool column_major) {
    Tensor result = allocate(shape, widened(type));
    Shape sizes = shape;
    Strides strides = result.strides();
    if (column_major) {
        std::ranges::reverse(sizes);
        std::ranges::reverse(strides);
    }
    const StridedRuns places(sizes, strides);
    io::Bytes piece;
    for (std::int64_t first = 0; first < result.numel(); first += piece_elements) {
        const std::int64_t count = std::min(piece_elements, result.numel() - first);
        piece.resize(static_cast<std::size_t>(count) * size_of(type));
        read(piece);
        if (order != std::endian::native) reverse_each(piece, size_of(type));
        visit_stored(type, [&]<class T>(T /*stored*/) {
            const std::byte* next = piece.data();
            const std::int64_t step = places.step();
            places.for_each(first, count, [&](std::int64_t offset, std::int64_t length) {
                Wide<T>* const out = raw_mut<Wide<T>>(result) + offset;
                const std::byte* const in = std::exchange(next, next + length * sizeof(T));
                for (std::int64_t i = 0; i < length; ++i) {
                    std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T> value;  // A byte may be above 1.
                    std::memcpy(&value, in + i * sizeof(T), sizeof(T));
                    out[i * step] = static_cast<Wide<T>>(value);
                    if constexpr (std::is_same_v<T, std::uint64_t>) {
                        if (out[i * step] < 0) fail<FileError>(source, ": the value ", value, " does not fit in i64");
                    }
                }
            });
        });
    }
    return result;
}

void encode(std::string_view target, const Tensor& tensor, Stored type, const Sink& write, std::endian order) {
    const StridedRuns places(tensor.shape(), tensor.strides());
    io::Bytes piece;
    for (std::int64_t first = 0; first < tensor.numel(); first += piece_elements) {
        const std::int64_t count = std::min(piece_elements, tensor.numel() - first);
        piece.resize(static_cast<std::size_t>(count) * size_of(type));
        const Tensor unconverted = type == stored_as(tensor.dtype()) ? Tensor() : allocate({count}, tensor.dtype());
        places.gather(raw<void>(tensor), spool::size_of(tensor.dtype()), first, count,
                      unconverted.defined() ? raw_mut<void>(unconverted) : piece.data());
        if (unconverted.defined()) store_as(target, unconverted, type, piece.data());
        if (order != std::endian::native) reverse_each(piece, size_of(type));
        write(piece);
    }
}

}  // namespace spool::detail
