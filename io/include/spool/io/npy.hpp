// One tensor in NumPy's .npy format, or several in an .npz archive.
#pragma once

#include <spool/fft.hpp>
#include <spool/io/files.hpp>
#include <spool/named_tensors.hpp>

namespace spool::io {

/// How an .npy file is laid out.
struct NpyOptions {
    bool fortran_order = false;  ///< Stores the first dimension fastest.
    bool big_endian = false;     ///< Stores the highest byte of each number first.
};

/// Writes one tensor. NumPy has no bf16, so such a tensor is saved as `f32`.
void save_npy(const std::filesystem::path& path, const Tensor& tensor, const NpyOptions& options = {});
/// Reads one tensor, in any layout. float16 widens to `f32`, and integers other than uint8 to `i64`.
Tensor load_npy(const std::filesystem::path& path);
/// Reads an array of complex64 or complex128, as a pair in `f32` or `f64`.
fft::Complex load_complex_npy(const std::filesystem::path& path);
/// The arrays that `numpy.savez` or `numpy.savez_compressed` wrote, in their order.
NamedTensors load_npz(const std::filesystem::path& path);

/// The bytes that `save_npy` would write.
Bytes to_npy(const Tensor& tensor, const NpyOptions& options = {});
/// `load_npy` from bytes in memory.
Tensor from_npy(std::span<const std::byte> bytes);

}  // namespace spool::io
