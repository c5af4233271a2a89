// Numbers and constants that change with the free axes, written as nodes that compute them from the graph's shapes.
// A C++ size leaves no trace of where it came from, so the formula is found from its values in all runs.
#pragma once

#include <algorithm>

#include "export/writer.hpp"

namespace spool::detail::onnx_export {

/// One value for each run.
template <class T>
using PerRun = std::vector<T>;

template <class T>
bool is_fixed(const PerRun<T>& values) {
    return std::ranges::count(values, values[0]) == std::ssize(values);
}

/// From a list for each run to the runs of each entry. Nothing if the lists differ in length.
std::optional<std::vector<PerRun<std::int64_t>>> by_entry(const PerRun<Shape>& lists);

bool same_bits(const PerRun<Tensor>& tensors);

/// Each function gives nothing if it finds no formula.
class Sizes {
public:
    explicit Sizes(Writer& write) : write_(write) {}

    /// Lets later formulas use the axes of this value.
    void learn(const Name& value, const PerRun<Shape>& shapes);

    /// An `i64` scalar.
    std::optional<Name> integer(const PerRun<std::int64_t>& values);
    /// An `i64` vector.
    std::optional<Name> integers(const PerRun<Shape>& lists);
    /// The same for `Reshape`, which can work one size out by itself.
    std::optional<Name> new_shape(const PerRun<Shape>& shapes);
    /// A scalar.
    std::optional<Name> real(const PerRun<double>& values, DType dtype);
    /// A fixed tensor, a filled one, a ramp, an identity matrix or a short list of sizes.
    std::optional<Name> constant(const PerRun<Tensor>& tensors);

private:
    struct Axis {
        Name value;
        std::int64_t axis;
    };
    /// The product of some axes' sizes.
    struct Term {
        PerRun<std::int64_t> values;
        std::vector<Axis> axes;
    };

    [[nodiscard]] std::vector<Term> terms() const;
    Name write_term(const Term& term);
    Name write_line(const Term& term, std::int64_t slope, std::int64_t offset);
    /// Fits `tilt * x + slope * ((x + shift) / divisor) + offset`.
    std::optional<Name> staircase(const Term& term, std::int64_t tilt, PerRun<std::int64_t> values);
    std::optional<Name> join(const std::vector<PerRun<std::int64_t>>& entries);
    std::optional<Name> element(const PerRun<Tensor>& scalars);
    std::optional<Name> ramp(const PerRun<Tensor>& vectors);

    Writer& write_;
    std::vector<Term> known_;
};

}  // namespace spool::detail::onnx_export
