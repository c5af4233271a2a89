#include "cases.hpp"

namespace spool::conformance {

OpTable& op_table() {
    static OpTable table;
    return table;
}

bool Args::has(const std::string& name) const { return values_.contains(name) && !values_.at(name).is_none(); }

const Value& Args::value(const std::string& name) const {
    if (!has(name)) throw Error("the case has no argument " + name);
    return values_.at(name);
}

Scalar Args::number(const std::string& name) const {
    const Value& found = value(name);
    return found.number ? *found.number : Scalar(found.tensor.item());
}

Tensor Args::tensor(const std::string& name) const { return has(name) ? value(name).tensor : Tensor(); }

std::vector<Tensor> Args::tensors(const std::string& name) const {
    const Value& found = value(name);
    std::vector<Tensor> result;
    for (const Value& item : found.list.value_or(std::vector{found})) result.push_back(item.tensor);
    return result;
}

Operand Args::operand(const std::string& name) const {
    const Value& found = value(name);
    return found.number ? Operand(*found.number) : Operand(found.tensor);
}

Dims Args::dims(const std::string& name, const Dims& fallback) const {
    if (!has(name)) return fallback;
    const Value& found = value(name);
    Dims result;
    for (const Value& item : found.list.value_or(std::vector{found})) {
        if (!item.number) throw Error("the argument " + name + " must hold integers");
        result.push_back(item.number->as<std::int64_t>());
    }
    return result;
}

std::string Args::text(const std::string& name, const std::string& fallback) const {
    return has(name) ? value(name).text.value_or(fallback) : fallback;
}

}  // namespace spool::conformance
