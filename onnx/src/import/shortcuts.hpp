// Faster ways to the same results: Spool's fused ops in place of the nodes that exporters spell them out in, and
// quantized weights made ready once.
#pragma once

#include "import/program.hpp"

namespace spool::detail {

/// For a program whose values are numbered, and whose releases are not planned yet.
void add_shortcuts(OnnxProgram& program);

}  // namespace spool::detail
