// Results and gradients that fit their type, although a plain formula would overflow or vanish on the way.
#include <cmath>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

using OneInput = std::function<Tensor(const Tensor&)>;

bool nearly(const Tensor& actual, const Tensor& expected) {
    return allclose(actual, expected, {.rtol = 1e-5, .atol = 0});
}

Tensor weighted_slope(const OneInput& op, const Tensor& at, bool create_graph) {
    const Tensor x = variable(at);
    const Tensor y = op(x);
    const Tensor seed = reshape(cos(arange(y.numel(), DType::f64)), y.shape()).to(y.dtype());
    return grad(y, x, {.seeds = {seed}, .create_graph = create_graph});
}

/// Checks that `op(x * c)` is `op(x) * c^degree`, and the same of its gradient, for factors at both ends of each type.
void check_homogeneous(const std::string& name, const Shape& shape, int degree, const OneInput& op) {
    INFO(name, shape);
    const Tensor x = (sample(shape, 1, 1.9) * where(sample(shape) > 0, 1, -1)).to(DType::f32).to(DType::f64);
    for (const DType dtype : {DType::f32, DType::f64}) {
        const int end = (dtype == DType::f32 ? 126 : 1022) / std::max(degree, 1);
        for (const int exponent : {end - (degree == 0 ? 0 : 4), end * 2 / 3, end / 3, -end * 2 / 3, 8 - end}) {
            INFO(dtype, " times 2^", exponent);
            const Tensor scaled = (x * std::ldexp(1, exponent)).to(dtype);
            const auto unscaled = [&](const Tensor& y, int power) {
                return y.to(DType::f64) * std::ldexp(1, -exponent * power);
            };
            CHECK(close(unscaled(op(scaled), degree), op(x), 1e-5));
            for (const bool create_graph : {false, true}) {
                CHECK(close(unscaled(weighted_slope(op, scaled, create_graph), degree - 1),
                            weighted_slope(op, x, false), 2e-5));
            }
        }
    }
}

}  // namespace

TEST_CASE("norms and spreads hold at both ends of the range") {
    for (const Shape& shape : {Shape{6, 4}, Shape{4, 40}}) {
        const std::int64_t width = shape[1];
        check_homogeneous("mean", shape, 1, [](const Tensor& x) { return mean(abs(x)); });
        check_homogeneous("var", shape, 2, [](const Tensor& x) { return var(x, 1); });
        check_homogeneous("stddev", shape, 1, [](const Tensor& x) { return stddev(x, 1); });
        for (const double p : {1.5, 2., 3., -2.}) {
            check_homogeneous("vector_norm", shape, 1, [p](const Tensor& x) { return vector_norm(x, p, 0); });
        }
        for (const double p : {1., 2., 3.}) {
            check_homogeneous("normalize", shape, 0, [p](const Tensor& x) { return normalize(x, {.p = p, .eps = 0}); });
        }
        check_homogeneous("cosine", shape, 0, [](const Tensor& x) { return cosine_similarity(x, flip(x, 0), 1, 0); });
        check_homogeneous("layer_norm", shape, 0, [=](const Tensor& x) { return layer_norm(x, width, {}, {}, 0); });
        check_homogeneous("rms_norm", shape, 0, [=](const Tensor& x) { return rms_norm(x, width, {}, 0); });
        check_homogeneous("group_norm", shape, 0, [](const Tensor& x) { return group_norm(x, 1, {}, {}, 0); });
        check_homogeneous("batch_norm", shape, 0, [](const Tensor& x) {
            return batch_norm(reshape(x, {2, 2, -1}), {}, {}, {}, {}, {.training = true, .eps = 0});
        });
    }
    CHECK(nearly(stddev(tensor({3e38F, -3e38F}), {}, {.correction = 0}), scalar(3e38)));
    CHECK(nearly(weighted_slope([](const Tensor& x) { return vector_norm(x, 0.5); }, tensor({1e30F, 1e-30F}), false),
                 tensor({1., 1e30})));
}

TEST_CASE("a huge constant normalizes to zero, beside ordinary rows") {
    for (const float size : {1e9F, 1.1e15F, 1e30F, 3e38F}) {
        const Tensor x = tensor({size, size, size, 1.F, 2.F, 4.F}, {2, 3});
        const OneInput by_rows = [](const Tensor& v) { return layer_norm(v, 3); };
        const OneInput by_groups = [](const Tensor& v) { return group_norm(v, 1); };
        const Tensor ordinary = tensor({0., 0., 0., 1., 2., 4.}, {2, 3});
        for (const OneInput& op : {by_rows, by_groups}) {
            CHECK(close(op(x), op(ordinary), 1e-5));
            CHECK(close(weighted_slope(op, x, false), weighted_slope(op, ordinary, false), 1e-5));
        }
    }
}

TEST_CASE("a huge input leaves running statistics finite") {
    for (const DType dtype : {DType::f32, DType::f64}) {
        const double huge = dtype == DType::f32 ? 3e38 : 1.5e308;
        const Parameter center = Parameter::buffer(zeros({2}, dtype));
        const Parameter spread = Parameter::buffer(ones({2}, dtype));
        const Tensor x = tensor({huge, 1., huge / 2, 3.}, {2, 2}).to(dtype);
        CHECK(
            close(batch_norm(x, center, spread, {}, {}, {.training = true}), tensor({1., -1., -1., 1.}, {2, 2}), 1e-5));
        CHECK(nearly(center, tensor({huge * 0.075, 0.2})));
        CHECK(spread.value().at({1}) == doctest::Approx(1.1));
        for (int i = 0; i < 3; ++i)
            instance_norm(stack({transpose(x), transpose(x)}), center, spread, {}, {}, {.momentum = 1});
        CHECK(all(isfinite(joined({center, spread}))).item<bool>());
    }
}

TEST_CASE("products hold where a running product leaves the range") {
    for (const DType dtype : {DType::f32, DType::f64}) {
        for (const double sign : {1, -1}) {
            const double big = std::pow(2, sign * (dtype == DType::f32 ? 100 : 900));
            const Tensor x = cat({full({12}, big, dtype), full({12}, 1 / big, dtype)});
            const Tensor rows = stack({x, x, x, x, x});
            CHECK(prod(x).item() == 1);
            CHECK(equal(prod(rows, 1), ones({5})));
            CHECK(prod(reshape(x, {2, 2, 6}), {0, 2}).at({1}) == 1);
            CHECK(equal(slice(cumprod(x, 0), 0, -2), tensor({big, 1.})));
            for (const bool create_graph : {false, true}) {
                const auto slope = [=](const OneInput& op, const Tensor& at) {
                    return weighted_slope(op, at, create_graph);
                };
                const OneInput whole = [](const Tensor& v) { return prod(v); };
                CHECK(equal(slope(whole, x), 1 / x));
                CHECK(equal(slope([](const Tensor& v) { return select(cumprod(v, 0), 0, -1); }, x), 1 / x));
                CHECK(equal(slope(whole, pad(x, {0, 1})), pad(ones({1}), {24, 0})));
                CHECK(equal(slope(whole, full({2}, big, dtype)), full({2}, big, dtype)));
            }
        }
    }
}
