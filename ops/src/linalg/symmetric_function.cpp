// A function of a symmetric matrix. In the basis of the eigenvectors, its derivative multiplies each entry by a divided
// difference of the function (Daleckii and Krein). That has a limit where values repeat, which the vectors' own lacks.
#include <spool/grad.hpp>

#include "linalg/each_matrix.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor into_basis(const Tensor& vectors, const Tensor& x) {
    return symmetric_part(matmul(transpose(vectors), matmul(x, vectors)));
}
Tensor out_of_basis(const Tensor& vectors, const Tensor& x) { return matmul(matmul(vectors, x), transpose(vectors)); }
Tensor differences(const Tensor& x) { return as_column(x) - as_row(x); }
Tensor sums_of_sizes(const Tensor& x) { return as_column(abs(x)) + as_row(abs(x)); }
Tensor largest_size(const Tensor& x) { return as_column(amax(abs(x), -1, keepdim)); }

/// The eigenvectors of `a` for the last derivative that there is: a further one by `a` throws.
Tensor final_vectors(const Tensor& a, const Tensor& vectors) {
    static constexpr Definition definition = general_op<final_vectors>("symmetric_function_vectors", spreading);
    Op op(definition, a, vectors);
    return record(op, clone(vectors.detach()), wrt(a, [](const Tensor&) -> Tensor {
                      fail<GraphError>(
                          "symmetric_function: has two derivatives by the matrix, and none by the matrix "
                          "of a gradient for a tensor that the function holds");
                  }));
}

/// Entry (i, j) is `(f(x[i]) - f(x[j])) / (x[i] - x[j])`, or the mean slope where that agrees within its rounding.
Tensor divided_differences(const Tensor& x, const Tensor& f, const Tensor& slopes) {
    const Tensor gaps = differences(x);
    const Tensor rises = differences(f);
    const Tensor mean_slopes = as_column(slopes) / 2 + as_row(slopes) / 2;
    // Where f is nearly straight, the rounding of the eigenvalues counts too.
    const Tensor straight = abs(differences(slopes)) <= 1e-4 * abs(mean_slopes);
    const Tensor noise = sums_of_sizes(f) + where(straight, largest_size(x) * abs(mean_slopes), 0);
    const Tensor close = (gaps == 0) | (abs(rises - mean_slopes * gaps) <= 8 * epsilon_of(DType::f64) * noise);
    return where(close, mean_slopes, rises / where(close, 1, gaps));
}

/// Entry (i, k) is the sum over j of `f[x[i], x[j], x[k]] · p[i][j] · q[j][k]`, without a tensor of three indices.
Tensor second_differences(const Tensor& x, const Tensor& first, const Tensor& curvatures, const Tensor& p,
                          const Tensor& q) {
    const Tensor close = abs(differences(x)) <= 1e-5 * sums_of_sizes(x) + 1e-10 * largest_size(x);
    const Tensor gaps = where(close, 1, differences(x));
    // Entry (i, j) is f[x[i], x[i], x[j]].
    const Tensor doubled = where(close, as_column(curvatures) / 3 + as_row(curvatures) / 6,
                                 (as_column(diagonal(first, 0, -2, -1)) - first) / gaps);
    return where(close, (matmul(doubled * p, q) + matmul(p, transpose(doubled) * q)) / 2,
                 (matmul(first * p, q) - matmul(p, first * q)) / gaps);
}

/// The derivative at `a` along `direction`, which is also the gradient for that seed.
Tensor derivative_along(const Tensor& a, const Tensor& direction, const Tensor& values, const Tensor& vectors,
                        const Tensor& first, const Tensor& curvatures) {
    static constexpr Definition definition = general_op<derivative_along>("symmetric_function_backward", spreading);
    Op op(definition, a, direction, values, vectors, first, curvatures);
    const auto by_matrix = [=](const Tensor& g) {
        const Tensor basis = final_vectors(a, vectors);
        const Tensor half =
            second_differences(values, first, curvatures, into_basis(basis, direction), into_basis(basis, g));
        return out_of_basis(basis, half + transpose(half));
    };
    const auto by_differences = [=](const Tensor& g) {
        const Tensor basis = final_vectors(a, vectors);
        return into_basis(basis, direction) * into_basis(basis, g);
    };
    return record(
        op, out_of_basis(vectors, first.detach() * into_basis(vectors, direction.detach())), wrt(a, by_matrix),
        wrt(direction, [=](const Tensor& g) { return derivative_along(a, g, values, vectors, first, curvatures); }),
        wrt(first, by_differences));
}

/// `vectors · diag(f) · vectorsᵀ`. The slopes and curvatures are undefined unless `a` needs a gradient.
Tensor from_spectrum(const Tensor& a, const Tensor& values, const Tensor& vectors, const Tensor& f,
                     const Tensor& slopes, const Tensor& curvatures) {
    static constexpr Definition definition = general_op<from_spectrum>("from_spectrum", spreading);
    Op op(definition, a, values, vectors, f, slopes, curvatures);
    const auto by_matrix = [=](const Tensor& g) {
        return derivative_along(a, g, values, vectors, divided_differences(values, f, slopes), curvatures);
    };
    return record(
        op, symmetric_part(matmul(vectors * as_row(f.detach()), transpose(vectors))), wrt(a, by_matrix),
        wrt(f, [=](const Tensor& g) { return diagonal(into_basis(final_vectors(a, vectors), g), 0, -2, -1); }));
}

}  // namespace

Tensor symmetric_function(const Tensor& a, const std::function<Tensor(const Tensor&)>& function,
                          const EighOptions& options) {
    Op op("symmetric_function", a, attribute("upper", options.upper));
    require_square(op, a);
    if (a.empty()) return op.result(widen(a));
    const Tensor wide = as_type(a, DType::f64);
    const auto [values, vectors] = eigh(wide.detach(), options);
    const Tensor f = as_type(function(values), DType::f64);
    if (f.shape() != values.shape()) op.fail("the function gave ", f.shape(), " for eigenvalues of ", values.shape());
    Tensor slopes;
    Tensor curvatures;
    if (needs_grad(a)) {
        const Tensor x = variable(values);
        const auto slope_of = [&](const Tensor& y, const Tensor& seed) {
            if (!y.requires_grad()) return zeros_like(x);
            return grad(y, x, {.seeds = {seed}, .create_graph = true, .materialize_grads = true}) / seed;
        };
        const Tensor y = as_type(function(x), DType::f64);
        const Tensor uneven = reshape(sqrt(arange(x.numel(), DType::f64) + 2), x.shape());
        slopes = slope_of(y, ones_like(x));
        const Tensor differs = abs(as_row(slopes - slope_of(y, uneven))) > 1e-4 * largest_size(slopes);
        require_all(op.name(), ~differs,
                    "the function must treat each eigenvalue on its own; detach what it takes from others");
        curvatures = slope_of(slopes, ones_like(x));
        // Their history matters only for the tensors that the function holds.
        if (!f.requires_grad()) {
            slopes = slopes.detach();
            curvatures = curvatures.detach();
        }
    }
    return op.result(as_type(from_spectrum(wide, values, vectors, f, slopes, curvatures), wider(a.dtype())));
}

}  // namespace spool
