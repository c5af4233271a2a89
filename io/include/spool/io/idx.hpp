// The IDX format of MNIST and its kin.
#pragma once

#include <cstdint>
#include <filesystem>
#include <spool/tensor.hpp>

namespace spool::io {

/// The most that a file may hold once it is decompressed.
inline constexpr std::int64_t max_idx_bytes = std::int64_t{1} << 33;

/// Reads a plain or a gzipped file. Unsigned bytes stay `u8`, and other integers widen to `i64`.
Tensor load_idx(const std::filesystem::path& path);

}  // namespace spool::io
