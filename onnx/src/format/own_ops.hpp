// The ops that only imported models run, and that the exporter can write again.
#pragma once

#include <spool/detail/definition.hpp>

namespace spool::detail {

extern const Definition round_to_half_op, resize_nearest_op;

}  // namespace spool::detail
