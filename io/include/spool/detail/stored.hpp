// Elements as files hold them, to and from tensors.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <spool/detail/streams.hpp>
#include <spool/tensor.hpp>
#include <string_view>

namespace spool::detail {

static_assert(std::endian::native == std::endian::little);

enum class Stored : std::uint8_t { boolean, u8, i8, u16, i16, u32, i32, u64, i64, f16, bf16, f32, f64 };

std::size_t size_of(Stored type);
std::string_view name_of(Stored type);
Stored stored_as(DType dtype);
DType widened(Stored type);

/// The bytes of such a tensor. Throws a `FileError` that starts with `source` for a shape past the limits.
std::size_t stored_bytes(std::string_view source, const Shape& shape, Stored type);

/// Takes the bytes that `stored_bytes` counts from `read`, in row-major order unless they are `column_major`.
Tensor decode(std::string_view source, const Source& read, Stored type, const Shape& shape,
              std::endian order = std::endian::little, bool column_major = false);

/// Writes the elements in row-major order. A value that `type` cannot hold, unless by rounding, is a `FileError`.
void encode(std::string_view target, const Tensor& tensor, Stored type, const Sink& write,
            std::endian order = std::endian::little);

}  // namespace spool::detail
