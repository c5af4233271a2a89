// A picture of the tape, in Graphviz's DOT language.
//
//     std::ofstream("loss.dot") << to_dot(loss, model.parameters());
#pragma once

#include <spool/registry.hpp>
#include <string>

namespace spool {

/// The ops and leaves that `output` depends on, with their shapes. Leaves that are in `names` get their names.
std::string to_dot(const Tensor& output, const ParameterRegistry& names = {});

}  // namespace spool
