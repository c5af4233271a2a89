#include <limits>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using Mode = InterpolateMode;

namespace {

Tensor line(std::initializer_list<double> values) { return tensor(values, {1, 1, values.size()}); }
Tensor image_row(std::initializer_list<double> values) { return unsqueeze(line(values), 0); }

OpRow row_of(const std::string& name, const Shape& shape, const InterpolateOptions& options) {
    return {"interpolate, " + name, {sample(shape)}, [=](In v) { return interpolate(v[0], options); }};
}

}  // namespace

TEST_CASE("interpolation passes the table of ops") {
    manual_seed(1);
    const Shape image{1, 2, 3, 5};
    check_ops({
        row_of("nearest", image, {.scale_factor = {1.7, 0.6}}),
        row_of("nearest_exact", {2, 1, 5}, {.size = 3, .mode = Mode::nearest_exact}),
        row_of("linear", {2, 1, 4}, {.scale_factor = 2, .mode = Mode::linear}),
        row_of("bilinear", image, {.size = {5, 3}, .mode = Mode::bilinear, .align_corners = true}),
        row_of("trilinear", {1, 1, 2, 3, 2}, {.size = {3, 2, 2}, .mode = Mode::trilinear}),
        row_of("bicubic", image, {.size = 4, .mode = Mode::bicubic}),
        row_of("antialias", image, {.size = 2, .mode = Mode::bicubic, .antialias = true}),
        row_of("area", image, {.size = 2, .mode = Mode::area}),
    });
}

TEST_CASE("each mode of interpolation has the values worked out on paper") {
    const Tensor x = line({0, 4, 8});
    CHECK(close(interpolate(x, {.size = 5}), line({0, 0, 4, 4, 8})));
    CHECK(close(interpolate(x, {.size = 5, .mode = Mode::nearest_exact}), line({0, 0, 4, 8, 8})));
    CHECK(close(interpolate(x, {.scale_factor = 2, .mode = Mode::linear}), line({0, 1, 3, 5, 7, 8})));
    CHECK(close(interpolate(x, {.size = 5, .mode = Mode::linear, .align_corners = true}), line({0, 2, 4, 6, 8})));
    CHECK(close(interpolate(x, {.size = 2, .mode = Mode::area}), line({2, 6})));
    // Halfway between two elements, the cubic's weights are [-3, 19, 19, -3] / 32.
    CHECK(close(interpolate(image_row({0, 32, 0}), {.size = {1, 5}, .mode = Mode::bicubic, .align_corners = true}),
                image_row({0, 19, 32, 19, 0})));
    // Halving widens the triangle to [1, 3, 3, 1], less what falls outside.
    CHECK(close(interpolate(image_row({7, 0, 0, 14}), {.size = {1, 2}, .mode = Mode::bilinear, .antialias = true}),
                image_row({3, 6})));
}

TEST_CASE("samples are placed by the scale factor, unless it is recomputed") {
    const Tensor x = line({0, 4, 8});
    CHECK(close(interpolate(x, {.scale_factor = 0.5, .mode = Mode::linear}), line({2})));
    CHECK(
        close(interpolate(x, {.scale_factor = 0.5, .mode = Mode::linear, .recompute_scale_factor = true}), line({4})));
}

TEST_CASE("interpolation takes bytes and empty batches") {
    const Tensor bytes = image_row({0, 0, 255, 255}).to(DType::u8);
    const Tensor y = interpolate(bytes, {.size = {1, 7}, .mode = Mode::bicubic, .align_corners = true});
    CHECK(y.dtype() == DType::u8);
    CHECK(y.to_vector<int>() == std::vector{0, 0, 0, 128, 255, 255, 255});

    const Tensor none = variable(zeros({0, 2, 3}));
    CHECK(interpolate(none, {.size = 1 << 30}).shape() == Shape{0, 2, 1 << 30});
    CHECK(grad(sum(interpolate(none, {.size = 5})), {none})[0].shape() == none.shape());
}

TEST_CASE("a batch that is too large for the cache is resized as its parts are") {
    manual_seed(5);
    const auto resized = [](const Tensor& x) {
        return interpolate(x, {.size = {83, 85}, .mode = InterpolateMode::bilinear});
    };
    const Tensor batch = randn({2, 125, 41, 43}, DType::f64);
    const Tensors halves = chunk(batch, 2);
    CHECK(close(resized(batch), cat({resized(halves[0]), resized(halves[1])})));
}

TEST_CASE("interpolation has the same bits on any thread count") {
    check_reproducible([] {
        const Tensor x = variable(randn({3, 19, 45, 47}));
        const Tensor y = interpolate(x, {.scale_factor = {0.7, 1.9}, .mode = Mode::bicubic});
        return joined({y.detach(), grad(sum(square(y)), {x})[0]});
    });
}

TEST_CASE("interpolation's errors name the rule") {
    const Tensor x = zeros({1, 2, 4, 4});
    const auto fails = [&](const InterpolateOptions& options, const std::string& word) {
        return fails_with([&] { interpolate(x, options); }, {"interpolate", word});
    };
    CHECK(fails({}, "either a size or a scale_factor"));
    CHECK(fails({.size = 2, .scale_factor = 2}, "either a size or a scale_factor"));
    CHECK(fails({.size = 0}, "[0]"));
    CHECK(fails({.size = {1, 2, 3}}, "[1, 2, 3]"));
    CHECK(fails({.scale_factor = {1, 2, 3}}, "3 scale factors"));
    CHECK(fails({.scale_factor = 0.1}, "a size of 0"));
    CHECK(fails({.scale_factor = 1e300}, "scale_factor"));
    CHECK(fails({.scale_factor = std::numeric_limits<double>::quiet_NaN()}, "scale_factor"));
    CHECK(fails({.size = 2, .mode = Mode::linear}, "[1, 2, 4, 4]"));
    CHECK(fails({.size = 2, .align_corners = true}, "align_corners"));
    CHECK(fails({.size = 2, .antialias = true}, "antialias"));
    CHECK(fails_with([] { interpolate(zeros({4, 4}), {.size = 2}); }, {"interpolate", "[4, 4]"}));
}
