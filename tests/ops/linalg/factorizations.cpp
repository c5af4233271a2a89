// The factorizations at sizes around their blocks, and at the ends of the number range.
#include <Eigen/Eigenvalues>
#include <Eigen/LU>
#include <Eigen/SVD>
#include <cmath>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

using RowMajorMatrix = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

RowMajorMatrix in_eigen(const Tensor& x) {
    return Eigen::Map<const RowMajorMatrix>(x.to_vector<double>().data(), x.size(0), x.size(1));
}

/// Its singular values lie near 1, and its rows are in reverse, so that elimination has to pivot.
Tensor well_conditioned(std::int64_t size, Shape batch = {}) {
    batch.push_back(size);
    batch.push_back(size);
    return flip(sample(batch) * (0.2 / std::sqrt(size)) + eye(size, DType::f64), {-2});
}

Tensor hilbert(std::int64_t size) {
    const Tensor places = arange(size, DType::f64);
    return 1 / (unsqueeze(places, 1) + places + 1);
}

/// Powers of ten from `-reach` to `reach`.
Tensor spread(std::int64_t size, double reach) { return pow(10.0, linspace(-reach, reach, size, DType::f64)); }

Tensor gradient_of(const TensorFunction& function, const Tensor& at, bool create_graph = false) {
    const Tensor a = variable(at);
    const Tensor y = function({a});
    const Tensor seed = reshape(cos(arange(y.numel(), DType::f64)), y.shape()).to(y.dtype());
    return grad(y, {a}, {.seeds = {seed}, .create_graph = create_graph})[0];
}

}  // namespace

TEST_CASE("factorizations: systems of each size, in both types, on each instruction set") {
    manual_seed(1);
    for (const auto& [size, columns] :
         {std::pair{1, 1}, {5, 3}, {12, 12}, {7, 40}, {13, 1}, {16, 9}, {33, 5}, {117, 70}}) {
        INFO(size, " rows, ", columns, " columns");
        const Tensor a = well_conditioned(size, {size < 20 ? 11 : 1});
        const Tensor b = sample({a.size(0), size, columns});
        const Tensor positive = matmul(a, transpose(a));
        const Tensor unit = broadcast_to(eye(size, DType::f64), a.shape());
        const Tensor unread = triu(full({size, size}, not_a_number, DType::f64), 1);
        const double determinant = in_eigen(select(a, 0, -1)).partialPivLu().determinant();
        on_each_instruction_set([&] {
            for (const DType dtype : {DType::f32, DType::f64}) {
                const double tolerance = dtype == DType::f32 ? 2e-5 : 1e-13;
                CHECK(close(matmul(a, solve(a.to(dtype), b.to(dtype))), b, tolerance));
                CHECK(close(matmul(solve(strided(a.to(dtype)), transpose(b).to(dtype), {.left = false}), a),
                            transpose(b), tolerance));
                CHECK(close(matmul(a, inv(a.to(dtype))), unit, tolerance));
                CHECK(std::abs(det(a.to(dtype)).at({-1}) / determinant - 1) < tolerance);
                const Tensor l = cholesky((positive + unread).to(dtype));
                CHECK(equal(l, tril(l)));
                CHECK(close(matmul(l, transpose(l)), positive, tolerance));
                CHECK(close(matmul(positive, cholesky_solve(b.to(dtype), l + unread.to(dtype))), b, tolerance));
            }
        });
    }
}

TEST_CASE("factorizations: first-order kernels agree with the derivatives in plain ops") {
    manual_seed(2);
    for (const std::int64_t size : {14, 50, 101}) {
        const Tensor a = well_conditioned(size, {2});
        const Tensor b = sample({3, 1, size, 2});
        const TensorFunction all = [&](In in) {
            const Tensor positive = matmul(in[0], transpose(in[0]));
            const Tensor sides = b.to(in[0].dtype());
            return joined({solve(in[0], sides), solve(select(in[0], 0, 0), transpose(sides), {.left = false}),
                           det(in[0]), slogdet(in[0]).logabsdet, cholesky(positive),
                           cholesky(positive, {.upper = true})});
        };
        const Tensor expected = gradient_of(all, a, true);
        CHECK(close(gradient_of(all, a), expected, 1e-12));
        CHECK(close(gradient_of(all, a.to(DType::f32)), expected, 1e-4));
    }
}

TEST_CASE("factorizations: spectra agree with Eigen, and large factors multiply back") {
    manual_seed(3);
    for (const Shape& shape : {Shape{2, 2}, {45, 17}, {40, 131}, {210, 197}}) {
        INFO(shape);
        const Tensor a = sample(shape);
        const std::int64_t k = std::min(shape[0], shape[1]);
        for (const DType dtype : {DType::f32, DType::f64}) {
            const double tolerance = dtype == DType::f32 ? 1e-5 : 1e-12;
            const auto [q, r] = qr(a.to(dtype));
            CHECK(close(matmul(q, r), a, tolerance));
            CHECK(close(matmul(transpose(q), q), eye(k), tolerance));
            if (k > 50) continue;
            const auto [u, s, vh] = svd(a.to(dtype), {.full_matrices = false});
            CHECK(close(matmul(u * s, vh), a, tolerance));
            CHECK(close(matmul(transpose(u), u), eye(k), tolerance));
            CHECK(close(matmul(vh, transpose(vh)), eye(k), tolerance));
        }
    }
    const Tensor beside = diag_embed(ones({40}, DType::f64), -1);
    const Tensor close_pairs = diag_embed(abs(arange(41, DType::f64) - 20)) + beside;
    const Tensor steps = remainder(arange(105, DType::f64), 21);
    const Tensor glued = diag_embed(abs(steps - 10)) + diag_embed(slice(steps > 0, 0, 1).to(DType::f64) + 1e-9, -1);
    for (const Tensor& lower :
         {tril(sample({3, 3})), tril(sample({70, 70})), tril(ones({50, 50}, DType::f64)), zeros({40, 40}, DType::f64),
          glued, beside, close_pairs, tril(hilbert(30)), tril(flip(hilbert(30), {0, 1}))}) {
        const Eigen::VectorXd expected =
            Eigen::SelfAdjointEigenSolver<RowMajorMatrix>(in_eigen(lower), Eigen::EigenvaluesOnly).eigenvalues();
        on_each_instruction_set([&] {
            const auto [values, vectors] = eigh(lower);
            CHECK(close(values, tensor(std::span(expected.data(), expected.size()), {expected.size()}), 1e-13));
            CHECK(close(matmul(vectors * values, transpose(vectors)), lower + transpose(tril(lower, -1)), 1e-13));
            CHECK(close(matmul(transpose(vectors), vectors), eye(lower.size(0)), 1e-13));
        });
    }
}

TEST_CASE("factorizations: singular values that span many powers of ten agree with Eigen") {
    manual_seed(7);
    const Tensor beside = diag_embed(ones({29}, DType::f64), 1);
    const Tensor gaps = diag_embed(remainder(arange(30, DType::f64), 3) * spread(30, 2));
    for (const Tensor& a : {hilbert(70), flip(hilbert(33), {0, 1}), sample({150, 20}) * spread(20, 8), gaps + beside,
                            gaps, sample({20, 45}) * spread(45, 140), matmul(sample({40, 9}), sample({9, 50}))}) {
        INFO(a.shape());
        const Eigen::VectorXd expected = Eigen::JacobiSVD<RowMajorMatrix>(in_eigen(a)).singularValues();
        const Tensor values = tensor(std::span(expected.data(), expected.size()), {expected.size()});
        on_each_instruction_set([&] {
            const auto [u, s, vh] = svd(a, {.full_matrices = false});
            CHECK(close(s, values, 1e-13));
            CHECK(close(svdvals(a), values, 1e-13));
            CHECK(close(matmul(u * s, vh), a, 1e-13));
            CHECK(close(matmul(transpose(u), u), eye(s.size(0)), 1e-13));
            CHECK(close(matmul(vh, transpose(vh)), eye(s.size(0)), 1e-13));
        });
        const Tensor narrow = (a / values[0]).to(DType::f32);
        const auto [u, s, vh] = svd(narrow, {.full_matrices = false});
        CHECK(close(s, values / values[0], 2e-7));
        CHECK(close(matmul(u.to(DType::f64) * s, vh), narrow, 2e-7));
        CHECK(close(matmul(transpose(u), u), eye(s.size(0)), 1e-6));
        CHECK(close(matmul(vh, transpose(vh)), eye(s.size(0)), 1e-6));
    }
    check_reproducible([] { return svd(hilbert(150)).u; });
}

TEST_CASE("factorizations: large matrices have the same bits on any thread count") {
    check_reproducible([] {
        const Tensor a = well_conditioned(150).to(DType::f32);
        const TensorFunction all = [](In in) {
            const Tensor positive = matmul(in[0], transpose(in[0]));
            return joined(
                {inv(in[0]), cholesky(positive), qr(in[0]).q, eigvalsh(positive), svdvals(slice(in[0], 0, 0, 40))});
        };
        return gradient_of(all, a);
    });
}

TEST_CASE("factorizations: a matrix that is singular up to rounding is refused, at any scale") {
    manual_seed(4);
    const Tensor tenths = reshape(arange(9, DType::f64) + 1, {3, 3}) / 10;
    Tensors singular{tenths * 10, tenths, hilbert(14), tensor({0.3, 0.0, 0.0, 0.7, 0.0, 0.0, 1.1, 0.9, 1.3}, {3, 3})};
    for (const std::int64_t size : {2, 4, 12, 13, 70}) {
        for (int trial = 0; trial < 4; ++trial)
            singular.push_back(matmul(sample({size, size - 1}), sample({size - 1, size})));
        const Tensor rows = sample({size - 1, size});
        singular.push_back(cat({rows, slice(rows, 0, 0, 1) * 0.1}));
    }
    for (const Tensor& a : singular) {
        const Tensor scales = spread(a.size(0), 12);
        for (const Tensor& scaled : {a, a * scales, a * unsqueeze(scales, 1)}) {
            for (const DType dtype : {DType::f32, DType::f64}) {
                INFO(scaled.to(dtype));
                CHECK(fails_with([&] { inv(scaled.to(dtype)); }, {"inv", "singular"}));
                CHECK(
                    fails_with([&] { solve(scaled.to(dtype), ones({a.size(0)}, DType::f64)); }, {"solve", "singular"}));
            }
        }
    }
    CHECK(fails_with([&] { solve(stack({eye(3), tenths}), ones({4, 1, 3, 1})); }, {"matrix 1 of [2, 3, 3]"}));
    CHECK(close(matmul(hilbert(10), solve(hilbert(10), sum(hilbert(10), 1))), sum(hilbert(10), 1)));
    for (const std::int64_t size : {2, 20}) CHECK(std::isnan(sum(inv(full({size, size}, not_a_number))).item()));
}

TEST_CASE("factorizations: a matrix that is only badly scaled is solved") {
    manual_seed(5);
    CHECK(close(solve(tensor({1.0, 1e20, 1.0, 1.0}, {2, 2}), tensor({1e20, 2.0})), ones({2})));
    CHECK(inv(tensor({1.0, 1e20, 0.0, 0.0, 1.0, 1e20, 0.0, 0.0, 1.0}, {3, 3})).at({0, 2}) == doctest::Approx(1e40));
    for (const std::int64_t size : {2, 9, 40}) {
        const Tensor beside = diag_embed(ones({size - 1}, DType::f64), 1);
        for (const Tensor& a :
             {well_conditioned(size), eye(size, DType::f64), 4 * eye(size) - beside - transpose(beside)}) {
            const Tensor x = sample({size});
            const Tensor b = matmul(a, x);
            for (const auto& [dtype, reach] : {std::pair{DType::f32, 30.0}, {DType::f64, -8.0}, {DType::f64, 250.0}}) {
                INFO(a, " in ", dtype, " scaled by 10^", reach);
                const double tolerance = dtype == DType::f32 ? 1e-5 : 1e-12;
                const Tensor scales = spread(size, reach);
                const Tensor by_rows = (a * unsqueeze(scales, 1)).to(dtype);
                const Tensor by_columns = (a * scales).to(dtype);
                CHECK(close(solve(by_rows, (b * scales).to(dtype)), x, tolerance));
                CHECK(close(solve(by_columns, b.to(dtype)) * scales, x, tolerance));
                CHECK(close(inv(by_rows) * scales, inv(a), tolerance));
                CHECK(close(inv(by_columns) * unsqueeze(scales, 1), inv(a), tolerance));
                CHECK(close(det(by_rows) / det(a), scalar(1.0), tolerance));
                const Tensor roots = sqrt(scales);
                CHECK(close(solve((a * roots * unsqueeze(roots, 1)).to(dtype), (b * roots).to(dtype)) * roots, x,
                            tolerance));
            }
        }
    }
}

TEST_CASE("factorizations: f32 falls back on f64 where it would lose its digits") {
    const Tensor a = (hilbert(30) + 1e-5 * eye(30, DType::f64)).to(DType::f32);
    CHECK(close(inv(a), inv(a.to(DType::f64)), 1e-6));
    CHECK(close(cholesky(a), cholesky(a.to(DType::f64)), 1e-7));
}

TEST_CASE("factorizations: results and gradients that fit do not overflow or vanish on the way") {
    manual_seed(6);
    for (const std::int64_t size : {3, 20}) {
        const Tensor a = well_conditioned(size) * (arange(size, DType::f64) + 1) / size;
        const TensorFunction vectors = [](In in) {
            return joined({svd(in[0]).u, svd(in[0]).vh, qr(in[0]).q, eigh(in[0]).eigenvectors});
        };
        for (const auto& [dtype, scale] :
             {std::pair{DType::f32, 1e30}, {DType::f32, 1e-30}, {DType::f64, 1e300}, {DType::f64, 1e-300}}) {
            INFO(size, " rows of ", dtype, " times ", scale);
            const double tolerance = dtype == DType::f32 ? 1e-3 : 1e-10;
            const Tensor scaled = (a * scale).to(dtype);
            CHECK(close(svdvals(scaled) / scale, svdvals(a), tolerance));
            CHECK(close(eigvalsh(scaled) / scale, eigvalsh(a), tolerance));
            CHECK(close(qr(scaled).r / scale, qr(a).r, tolerance));
            CHECK(close(pinv(scaled) * scale, inv(a), tolerance));
            CHECK(close(slogdet(scaled).logabsdet, slogdet(a).logabsdet + size * std::log(scale), tolerance));
            CHECK(close(gradient_of(vectors, scaled) * scale, gradient_of(vectors, a), tolerance));
        }
    }
    CHECK(close(slogdet(tensor({1e308, 1e308, -1e308, 1e308}, {2, 2})).logabsdet,
                scalar(616 * std::log(10.0) + std::log(2.0))));
    CHECK(close(svdvals(diag_embed(tensor({1e200, 1e-200}))) * tensor({1e-200, 1e200}), ones({2})));
    const TensorFunction plain = [](In in) { return det(in[0]); };
    CHECK(close(gradient_of(plain, eye(2, DType::f64) * 1e-200) * 1e200, eye(2)));
    CHECK(close(gradient_of(plain, diag_embed(tensor({1e200, 1e200, 1e-200, 1e-200, 0.0}))),
                diag_embed(tensor({0, 0, 0, 0, 1}))));
    const Tensor uneven = tensor({1e200, 1e200, 1e-200});
    CHECK(close(gradient_of([](In in) { return log(det(in[0])); }, diag_embed(uneven)) * uneven, eye(3)));
}
