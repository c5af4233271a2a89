#include <algorithm>
#include <spool/detail/fail.hpp>

#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {

Tensors Operator::run(const Call& call) const {
    if (inputs != "*" && call.inputs.size() > inputs.size()) {
        fail<FileError>("takes at most ", inputs.size(), " inputs, not ", call.inputs.size());
    }
    return std::visit([&](auto function) { return Tensors{function(call)}; }, compute);
}

const std::vector<Operator>& all() {
    static const std::vector<Operator> table = [] {
        std::vector<Operator> joined;
        for (const Family& family :
             {elementwise_family(), value_family(), shape_family(), indexing_family(), reduction_family(),
              network_family(), window_family(), resize_family(), recurrent_family()}) {
            joined.insert(joined.end(), family.begin(), family.end());
        }
        std::ranges::sort(joined, {}, &Operator::name);
        return joined;
    }();
    return table;
}

const Operator* find(std::string_view name) {
    const auto found = std::ranges::lower_bound(all(), name, {}, &Operator::name);
    return found != all().end() && found->name == name ? &*found : nullptr;
}

}  // namespace spool::detail::onnx_operators
