#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {

Values Operator::run(const io::OnnxNode& node, std::int64_t opset, Values given, Subgraphs& subgraphs) const {
    if (!is_variadic() && given.size() > inputs.size()) {
        fail<FileError>("takes at most ", inputs.size(), " inputs, not ", given.size());
    }
    const auto* const typed = std::get_if<2>(&compute);
    const bool moves = outputs[0].is_moved;
    Tensors tensors;
    tensors.reserve(given.size());
    for (std::size_t i = 0; i < given.size(); ++i) {
        const bool stays = is_differentiable(i) && (typed || (moves && !given[i].sequence));
        tensors.push_back(stays ? std::move(given[i].tensor) : std::move(given[i]).plain());
    }
    const Call call{node, opset, tensors, given, subgraphs};
    if (typed) return (*typed)(call);

    Tensors results = compute.index() == 1 ? std::get<1>(compute)(call) : Tensors{std::get<0>(compute)(call)};
    Values values;
    for (Tensor& result : results) {
        const auto input = outputs[std::min(values.size(), outputs.size() - 1)].input;
        const io::OnnxType type = input ? call.type(*input) : io::OnnxType::undefined;
        values.push_back((moves ? moved_as : computed_as)(std::move(result), type));
    }
    return values;
}

const std::vector<Operator>& all() {
    static const std::vector<Operator> table = [] {
        std::vector<Operator> joined;
        for (const Family& family :
             {elementwise_family(), value_family(), shape_family(), indexing_family(), reduction_family(),
              network_family(), window_family(), resize_family(), recurrent_family(), attention_family(), bit_family(),
              control_family(), quantization_family(), random_family(), sequence_family(), vision_family(),
              signal_family()}) {
            joined.insert(joined.end(), family.begin(), family.end());
        }
        std::ranges::sort(joined, {}, &Operator::name);
        return joined;
    }();
    return table;
}

const Operator* find(const io::OnnxNode& node) {
    const auto found = std::ranges::lower_bound(all(), node.op_type, {}, &Operator::name);
    return node.domain.empty() && found != all().end() && found->name == node.op_type ? &*found : nullptr;
}

}  // namespace spool::detail::onnx_operators
