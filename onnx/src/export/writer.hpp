// Adds nodes to a graph under new names, and hides how opsets differ on the common ones.
#pragma once

#include <set>
#include <spool/onnx/export.hpp>

namespace spool::detail::onnx_export {

/// The name of a value in the graph.
using Name = std::string;
using Names = std::vector<Name>;
using Ints = std::vector<std::int64_t>;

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

    Names add(io::OnnxNode node, std::size_t outputs);
    Name operator()(std::string op_type, Names inputs, io::OnnxAttributes attributes = {});

    Name constant(const Tensor& value);
    Name number(Scalar value, DType dtype) { return constant(scalar(value, dtype)); }
    Name ints(const Ints& values) { return constant(tensor(values)); }
    Name cast(const Name& x, DType from, DType to);

    Name unsqueeze(const Name& x, const Ints& axes) { return with_axes("Unsqueeze", x, axes, {}); }
    Name squeeze(const Name& x, const Ints& axes) { return with_axes("Squeeze", x, axes, {}); }
    /// With no axes, over all.
    Name reduce(const std::string& op_type, const Name& x, const Ints& axes, bool keep);
    Name swap_axes(const Name& x, std::int64_t rank, std::int64_t a, std::int64_t b);
    Name concat(Names parts, std::int64_t axis);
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
