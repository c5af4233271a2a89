// Elements as files hold them, to and from tensors.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <spool/tensor.hpp>
#include <string_view>

namespace spool::detail {

static_assert(std::endian::native == std::endian::little);

enum class Stored : std::uint8_t { boolean, u8, i8, u16, i16, u32, i32, u64, i64, f16, bf16, f32, f64 };

std::size_t size_of(Stored type);
Stored stored_as(DType dtype);
DType widened(Stored type);

/// The bytes of such a tensor. Throws a `FileError` that starts with `source` for a shape past the limits.
std::size_t stored_bytes(std::string_view source, const Shape& shape, Stored type);

/// `bytes` has the length that `stored_bytes` gave, at any alignment.
Tensor decode(std::string_view source, std::span<const std::byte> bytes, Stored type, const Shape& shape,
              std::endian order = std::endian::little);

/// Writes the elements in row-major order. `type` is the tensor's own or, for a floating one, any floating type.
void encode(std::string_view target, const Tensor& tensor, Stored type, std::byte* out,
            std::endian order = std::endian::little);

}  // namespace spool::detail
