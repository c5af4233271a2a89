// One tensor in NumPy's .npy format.
#pragma once

#include <spool/io/files.hpp>
#include <spool/tensor.hpp>

namespace spool::io {

struct NpyOptions {
    bool fortran_order = false;
    bool big_endian = false;
};

void save_npy(const std::filesystem::path& path, const Tensor& tensor, const NpyOptions& options = {});
/// Either order and either byte order. float16 widens to `f32`, and integers other than uint8 to `i64`.
Tensor load_npy(const std::filesystem::path& path);

// The same in memory.
Bytes to_npy(const Tensor& tensor, const NpyOptions& options = {});
Tensor from_npy(std::span<const std::byte> bytes);

}  // namespace spool::io
