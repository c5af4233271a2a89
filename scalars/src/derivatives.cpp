#include <spool/detail/fail.hpp>
#include <spool/factories.hpp>
#include <spool/scalars/derivatives.hpp>

#include "recording.hpp"

namespace spool::scalars {
namespace {

std::vector<double> unit_vector(std::size_t size, std::size_t place) {
    std::vector<double> unit(size);
    unit[place] = 1;
    return unit;
}

}  // namespace

Tensor jacobian(const VectorFunction& function, const std::vector<double>& at) {
    const detail::Recording call("jacobian", function, at);
    const std::size_t rows = call.outputs().size(), cols = at.size();
    std::vector<double> values(rows * cols);
    if (rows <= cols) {
        for (std::size_t i = 0; i < rows; ++i)
            std::ranges::copy(call.pull_back(unit_vector(rows, i)), &values[i * cols]);
    } else {
        for (std::size_t j = 0; j < cols; ++j) {
            const std::vector<double> column = call.push_forward(unit_vector(cols, j));
            for (std::size_t i = 0; i < rows; ++i) values[i * cols + j] = column[i];
        }
    }
    return tensor(values, call.shape().empty() ? Shape{cols} : Shape{rows, cols});
}

SparseMatrix sparse_jacobian(const VectorFunction& function, const std::vector<double>& at) {
    return detail::Recording("sparse_jacobian", function, at).sparse_jacobian();
}

/// The gradient of the derivative along `direction`.
std::vector<double> hvp(const SecondOrderFunction& function, const std::vector<double>& at,
                        const std::vector<double>& direction) {
    if (direction.size() != at.size()) {
        detail::fail<ShapeError>("hvp: the direction has ", direction.size(), " numbers, but the point has ",
                                 at.size());
    }
    const auto slope = [&](const std::vector<Real>& x) {
        std::vector<Dual<Real>> moving(x.size());
        for (std::size_t i = 0; i < x.size(); ++i) moving[i] = {x[i], direction[i]};
        return function(moving).tangent();
    };
    return value_and_grad(slope, at).grad;
}

Tensor hessian(const SecondOrderFunction& function, const std::vector<double>& at) {
    const std::size_t size = at.size();
    std::vector<double> values(size * size);
    for (std::size_t i = 0; i < size; ++i)
        std::ranges::copy(hvp(function, at, unit_vector(size, i)), &values[i * size]);
    return tensor(values, {size, size});
}

}  // namespace spool::scalars
