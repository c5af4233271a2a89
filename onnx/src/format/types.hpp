// ONNX's element types as those of files.
#pragma once

#include <optional>
#include <spool/detail/stored.hpp>
#include <spool/onnx/graph.hpp>

namespace spool::detail {

std::optional<Stored> stored_type(io::OnnxType type);

}  // namespace spool::detail
