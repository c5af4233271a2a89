#include <algorithm>
#include <spool/detail/definition.hpp>
#include <spool/detail/fail.hpp>

namespace spool::detail {

Scalar AttributeValue::number() const {
    if (const auto* const real = std::get_if<double>(&value_)) return *real;
    if (const auto* const flag = std::get_if<bool>(&value_)) return *flag;
    return std::get<std::int64_t>(value_);
}

AttributeValue Call::operator[](std::string_view name) const {
    const auto found = std::ranges::find(op_.attributes, name, &OpAttribute::name);
    if (found == op_.attributes.end()) fail(op_.name, ": has no attribute ", name);
    return AttributeValue(*found);
}

Tensors as_outputs(Tensor output) {
    Tensors outputs;
    outputs.push_back(std::move(output));
    return outputs;
}

}  // namespace spool::detail
