#include "support/common.hpp"

namespace spool::detail {

template <class Kind>
void require_all(std::string_view owner, const Tensor& holds, std::string_view rule, const Tensor& values) {
    static constexpr Definition definition = general_op<[](Call c) {
        require_all<Kind>(c["owner"].as<std::string>(), c[0], c["rule"].as<std::string>(), c[1]);
        return Tensor();
    }>("require", spreading, {.checks = true});
    Op op(definition, holds, values, attribute("owner", owner), attribute("rule", rule));
    const Tensor flags = packed(holds);
    const std::int64_t first = std::find(raw<bool>(flags), raw<bool>(flags) + flags.numel(), false) - raw<bool>(flags);
    if (first < flags.numel() && !op.stands_in())
        fail<Kind>(owner, ": ", rule,
                   values.defined() ? text(", not ", reshape(values.detach(), {-1}).at({first})) : "");
    op.end({});
}

template void require_all<GraphError>(std::string_view, const Tensor&, std::string_view, const Tensor&);
template void require_all<Error>(std::string_view, const Tensor&, std::string_view, const Tensor&);
template void require_all<ShapeError>(std::string_view, const Tensor&, std::string_view, const Tensor&);

}  // namespace spool::detail
