// One call of a function, copied off its tape, so that any thread may sweep it at any time.
#pragma once

#include <span>
#include <spool/scalars/derivatives.hpp>

namespace spool::detail {

class Recording {
public:
    /// `caller` names the error if the function uses a number of another tape.
    Recording(const char* caller, const scalars::VectorFunction& function, std::vector<double> at);

    [[nodiscard]] const std::vector<double>& inputs() const { return inputs_; }
    [[nodiscard]] const std::vector<scalars::Real>& outputs() const { return outputs_; }
    [[nodiscard]] const Shape& shape() const { return shape_; }

    /// `seeds`, one for each output, times the Jacobian.
    [[nodiscard]] std::vector<double> pull_back(std::span<const double> seeds) const;
    /// The Jacobian times `tangents`, one for each input.
    [[nodiscard]] std::vector<double> push_forward(std::span<const double> tangents) const;
    [[nodiscard]] scalars::SparseMatrix sparse_jacobian() const;

private:
    [[nodiscard]] std::size_t first_variable() const { return entries_.size(); }

    std::vector<double> inputs_;
    std::vector<TapeEntry> entries_;      // Numbered as on a tape that they just fill.
    std::vector<scalars::Real> outputs_;  // Their places are bare indices.
    Shape shape_;
};

}  // namespace spool::detail
