// What the importer tells the quantized operators beyond the file.
#pragma once

namespace spool::detail::onnx_operators {

/// An attribute of an integer product: the greatest sum of magnitudes in a column of its right factor.
inline constexpr const char* column_bound = "spool.column_bound";

}  // namespace spool::detail::onnx_operators
