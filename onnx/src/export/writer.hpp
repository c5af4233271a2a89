// Writes a graph as expressions, and hides how opsets differ on the common nodes. This adds four nodes and a constant:
//
//     const Expr y = where(x > 0, x, node("Exp", {x}) - x);
#pragma once

#include <set>
#include <spool/onnx/export.hpp>

namespace spool::detail::onnx_export {

/// The name of a value in the graph.
using Name = std::string;
using Names = std::vector<Name>;
using Ints = std::vector<std::int64_t>;

/// The axes from `first` up to but not including `end`.
Ints axes_from(std::int64_t first, std::int64_t end);

class Writer;

/// A value in the graph, or by default an absent one. A number or a list becomes a constant when a node takes it, the
/// number in the type of that node's first other input.
struct Expr {
    Expr() = default;
    Expr(Writer& graph, Name value, DType type) : writer(&graph), name(std::move(value)), dtype(type) {}
    Expr(Number auto number) : literal(scalar(number)) {}
    Expr(const Ints& list) : literal(tensor(list)) {}

    [[nodiscard]] Expr to(DType type) const;
    /// To exactly this type, whatever the options.
    [[nodiscard]] Expr to(io::OnnxType type) const;
    [[nodiscard]] Expr shape() const;
    /// The size of an axis, as a scalar.
    [[nodiscard]] Expr size(std::int64_t axis) const;

    Writer* writer = nullptr;
    Name name;
    DType dtype{};
    Tensor literal;
};
using Exprs = std::vector<Expr>;

/// Adds nodes under new names.
class Writer {
public:
    Writer(io::OnnxGraph& graph, const io::OnnxExportOptions& options) : graph_(graph), options_(options) {}

    /// Keeps a name from being given to anything else.
    void reserve(const Name& name) { taken_.insert(name); }
    [[nodiscard]] std::int64_t opset() const { return options_.opset; }
    /// The type that stands for `dtype` in the file.
    [[nodiscard]] DType stored(DType dtype) const {
        return options_.f64_as_f32 && dtype == DType::f64 ? DType::f32 : dtype;
    }

    /// A name that nothing has yet.
    Name new_name(const std::string& stem);
    Names add(io::OnnxNode node, std::size_t outputs);
    Expr constant(const Tensor& value);
    Expr index(std::int64_t value) { return constant(scalar(value)); }

private:
    io::OnnxGraph& graph_;
    const io::OnnxExportOptions& options_;
    std::set<Name> taken_;
    std::int64_t count_ = 0;
};

/// Adds a node with `count` outputs. They have the type of its first input, unless the operator has one of its own.
Exprs node(const std::string& op_type, const Exprs& inputs, io::OnnxAttributes attributes, std::size_t count);
inline Expr node(const std::string& op_type, const Exprs& inputs, io::OnnxAttributes attributes = {}) {
    return node(op_type, inputs, std::move(attributes), 1)[0];
}

inline Expr operator+(const Expr& a, const Expr& b) { return node("Add", {a, b}); }
inline Expr operator-(const Expr& a, const Expr& b) { return node("Sub", {a, b}); }
inline Expr operator*(const Expr& a, const Expr& b) { return node("Mul", {a, b}); }
inline Expr operator/(const Expr& a, const Expr& b) { return node("Div", {a, b}); }
inline Expr operator<(const Expr& a, const Expr& b) { return node("Less", {a, b}); }
inline Expr operator>(const Expr& a, const Expr& b) { return node("Greater", {a, b}); }
inline Expr operator==(const Expr& a, const Expr& b) { return node("Equal", {a, b}); }
inline Expr operator-(const Expr& x) { return node("Neg", {x}); }
inline Expr operator!(const Expr& x) { return node("Not", {x}); }
inline Expr where(const Expr& condition, const Expr& a, const Expr& b) { return node("Where", {condition, a, b}); }
inline Expr take(const Expr& x, std::int64_t axis, const Expr& at) { return node("Gather", {x, at}, {{"axis", axis}}); }
inline Expr flatten(const Expr& x) { return node("Reshape", {x, Ints{-1}}); }
/// The integers below a scalar.
inline Expr range(const Expr& count) { return node("Range", {0, count, 1}); }

Expr unsqueeze(const Expr& x, const Ints& axes);
Expr squeeze(const Expr& x, const Ints& axes);
/// With no axes, over all.
Expr reduce(const std::string& op_type, const Expr& x, const Ints& axes = {}, bool keep = false);
Expr permute(const Expr& x, const Ints& order);
Expr swap_axes(const Expr& x, std::int64_t rank, std::int64_t a, std::int64_t b);
Expr concat(const Exprs& parts, std::int64_t axis);
/// A vector, shaped to lie along one axis of a tensor of that rank.
Expr along(const Expr& vector, std::int64_t axis, std::int64_t rank);

}  // namespace spool::detail::onnx_export
