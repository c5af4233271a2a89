// Adds nodes to a graph under new names, and hides how opsets differ on the common ones.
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
    Name operator()(std::string op_type, Names inputs, io::OnnxAttributes attributes = {});

    Name constant(const Tensor& value);
    Name number(Scalar value, DType dtype) { return constant(scalar(value, dtype)); }
    Name ints(const Ints& values) { return constant(tensor(values)); }
    Name cast(const Name& x, DType from, DType to);
    /// To exactly this type, whatever the options.
    Name cast(const Name& x, io::OnnxType to) { return (*this)("Cast", {x}, {{"to", static_cast<std::int64_t>(to)}}); }

    Name unsqueeze(const Name& x, const Ints& axes) { return with_axes("Unsqueeze", x, axes, {}); }
    Name squeeze(const Name& x, const Ints& axes) { return with_axes("Squeeze", x, axes, {}); }
    /// With no axes, over all.
    Name reduce(const std::string& op_type, const Name& x, const Ints& axes, bool keep);
    Name permute(const Name& x, const Ints& order);
    Name swap_axes(const Name& x, std::int64_t rank, std::int64_t a, std::int64_t b);
    Name concat(Names parts, std::int64_t axis);
    /// A vector, shaped to lie along one axis of a tensor of that rank.
    Name along(const Name& vector, std::int64_t axis, std::int64_t rank);
    /// The size of an axis, as a scalar.
    Name size_of(const Name& x, std::int64_t axis);
    /// The integers below a scalar.
    Name range(const Name& count);

private:
    Name with_axes(const std::string& op_type, const Name& x, const Ints& axes, io::OnnxAttributes attributes);

    io::OnnxGraph& graph_;
    const io::OnnxExportOptions& options_;
    std::set<Name> taken_;
    std::int64_t count_ = 0;
};

}  // namespace spool::detail::onnx_export
