#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

Tensor row(std::initializer_list<double> values) { return tensor(values, {1, values.size()}); }

}  // namespace

TEST_CASE("pooling passes the table of ops") {
    manual_seed(1);
    const Tensor line = sample({2, 2, 7});
    const Tensor image = sample({2, 5, 6});
    const Tensor volume = sample({1, 2, 3, 4, 3});
    check_ops({
        {"max_pool1d", {line}, [](In v) { return max_pool1d(v[0], 3, {.stride = 1, .padding = 1, .dilation = 2}); }},
        {"max_pool2d", {image}, [](In v) { return max_pool2d(v[0], {2, 3}, {.stride = 2, .ceil_mode = true}); }},
        {"max_pool3d", {volume}, [](In v) { return max_pool3d(v[0], 2); }},
        {"max_pool1d_with_indices", {line}, [](In v) { return max_pool1d_with_indices(v[0], 2).values; }},
        {"max_pool2d_with_indices", {image}, [](In v) { return max_pool2d_with_indices(v[0], 2).values; }},
        {"max_pool3d_with_indices", {volume}, [](In v) { return max_pool3d_with_indices(v[0], 2).values; }},
        {"adaptive_max_pool1d_with_indices",
         {line},
         [](In v) { return adaptive_max_pool1d_with_indices(v[0], 2).values; }},
        {"adaptive_max_pool2d_with_indices",
         {image},
         [](In v) { return adaptive_max_pool2d_with_indices(v[0], 2).values; }},
        {"adaptive_max_pool3d_with_indices",
         {volume},
         [](In v) { return adaptive_max_pool3d_with_indices(v[0], 2).values; }},
        {"adaptive_max_pool1d", {line}, [](In v) { return adaptive_max_pool1d(v[0], 3); }},
        {"adaptive_max_pool2d", {image}, [](In v) { return adaptive_max_pool2d(v[0], {7, 2}); }},
        {"adaptive_max_pool3d", {volume}, [](In v) { return adaptive_max_pool3d(v[0], {-1, 3, 1}); }},
        {"avg_pool1d", {line}, [](In v) { return avg_pool1d(v[0], 3, {.stride = 2, .padding = 1}); }},
        {"avg_pool2d",
         {image},
         [](In v) {
             return avg_pool2d(v[0], 3, {.stride = 2, .padding = 1, .ceil_mode = true, .count_include_pad = false});
         }},
        {"avg_pool3d", {volume}, [](In v) { return avg_pool3d(v[0], 2, {.stride = 1, .divisor_override = 3}); }},
        {"adaptive_avg_pool1d", {line}, [](In v) { return adaptive_avg_pool1d(v[0], 1); }},
        {"adaptive_avg_pool2d", {image}, [](In v) { return adaptive_avg_pool2d(v[0], {7, 4}); }},
        {"adaptive_avg_pool3d", {volume}, [](In v) { return adaptive_avg_pool3d(v[0], 2); }},
    });
}

TEST_CASE("max pooling gives the values and their places") {
    const Tensor x = tensor({1., 5., 2., 7., 3., 4., 0., 9., 8.}, {1, 3, 3});
    const auto [values, indices] = max_pool2d_with_indices(x, 2, {.ceil_mode = true});
    CHECK(close(values, tensor({7., 4., 9., 8.}, {1, 2, 2})));
    CHECK(indices.dtype() == DType::i64);
    CHECK(indices.to_vector<int>() == std::vector{3, 5, 7, 8});
    CHECK(adaptive_max_pool2d_with_indices(x, {1, 2}).indices.to_vector<int>() == std::vector{7, 7});
    CHECK(max_pool2d(x.to(DType::u8), 2).dtype() == DType::u8);
    // Rounding up adds no window that would start in the padding.
    CHECK(max_pool1d(row({1, 2, 3}), 2, {.padding = 1, .ceil_mode = true}).shape() == Shape{1, 2});
}

TEST_CASE("the first of equal elements wins, a NaN always, and the padding never") {
    const Tensor x = variable(row({-infinity, 3, 3, not_a_number, 9, -infinity, -infinity}));
    on_each_instruction_set([&] {
        const auto [values, indices] = max_pool1d_with_indices(x, 2, {.padding = 1});
        CHECK(close(values, row({-infinity, 3, not_a_number, -infinity})));
        CHECK(indices.to_vector<int>() == std::vector{0, 1, 3, 5});
        CHECK(close(grad(sum(values), {x})[0], row({1, 1, 0, 1, 0, 1, 0})));
    });
}

TEST_CASE("a window that is all padding has no winner") {
    const Tensor x = variable(row({1}));
    const auto [values, indices] = max_pool1d_with_indices(x, 2, {.padding = 1, .dilation = 2});
    CHECK(values.item() == -infinity);
    CHECK(indices.item() == -1);
    CHECK(grad(values, {x})[0].item() == 0);
}

TEST_CASE("max pooling by vectors matches the plain search, which integers take") {
    manual_seed(2);
    const auto check = [](const Shape& shape, const Dims& kernel, const MaxPoolOptions& options) {
        INFO(shape, " by ", kernel);
        const Tensor x = randint(-20, 20, shape);
        const MaxPoolResult expected = max_pool3d_with_indices(x, kernel, options);
        on_each_instruction_set([&] {
            for (const DType dtype : {DType::f32, DType::f64}) {
                const MaxPoolResult actual = max_pool3d_with_indices(x.to(dtype), kernel, options);
                CHECK(close(actual.values, expected.values.to(dtype), 0));
                CHECK(close(actual.indices, expected.indices, 0));
            }
        });
    };
    check({5, 1, 28, 28}, {1, 2, 2}, {});
    check({3, 1, 15, 13}, {1, 2, 2}, {.ceil_mode = true});
    check({3, 1, 67, 71}, {1, 3, 3}, {.stride = 2, .padding = {0, 1, 1}});
    check({3, 1, 19, 37}, {1, 4, 3}, {.stride = 1, .padding = {0, 2, 1}, .dilation = 2});
    check({2, 1, 1, 9001}, {1, 1, 5}, {.stride = 3, .ceil_mode = true});
    check({2, 5, 6, 7}, {3, 2, 3}, {.stride = {2, 3, 1}, .padding = 1});
}

TEST_CASE("average pooling counts the padding only if asked, and never what hangs over it") {
    const Tensor x = row({3, 6, 9, 12});
    CHECK(close(avg_pool1d(x, 2), row({4.5, 10.5})));
    CHECK(close(avg_pool1d(x, 3, {.stride = 2, .padding = 1, .ceil_mode = true}), row({3, 9, 6})));
    CHECK(close(avg_pool1d(x, 3, {.stride = 2, .padding = 1, .ceil_mode = true, .count_include_pad = false}),
                row({4.5, 9, 12})));
    CHECK(close(avg_pool1d(x, 2, {.divisor_override = 3}), row({3, 7})));
    CHECK(close(adaptive_avg_pool1d(x, 3), row({4.5, 7.5, 10.5})));
    CHECK(avg_pool1d(x.to(DType::i64), 2).to_vector<double>() == std::vector{4., 10.});
}

TEST_CASE("average pooling is a convolution with a flat kernel") {
    manual_seed(3);
    const Tensor x = variable(sample({3, 7, 37, 41}));
    const Tensor pooled = avg_pool2d(x, {3, 4}, {.stride = {2, 3}, .padding = 1});
    const Tensor convolved =
        conv2d(x, full({7, 1, 3, 4}, 1. / 12, DType::f64), {}, {.stride = {2, 3}, .padding = 1, .groups = 7});
    CHECK(close(pooled, convolved));
    CHECK(close(grad(sum(square(pooled)), {x})[0], grad(sum(square(convolved)), {x})[0]));
}

TEST_CASE("pooling has the same bits on any thread count") {
    check_reproducible([] {
        const Tensor x = variable(randn({4, 25, 45, 47}));
        const Tensor y = joined({max_pool2d(x, 3, {.stride = 2}), adaptive_max_pool2d(x, 7),
                                 avg_pool2d(x, 3, {.stride = 2}), adaptive_avg_pool2d(x, 7)});
        return joined({y.detach(), grad(sum(square(y)), {x})[0]});
    });
}

TEST_CASE("pooling takes empty tensors and huge windows") {
    const Tensor none = variable(zeros({0, 2, 4, 4}));
    for (const Tensor& y :
         {max_pool2d(none, 2), avg_pool2d(none, 2), adaptive_avg_pool2d(none, 2), adaptive_max_pool2d(none, 2)}) {
        CHECK(y.shape() == Shape{0, 2, 2, 2});
        CHECK(grad(sum(y), {none})[0].shape() == none.shape());
    }
    const Tensor x = variable(ones({1, 3, 3}));
    CHECK(close(grad(sum(adaptive_avg_pool2d(x, 0)), {x})[0], zeros_like(x)));
    CHECK(close(grad(sum(adaptive_max_pool2d(x, 0)), {x})[0], zeros_like(x)));
    const std::int64_t huge = (std::int64_t{1} << 31) - 1;
    CHECK(max_pool2d(x, huge, {.padding = huge / 2}).item() == 1);
    CHECK(avg_pool2d(x, huge, {.padding = huge / 2, .count_include_pad = false}).item() == 1);
}

TEST_CASE("pooling's errors name the rule and the shapes") {
    const Tensor x = zeros({1, 2, 4, 4});
    CHECK(fails_with([&] { max_pool1d(x, 2); }, {"max_pool1d", "[1, 2, 4, 4]"}));
    CHECK(fails_with([&] { max_pool2d(x, 0); }, {"max_pool2d", "kernel_size", "[0]"}));
    CHECK(fails_with([&] { max_pool2d(x, 5); }, {"max_pool2d", "[5, 5]", "[1, 2, 4, 4]"}));
    CHECK(fails_with([&] { max_pool2d(x, 2, {.stride = 0}); }, {"max_pool2d", "stride"}));
    CHECK(fails_with([&] { avg_pool2d(x, 2, {.padding = 2}); }, {"avg_pool2d", "more than half"}));
    CHECK(fails_with([&] { avg_pool2d(x, 2, {.divisor_override = 0}); }, {"avg_pool2d", "divisor_override"}));
    CHECK(fails_with([&] { adaptive_avg_pool2d(x, -2); }, {"adaptive_avg_pool2d", "output_size", "[-2]"}));
    CHECK(fails_with([&] { adaptive_max_pool2d(zeros({1, 0, 4}), 2); }, {"adaptive_max_pool2d", "empty"}));
}
