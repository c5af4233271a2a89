#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

/// Reads the line [10, 20, 40] at these coordinates.
Tensor read_line(std::initializer_list<double> coordinates, const GridSampleOptions& options) {
    const Tensor line = tensor({10.0, 20.0, 40.0}, {1, 1, 3});
    return flatten(grid_sample(line, tensor(coordinates, {1, coordinates.size(), 1}), options));
}

OpRow grid_row(const std::string& name, const Shape& x, const Shape& grid, const GridSampleOptions& options) {
    return {"grid_sample, " + name, {sample(x), sample(grid, -1.4, 1.4)}, [=](In v) {
                return grid_sample(v[0], v[1], options);
            }};
}

}  // namespace

TEST_CASE("sampling on a grid passes the table of ops") {
    manual_seed(2);
    using enum GridSampleMode;
    check_ops({
        grid_row("bilinear", {2, 2, 2, 3}, {2, 1, 2, 2}, {}),
        grid_row("nearest", {1, 1, 3, 3}, {1, 2, 2, 2}, {nearest, GridPadding::border}),
        grid_row("bicubic", {1, 1, 3, 2}, {1, 1, 2, 2}, {bicubic, GridPadding::reflection}),
        grid_row("a volume", {1, 1, 2, 2, 2}, {1, 1, 1, 2, 3}, {bilinear, GridPadding::reflection, true}),
        {"affine_grid", {sample({2, 2, 3})}, [](In v) { return affine_grid(v[0], {2, 1, 2, 3}); }},
        {"affine_grid, a volume", {sample({1, 3, 4})}, [](In v) { return affine_grid(v[0], {1, 1, 2, 1, 2}, true); }},
    });
}

TEST_CASE("each mode and padding of grid_sample has the values worked out on paper") {
    using enum GridSampleMode;
    using enum GridPadding;
    CHECK(close(read_line({-1, 0, 1. / 3, 1, 5}, {}), tensor({5.0, 20.0, 30.0, 20.0, 0.0})));
    CHECK(close(read_line({-1, 0.5, 1.5}, {.align_corners = true}), tensor({10.0, 30.0, 20.0})));
    CHECK(close(read_line({-3, 1}, {bilinear, border}), tensor({10.0, 40.0})));
    CHECK(close(read_line({1.5, -2, 4.5}, {bilinear, reflection, true}), tensor({30.0, 20.0, 30.0})));
    CHECK(close(read_line({2, -1.2}, {bilinear, reflection}), tensor({20.0, 10.0})));
    CHECK(close(read_line({-0.5, 0.5, 0.6, 1.6}, {nearest, zeros, true}), tensor({10.0, 40.0, 40.0, 0.0})));
    // Halfway between two elements, the cubic's weights are [-3, 19, 19, -3] / 32.
    CHECK(close(read_line({0.5}, {bicubic, zeros, true}), tensor({1110.0 / 32})));
    CHECK(close(read_line({0.5}, {bicubic, border, true}), tensor({990.0 / 32})));
    CHECK(close(read_line({not_a_number, infinity, -infinity}, {.align_corners = true}), tensor({10.0, 0.0, 0.0})));
}

TEST_CASE("an image is sampled as a volume of depth 1 is, with the same gradients") {
    manual_seed(3);
    for (const GridPadding padding : {GridPadding::zeros, GridPadding::border, GridPadding::reflection}) {
        for (const bool aligns : {false, true}) {
            const GridSampleOptions options{.padding_mode = padding, .align_corners = aligns};
            const Tensor images = variable(randn({3, 2, 4, 5}, DType::f64));
            const Tensor grid = variable(randn({3, 6, 7, 2}, DType::f64) * 1.5);
            const Tensor flat = grid_sample(images, grid, options);
            const Tensor deep = squeeze(grid_sample(unsqueeze(images, 2), unsqueeze(pad(grid, {0, 1}), 1), options), 2);
            CHECK(close(flat, deep));
            const Tensors found = grad(sum(square(flat)), {images, grid});
            const Tensors expected = grad(sum(square(deep)), {images, grid});
            CHECK(close(found[0], expected[0]));
            CHECK(close(found[1], expected[1]));
        }
    }
}

TEST_CASE("a grid's first coordinate runs along the last axis") {
    const Tensor images = counting({2, 3, 4, 4}).to(DType::f64);
    const Tensor theta = tensor({1.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1.0, 0.0, 1.0, 0.0, 0.0}, {2, 2, 3});
    for (const bool aligns : {false, true}) {
        const Tensor moved = grid_sample(images, affine_grid(theta, images.shape(), aligns), {.align_corners = aligns});
        CHECK(close(moved, stack({select(images, 0, 0), transpose(select(images, 0, 1))})));
    }
    const Tensor shift = tensor({2.0, 0.0, 0.25, 0.0, 1.0, 3.0}, {1, 2, 3});
    CHECK(close(affine_grid(shift, {1, 1, 1, 2}), tensor({-0.75, 3.0, 1.25, 3.0}, {1, 1, 2, 2})));
}

TEST_CASE("sampling takes empty batches, and its errors name the rule") {
    CHECK(grid_sample(zeros({0, 2, 3, 3}), affine_grid(zeros({0, 2, 3}), {0, 2, 5, 4})).shape() == Shape{0, 2, 5, 4});
    CHECK(fails_with([] { grid_sample(zeros({1, 1, 2, 2}), zeros({1, 2, 2, 3})); }, {"grid_sample", "[1, 2, 2, 3]"}));
    CHECK(fails_with([] { grid_sample(zeros({1, 1, 0, 2}), zeros({1, 2, 2, 2})); }, {"grid_sample", "empty"}));
    CHECK(fails_with([] { grid_sample(zeros({1, 1, 2}, DType::u8), zeros({1, 2, 1})); }, {"grid_sample", "u8"}));
    CHECK(fails_with([] { affine_grid(zeros({1, 2, 3}), {2, 1, 2, 2}); }, {"affine_grid", "[2, 1, 2, 2]"}));
}
