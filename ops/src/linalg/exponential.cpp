// The matrix exponential: a Taylor polynomial of the matrix over a power of two, squared that many times. Its
// derivative is the same computation on pairs of a value and a slope, which lie along a first dimension.
#include "linalg/each_matrix.hpp"

namespace spool {

using namespace detail;

namespace {

Tensor pair_product(const Tensor& a, const Tensor& b) {
    Tensor product = matmul(a[0], b);
    if (a.size(0) == 2) set_select(product, 0, 1, product[1] + matmul(a[1], b[0]));
    return product;
}

/// How often each matrix must be halved. Where a large entry leads nowhere, as in a triangle, the norm would ask for
/// so many that the diagonal is rounded away. The fourth root of the norm of |a|⁴ does not.
Tensor halvings_for(const Tensor& a) {
    const Tensor sizes = abs(as_type(a, DType::f64)), sums = sum(sizes, -2, keepdim);
    const Tensor by_power = log2(amax(matmul(matmul(matmul(sums, sizes), sizes), sizes), -1, keepdim)) / 4;
    const Tensor count = ceil(where(by_power < 1024, by_power, log2(amax(sums, -1, keepdim))));
    return where(isfinite(count), relu(count), 0);
}

Tensor exp_of_pairs(const Tensor& pairs) {
    if (pairs.empty()) return pairs;
    const DType dtype = pairs.dtype();
    const Tensor halvings = halvings_for(pairs[0]);
    Tensors powers{zeros_like(pairs), pairs * as_type(pow(0.5, halvings), dtype)};
    set_select(powers[0], 0, 0, eye(pairs.size(-1), dtype));
    for (int k = 2; k <= 3; ++k) powers.push_back(pair_product(powers[k - 1], powers[1]));
    const Tensor fourth = pair_product(powers[2], powers[2]);

    // Paterson and Stockmeyer's scheme: Horner's rule in the fourth power, on cubics.
    std::vector<double> taylor{1};
    for (int k = 1; k < (dtype == DType::f32 ? 12 : 20); ++k) taylor.push_back(taylor.back() / k);
    const Tensor cubics = matmul(tensor(taylor, {taylor.size() / 4, 4}).to(dtype), flatten(stack(powers), 1));
    Tensor x = reshape(cubics[-1], pairs.shape());
    for (Index k = cubics.size(0) - 2; k >= 0; --k) x = pair_product(x, fourth) + reshape(cubics[k], pairs.shape());

    const auto least = amin(halvings).item<int>(), most = amax(halvings).item<int>();
    for (int k = 0; k < most; ++k) x = k < least ? pair_product(x, x) : where(halvings > k, pair_product(x, x), x);
    return x;
}

/// The derivative of `matrix_exp` at `a` along `direction`. It is the upper right block of the exponential of
/// [[a, direction], [0, a]], which gives its own derivative.
Tensor exp_slope(const Tensor& a, const Tensor& direction) {
    static constexpr Definition definition = general_op<exp_slope>("matrix_exp_backward", spreading);
    Op op(definition, a, direction);
    const auto by_a = [a, direction](const Tensor& g) {
        const Index n = a.size(-1);
        const Tensor blocks = cat({cat({a, direction}, -1), pad(a, {n, 0})}, -2);
        const Tensor whole = exp_slope(transpose(blocks), pad(g, {n, 0, 0, n}));
        return pad(whole, {0, -n, 0, -n}) + pad(whole, {-n, 0, -n, 0});
    };
    return record(op, exp_of_pairs(stack({a.detach(), direction.detach()}))[1], wrt(a, by_a),
                  wrt(direction, [a](const Tensor& g) { return exp_slope(transpose(a), g); }));
}

}  // namespace

Tensor matrix_exp(const Tensor& a) {
    if (is_bf16(a)) return matrix_exp(widen(a));
    static constexpr Definition definition = general_op<matrix_exp>("matrix_exp", leading);
    Op op(definition, a);
    require_square(op, a);
    return record(op, exp_of_pairs(unsqueeze(a.detach(), 0))[0],
                  wrt(a, [a](const Tensor& g) { return exp_slope(transpose(a), g); }));
}

}  // namespace spool
