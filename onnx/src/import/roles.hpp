// Which initializers an imported model trains.
#pragma once

#include <spool/onnx/graph.hpp>

namespace spool::detail {

enum class InitializerRole : std::uint8_t { constant, weight, buffer };

/// One for each initializer of an expanded graph.
std::vector<InitializerRole> initializer_roles(const io::OnnxGraph& graph);

}  // namespace spool::detail
