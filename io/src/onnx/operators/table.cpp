#include <algorithm>

#include "operator.hpp"

namespace spool::detail::onnx_operators {

const std::vector<Operator>& all() {
    static const std::vector<Operator> table{{"Identity", [](const Call& call) { return call.inputs; }}};
    return table;
}

const Operator* find(std::string_view name) {
    const auto found = std::ranges::lower_bound(all(), name, {}, &Operator::name);
    return found != all().end() && found->name == name ? &*found : nullptr;
}

}  // namespace spool::detail::onnx_operators
