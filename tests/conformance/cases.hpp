// One case of a conformance file, and the table that maps PyTorch's op names to Spool's public API.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <spool/ops.hpp>
#include <string>
#include <vector>

namespace spool::conformance {

/// An argument: nothing, a number or boolean, a string, a tensor or a list.
struct Value {
    std::optional<Scalar> number;
    std::optional<std::string> text;
    Tensor tensor;
    std::optional<std::vector<Value>> list;

    [[nodiscard]] bool is_none() const { return !number && !text && !tensor.defined() && !list; }
};

/// Arguments by PyTorch's names. One that is null counts as absent. Reading a required one that is absent throws.
class Args {
public:
    explicit Args(std::map<std::string, Value> values) : values_(std::move(values)) {}

    [[nodiscard]] bool has(const std::string& name) const;
    [[nodiscard]] const Value& value(const std::string& name) const;

    /// Undefined if absent.
    [[nodiscard]] Tensor tensor(const std::string& name = "input") const;
    [[nodiscard]] std::vector<Tensor> tensors(const std::string& name) const;
    /// A tensor or a number.
    [[nodiscard]] Operand operand(const std::string& name) const;
    /// An integer or a list of them.
    [[nodiscard]] Dims dims(const std::string& name, const Dims& fallback = {}) const;
    [[nodiscard]] std::string text(const std::string& name, const std::string& fallback = "") const;

    template <Number T>
    [[nodiscard]] std::optional<T> optional(const std::string& name) const {
        return has(name) ? std::optional(number(name).as<T>()) : std::nullopt;
    }
    [[nodiscard]] std::int64_t integer(const std::string& name) const { return number(name).as<std::int64_t>(); }
    [[nodiscard]] std::int64_t integer(const std::string& name, std::int64_t fallback) const {
        return optional<std::int64_t>(name).value_or(fallback);
    }
    [[nodiscard]] double real(const std::string& name, double fallback) const {
        return optional<double>(name).value_or(fallback);
    }
    [[nodiscard]] bool flag(const std::string& name, bool fallback = false) const {
        return optional<bool>(name).value_or(fallback);
    }

private:
    [[nodiscard]] Scalar number(const std::string& name) const;

    std::map<std::string, Value> values_;
};

using A = const Args&;

/// One tensor or several.
struct Outputs {
    Outputs(const Tensor& output) : tensors{output} {}
    Outputs(std::vector<Tensor> outputs) : tensors(std::move(outputs)) {}
    std::vector<Tensor> tensors;
};

using OpTable = std::map<std::string, std::function<Outputs(const Args&)>>;

OpTable& op_table();

/// A file adds its family of ops with one static object of this type.
struct Family {
    explicit Family(OpTable ops) { op_table().merge(ops); }
};

}  // namespace spool::conformance
