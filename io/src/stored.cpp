#include <Eigen/Core>
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <spool/detail/storage.hpp>
#include <spool/detail/stored.hpp>
#include <spool/detail/visit.hpp>

namespace spool::detail {
namespace {

/// Calls `function(stored, wide)` with the file's type and the tensor's.
template <class Function>
auto visit_stored(Stored type, const Function& function) {
    switch (type) {
        case Stored::boolean:
            return function(std::uint8_t{}, bool{});
        case Stored::u8:
            return function(std::uint8_t{}, std::uint8_t{});
        case Stored::i8:
            return function(std::int8_t{}, std::int64_t{});
        case Stored::u16:
            return function(std::uint16_t{}, std::int64_t{});
        case Stored::i16:
            return function(std::int16_t{}, std::int64_t{});
        case Stored::u32:
            return function(std::uint32_t{}, std::int64_t{});
        case Stored::i32:
            return function(std::int32_t{}, std::int64_t{});
        case Stored::u64:
            return function(std::uint64_t{}, std::int64_t{});
        case Stored::i64:
            return function(std::int64_t{}, std::int64_t{});
        case Stored::f16:
            return function(Eigen::half{}, float{});
        case Stored::bf16:
            return function(Eigen::bfloat16{}, float{});
        case Stored::f32:
            return function(float{}, float{});
        default:
            return function(double{}, double{});
    }
}

template <class T>
void copy_element(void* to, const void* from, std::endian order) {
    std::array<std::byte, sizeof(T)> bytes;
    std::memcpy(bytes.data(), from, sizeof(T));
    if (order != std::endian::native) std::ranges::reverse(bytes);
    std::memcpy(to, bytes.data(), sizeof(T));
}

}  // namespace

std::size_t size_of(Stored type) {
    return visit_stored(type, [](auto stored, auto /*wide*/) { return sizeof(stored); });
}

Stored stored_as(DType dtype) {
    constexpr std::array types{Stored::boolean, Stored::u8, Stored::i64, Stored::f32, Stored::f64};
    return types[static_cast<std::size_t>(dtype)];
}

DType widened(Stored type) {
    return visit_stored(type, []<class Wide>(auto /*stored*/, Wide /*wide*/) { return dtype_of<Wide>; });
}

std::size_t stored_bytes(std::string_view source, const Shape& shape, Stored type) {
    try {
        return static_cast<std::size_t>(shape.numel()) * size_of(type);
    } catch (const ShapeError& error) {
        fail<FileError>(source, ": ", error.what());
    }
}

Tensor decode(std::string_view source, std::span<const std::byte> bytes, Stored type, const Shape& shape,
              std::endian order) {
    Tensor result = allocate(shape, widened(type));
    const std::int64_t count = result.numel();
    visit_stored(type, [&]<class T, class Wide>(T value, Wide /*wide*/) {
        Wide* const out = raw_mut<Wide>(result);
        for (std::int64_t i = 0; i < count; ++i) {
            copy_element<T>(&value, bytes.data() + i * sizeof(T), order);
            out[i] = static_cast<Wide>(value);
            if constexpr (std::is_same_v<T, std::uint64_t>) {
                if (out[i] < 0) fail<FileError>(source, ": the value ", value, " does not fit in i64");
            }
        }
    });
    return result;
}

void encode(std::string_view target, const Tensor& tensor, Stored type, std::byte* out, std::endian order) {
    const Tensor source = packed(tensor.detach());
    const Tensor values = source.to(widened(type));
    const std::int64_t count = values.numel();
    const bool narrows = size_of(type) < spool::size_of(source.dtype());
    visit_stored(type, [&]<class T, class Wide>(T value, Wide /*wide*/) {
        const Wide* const in = raw<Wide>(values);
        for (std::int64_t i = 0; i < count; ++i) {
            value = static_cast<T>(in[i]);
            copy_element<T>(out + i * sizeof(T), &value, order);
            if (!narrows || !std::isinf(static_cast<Wide>(value))) continue;
            const double given = source.dtype() == DType::f64 ? raw<double>(source)[i] : raw<float>(source)[i];
            if (std::isfinite(given))
                fail<FileError>(target, ": the value ", given, " is too large for this precision");
        }
    });
}

}  // namespace spool::detail
