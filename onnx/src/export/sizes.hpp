// Numbers and constants that change with the free axes, written as nodes that compute them from the graph's shapes.
// A C++ size leaves no trace of where it came from, so the formula is found from its values in all runs.
#pragma once

#include <algorithm>

#include "export/writer.hpp"

namespace spool::detail::onnx_export {

/// One value for each run.
template <class T>
using PerRun = std::vector<T>;

template <class T, class Function>
auto each(const std::vector<T>& values, Function function) {
    std::vector<std::decay_t<std::invoke_result_t<Function, const T&>>> results;
    for (const T& value : values) results.push_back(std::invoke(function, value));
    return results;
}

template <class T>
bool is_fixed(const PerRun<T>& values) {
    return std::ranges::count(values, values[0]) == std::ssize(values);
}

/// Thrown where no formula fits the runs. The translator turns it into an error that names the op.
struct NoFormula : std::exception {};

/// From a list for each run to the runs of each entry. The lists must have one length.
std::vector<PerRun<std::int64_t>> by_entry(const PerRun<Shape>& lists);

bool same_bits(const PerRun<Tensor>& tensors);

class Sizes {
public:
    explicit Sizes(Writer& write) : write_(write) {}

    /// Lets later formulas use the axes of this value.
    void learn(const Expr& value, const PerRun<Shape>& shapes);

    /// An `i64` scalar.
    Expr integer(const PerRun<std::int64_t>& values);
    /// An `i64` vector.
    Expr integers(const PerRun<Shape>& lists) { return join(by_entry(lists)); }
    Expr join(const std::vector<PerRun<std::int64_t>>& entries);
    /// The same for `Reshape`, which can work one size out by itself.
    Expr new_shape(const PerRun<Shape>& shapes);
    /// A scalar.
    Expr real(const PerRun<double>& values, DType dtype);
    /// A fixed tensor, a filled one, a ramp, an identity matrix or a short list of sizes.
    Expr constant(const PerRun<Tensor>& tensors);

private:
    /// The product of some axes' sizes.
    struct Term {
        PerRun<std::int64_t> values;
        std::function<Expr()> write;

        [[nodiscard]] Expr line(std::int64_t slope, std::int64_t offset) const {
            const Expr x = slope == 1 ? write() : write() * slope;
            return offset == 0 ? x : x + offset;
        }
    };

    [[nodiscard]] bool is_known(const PerRun<std::int64_t>& sizes) const {
        return std::ranges::count(known_, sizes, &Term::values) > 0;
    }
    [[nodiscard]] std::vector<Term> terms() const;
    /// Fits `tilt * x + slope * ((x + shift) / divisor) + offset`.
    static std::optional<Expr> staircase(const Term& term, std::int64_t tilt, PerRun<std::int64_t> values);
    Expr element(const PerRun<Tensor>& scalars);
    Expr ramp(const PerRun<Tensor>& vectors);

    Writer& write_;
    std::vector<Term> known_;
};

}  // namespace spool::detail::onnx_export
