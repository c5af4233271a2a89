// The tensors of a file, each to be read when it is wanted. They keep the file open.
#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <spool/detail/lazy_state.hpp>
#include <spool/detail/stored.hpp>
#include <spool/detail/utf8.hpp>

namespace spool::detail {

/// `bf16` stays as it is.
std::vector<LazyTensor> list_safetensors(const std::filesystem::path& path);
std::vector<LazyTensor> list_npz(const std::filesystem::path& path);

struct NpyHeader {
    Stored type;
    Shape shape;
    std::endian order;
    bool fortran_order;
    bool is_complex;
};

/// Reads up to the elements of an npy file of `size` bytes, and checks that they fill the rest. With `as_pairs`
/// they are complex, and the shape has their two parts as its fastest dimension.
NpyHeader read_npy_header(const std::string& source, const Source& read, std::size_t size, bool as_pairs = false);
Tensor read_npy(const std::string& source, const Source& read, std::size_t size, bool as_pairs = false);

}  // namespace spool::detail
