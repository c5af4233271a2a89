#include <limits>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

/// A convolution over three axes. Those with fewer have leading axes of size 1.
struct Problem {
    const char* name;
    Shape input, weight;
    Dims stride{1, 1, 1}, padding{0, 0, 0}, dilation{1, 1, 1};

    [[nodiscard]] std::int64_t groups() const { return input[1] / weight[1]; }
    [[nodiscard]] Shape output() const {
        Shape shape{input[0], weight[0]};
        for (std::int64_t a = 0; a < 3; ++a) {
            shape.push_back((input[a + 2] + 2 * padding[a] - dilation[a] * (weight[a + 2] - 1) - 1) / stride[a] + 1);
        }
        return shape;
    }
    /// The input, the weight, the bias and the output's gradient.
    [[nodiscard]] Tensors operands() const {
        return {sample(input), sample(weight), sample({weight[0]}), sample(output())};
    }
};

Position position_of(std::int64_t element, const Shape& shape) {
    Position position = shape;
    for (std::int64_t dim = shape.rank() - 1; dim >= 0; element /= shape[dim--]) position[dim] = element % shape[dim];
    return position;
}

/// The output and the three gradients, straight from the definition.
Tensors by_definition(const Problem& p, In operands) {
    const auto x = operands[0].data<double>();
    const auto w = operands[1].data<double>();
    const auto b = operands[2].data<double>();
    const auto g = operands[3].data<double>();
    std::vector<double> y(g.size()), dx(x.size()), dw(w.size()), db(b.size());
    const Shape output = p.output();
    const Shape kernel(p.weight.begin() + 2, p.weight.end());
    const std::int64_t taps = kernel.numel();
    const std::int64_t plane = p.input[2] * p.input[3] * p.input[4];
    for (std::size_t o = 0; o < y.size(); ++o) {
        const Position at = position_of(static_cast<std::int64_t>(o), output);
        const std::int64_t k = at[1];
        y[o] = b[k];
        db[k] += g[o];
        for (std::int64_t tap = 0; tap < taps; ++tap) {
            const Position offset = position_of(tap, kernel);
            std::int64_t first = at[0] * p.input[1] + k / (p.weight[0] / p.groups()) * p.weight[1];
            bool inside = true;
            for (std::int64_t a = 0; a < 3; ++a) {
                const std::int64_t source = at[a + 2] * p.stride[a] + offset[a] * p.dilation[a] - p.padding[a];
                inside = inside && source >= 0 && source < p.input[a + 2];
                first = first * p.input[a + 2] + source;
            }
            for (std::int64_t c = 0; inside && c < p.weight[1]; ++c) {
                const std::int64_t i = first + c * plane;
                const std::int64_t j = (k * p.weight[1] + c) * taps + tap;
                y[o] += x[i] * w[j];
                dx[i] += g[o] * w[j];
                dw[j] += g[o] * x[i];
            }
        }
    }
    return {tensor(y, output), tensor(dx, p.input), tensor(dw, p.weight), tensor(db)};
}

Tensors by_spool(const Problem& p, In operands, DType dtype) {
    Tensors inputs;
    for (std::size_t i = 0; i < 3; ++i) inputs.push_back(variable(operands[i].to(dtype)));
    const Tensor y = conv3d(inputs[0], inputs[1], inputs[2], {p.stride, p.padding, p.dilation, p.groups()});
    Tensors results = grad(y, inputs, {.seeds = {operands[3].to(dtype)}});
    results.insert(results.begin(), y.detach());
    return results;
}

void check_against_definition(const Problem& p) {
    INFO(std::string(p.name), ": ", p.input, " by ", p.weight, ", stride ", p.stride, ", padding ", p.padding,
         ", dilation ", p.dilation);
    const Tensors operands = p.operands();
    const Tensors expected = by_definition(p, operands);
    on_each_instruction_set([&] {
        for (const DType dtype : {DType::f32, DType::f64}) {
            const Tensors actual = by_spool(p, operands, dtype);
            for (std::size_t i = 0; i < expected.size(); ++i) {
                CHECK_MESSAGE(close(actual[i], expected[i], dtype == DType::f32 ? 1e-5 : 1e-12), dtype, ", result ", i);
            }
        }
    });
}

const std::vector<Problem> problems{
    {"Winograd, odd sizes", {3, 17, 1, 7, 9}, {19, 17, 1, 3, 3}, {1, 1, 1}, {0, 1, 1}},
    {"Winograd, bands that span images", {3, 16, 1, 25, 22}, {33, 16, 1, 3, 3}, {1, 1, 1}, {0, 0, 2}},
    {"Winograd, many small images", {41, 35, 1, 3, 4}, {70, 35, 1, 3, 3}, {1, 1, 1}, {0, 2, 0}},
    {"Winograd, rows wider than a block", {1, 16, 1, 4, 141}, {16, 16, 1, 3, 3}, {1, 1, 1}, {0, 1, 1}},
    {"Winograd, a volume", {2, 17, 4, 5, 6}, {18, 17, 3, 3, 3}, {1, 1, 1}, {1, 0, 1}},
    {"Winograd, a volume with more padding than depth",
     {1, 16, 3, 4, 5},
     {21, 16, 2, 3, 3},
     {1, 1, 1},
     {3, 1, 1},
     {2, 1, 1}},
    {"one input channel", {9, 1, 1, 28, 28}, {32, 1, 1, 3, 3}, {1, 1, 1}, {0, 1, 1}},
    {"large kernel, stride 2", {3, 3, 1, 37, 41}, {21, 3, 1, 7, 7}, {1, 2, 2}, {0, 3, 3}},
    {"pieces of rows", {2, 40, 1, 31, 23}, {5, 40, 1, 5, 2}, {1, 1, 1}, {0, 2, 1}},
    {"pieces of a long row", {2, 2, 1, 2, 9001}, {9, 2, 1, 2, 5}, {1, 1, 2}, {0, 0, 4}, {1, 1, 3}},
    {"blocks of channels", {1, 101, 1, 6, 7}, {103, 101, 1, 2, 3}, {1, 1, 2}, {0, 1, 1}},
    {"pointwise", {5, 210, 1, 9, 9}, {23, 210, 1, 1, 1}},
    {"depthwise", {7, 37, 1, 19, 15}, {37, 1, 1, 3, 3}, {1, 1, 1}, {0, 1, 1}},
    {"depthwise, dilated", {9, 11, 1, 13, 10}, {11, 1, 1, 5, 2}, {1, 1, 1}, {0, 4, 3}, {1, 2, 6}},
    {"depthwise, one row", {3, 8, 1, 1, 192}, {8, 1, 1, 1, 7}, {1, 1, 1}, {0, 0, 3}},
    {"depthwise, shrinking", {3, 9, 1, 21, 17}, {9, 1, 1, 3, 3}},
    {"depthwise, strided", {7, 19, 1, 17, 35}, {38, 1, 1, 3, 3}, {1, 2, 2}, {0, 1, 1}},
    {"depthwise, small", {19, 45, 1, 7, 6}, {45, 1, 1, 5, 3}, {1, 1, 1}, {0, 2, 1}},
    {"depthwise, small and strided", {5, 17, 2, 23, 9}, {17, 1, 2, 3, 2}, {1, 2, 3}, {1, 1, 0}, {1, 2, 1}},
    {"groups", {4, 120, 1, 8, 8}, {27, 40, 1, 3, 3}, {1, 1, 1}, {0, 2, 2}, {1, 2, 2}},
    {"volume", {2, 5, 6, 9, 10}, {11, 5, 3, 3, 2}, {2, 3, 1}, {1, 2, 0}, {2, 2, 1}},
    {"tiny output", {33, 48, 1, 4, 4}, {42, 24, 1, 3, 3}, {1, 2, 2}, {0, 1, 1}},
    {"mostly padding", {2, 3, 1, 2, 2}, {4, 3, 1, 2, 2}, {1, 1, 3}, {1, 9, 20}, {1, 7, 1}},
};

}  // namespace

TEST_CASE("convolutions pass the table of ops") {
    manual_seed(1);
    check_ops({
        {"conv1d",
         {sample({2, 4, 7}), sample({4, 2, 3}), sample({4})},
         [](In v) { return conv1d(v[0], v[1], v[2], {.stride = 2, .padding = 2, .dilation = 2, .groups = 2}); }},
        {"conv2d, unbatched",
         {sample({2, 4, 5}), sample({3, 2, 2, 3}), sample({3})},
         [](In v) { return conv2d(v[0], v[1], v[2], {.padding = "same"}); }},
        {"conv3d",
         {sample({1, 2, 3, 3, 4}), sample({2, 2, 2, 1, 2})},
         [](In v) { return conv3d(v[0], v[1], {}, {.stride = {1, 2, 2}, .padding = {0, 1, 0}}); }},
        {"conv_transpose1d",
         {sample({4, 3}), sample({4, 1, 3}), sample({2})},
         [](In v) { return conv_transpose1d(v[0], v[1], v[2], {.output_padding = 1, .groups = 2, .dilation = 2}); }},
        {"conv_transpose2d",
         {sample({2, 2, 3, 2}), sample({2, 3, 2, 3}), sample({3})},
         [](In v) {
             return conv_transpose2d(v[0], v[1], v[2], {.stride = 2, .padding = 1, .output_padding = {0, 1}});
         }},
        {"conv_transpose3d",
         {sample({1, 2, 2, 2, 2}), sample({2, 1, 2, 2, 2})},
         [](In v) { return conv_transpose3d(v[0], v[1], {}, {.stride = {1, 2, 3}}); }},
    });
}

TEST_CASE("each method of convolution matches the definition") {
    manual_seed(2);
    for (const Problem& problem : problems) check_against_definition(problem);
}

TEST_CASE("convolutions of random geometry match the definition") {
    manual_seed(3);
    const auto up_to = [](std::int64_t most) { return randint(1, most + 1, {}).item<std::int64_t>(); };
    for (int round = 0; round < 150; ++round) {
        const std::int64_t groups = up_to(2);
        Problem p{"random", {up_to(3), groups * up_to(4)}, {groups * up_to(10)}};
        p.weight.push_back(p.input[1] / groups);
        for (std::int64_t a = 0; a < 3; ++a) {
            p.weight.push_back(up_to(2 + a));
            p.stride[a] = up_to(3);
            p.dilation[a] = up_to(3);
            p.padding[a] = up_to(2 + a) - 1;
            const std::int64_t least = p.dilation[a] * (p.weight.back() - 1) + 1 - 2 * p.padding[a];
            p.input.push_back(std::max<std::int64_t>(least, 1) + up_to(1 + 5 * a * a) - 1);
        }
        check_against_definition(p);
    }
}

TEST_CASE("convolutions have the same bits on any thread count") {
    for (const Problem& p : problems) {
        INFO(std::string(p.name));
        manual_seed(4);
        const Tensors operands = p.operands();
        for (const DType dtype : {DType::f32, DType::f64}) {
            check_reproducible([&] { return joined(by_spool(p, operands, dtype)); });
        }
    }
}

TEST_CASE("small convolutions have the values worked out on paper") {
    const Tensor x = tensor({1., 2., 3., 4.}, {1, 4});
    const Tensor w = tensor({1., 10.}, {1, 1, 2});
    CHECK(close(conv1d(x, w, tensor({.5})), tensor({21.5, 32.5, 43.5}, {1, 3})));
    CHECK(close(conv1d(x, w, {}, {.padding = "same"}), tensor({21., 32., 43., 4.}, {1, 4})));
    CHECK(close(conv1d(x, w, {}, {.stride = 2, .padding = "valid"}), tensor({21., 43.}, {1, 2})));
    CHECK(close(conv_transpose1d(x, w), tensor({1., 12., 23., 34., 40.}, {1, 5})));
    CHECK(close(conv_transpose1d(x, w, tensor({1.}), {.stride = 2, .padding = 2, .output_padding = 1}),
                tensor({3., 21., 4., 31., 5.}, {1, 5})));

    const Tensor whole = conv1d(x.to(DType::i64), w.to(DType::i64));
    CHECK(whole.dtype() == DType::i64);
    CHECK(whole.to_vector<int>() == std::vector{21, 32, 43});
    CHECK(conv1d(x.to(DType::f32), w).dtype() == DType::f64);
}

TEST_CASE("a NaN reaches only the outputs whose windows hold it, and its own channel's kernels") {
    for (const std::int64_t channels : {2, 16}) {
        Tensor x = ones({2, channels, 9, 10});
        x.set({0, 1, 4, 9}, std::numeric_limits<float>::quiet_NaN());
        const Tensor w = variable(ones({channels, channels, 3, 3}));
        const Tensor y = conv2d(x, w, {}, {.padding = 1});
        CHECK(sum(isnan(y)).item<std::int64_t>() == channels * 3 * 2);
        const Tensor spoiled = isnan(grad(sum(y), {w})[0]);
        CHECK(sum(spoiled).item() >= channels * 3 * 2);
        CHECK(sum(spoiled).item() == sum(select(spoiled, 1, 1)).item());
    }
}

TEST_CASE("a depthwise convolution carries nothing from the end of a row to the start of the next") {
    Tensor x = ones({1, 8, 10, 11});
    x.set({0, 1, 4, 10}, std::numeric_limits<float>::quiet_NaN());
    CHECK(sum(isnan(conv2d(x, ones({8, 1, 3, 3}), {}, {.padding = 1, .groups = 8}))).item() == 3 * 2);
}

TEST_CASE("a depthwise convolution pads an even kernel at the end") {
    manual_seed(5);
    const Tensors in{variable(sample({2, 8, 10, 11})), variable(sample({8, 1, 4, 2}))};
    const auto both_passes = [&](const Tensor& y) { return joined({y, joined(grad(sum(square(y)), in))}); };
    CHECK(close(both_passes(conv2d(in[0], in[1], {}, {.padding = "same", .groups = 8})),
                both_passes(conv2d(pad(in[0], {0, 1, 1, 2}), in[1], {}, {.groups = 8}))));
}

TEST_CASE("convolutions take empty batches and channels") {
    const Tensor w = variable(ones({3, 2, 3, 3}));
    const Tensor b = variable(ones({3}));
    const Tensor y = conv2d(zeros({0, 2, 5, 5}), w, b);
    CHECK(y.shape() == Shape{0, 3, 3, 3});
    sum(y).backward();
    CHECK(close(w.grad(), zeros_like(w)));
    CHECK(close(b.grad(), zeros_like(b)));
    CHECK(close(conv1d(zeros({1, 0, 4}), zeros({3, 0, 2}), b), ones({1, 3, 3})));
    CHECK(conv_transpose2d(zeros({0, 3, 2, 2}), w).shape() == Shape{0, 2, 4, 4});
}

TEST_CASE("huge steps cost a convolution nothing") {
    const std::int64_t huge = (std::int64_t{1} << 31) - 1;
    const Tensor x = variable(ones({1, 1, 3, 3}));
    const Tensor w = variable(ones({1, 1, 3, 3}));
    const Tensor y = conv2d(x, w, {}, {.stride = huge, .padding = huge, .dilation = huge});
    CHECK(y.item() == 1);
    y.backward();
    CHECK(sum(x.grad()).item() == 1);
    CHECK(w.grad().at({0, 0, 1, 1}) == 1);
    CHECK(fails_with([&] { conv2d(x, w, {}, {.padding = huge}); }, {"elements"}));
}

TEST_CASE("a convolution's errors name the rule and the shapes") {
    const Tensor x = zeros({1, 4, 5, 5});
    const Tensor w = zeros({6, 4, 3, 3});
    CHECK(fails_with([&] { conv2d(zeros({5, 5}), w); }, {"conv2d", "3 or 4", "[5, 5]"}));
    CHECK(fails_with([&] { conv2d(x, zeros({6, 4, 3})); }, {"conv2d", "[6, 4, 3]"}));
    CHECK(fails_with([&] { conv2d(x, zeros({6, 4, 0, 3})); }, {"conv2d", "kernel", "[0, 3]"}));
    CHECK(fails_with([&] { conv2d(zeros({1, 3, 5, 5}), w); }, {"conv2d", "[1, 3, 5, 5]", "[6, 4, 3, 3]"}));
    CHECK(fails_with([&] { conv2d(x, w, zeros({5})); }, {"conv2d", "bias", "[5]"}));
    CHECK(fails_with([&] { conv2d(x, w, {}, {.stride = 0}); }, {"conv2d", "stride", "[0]"}));
    CHECK(fails_with([&] { conv2d(x, w, {}, {.stride = {1, 1, 1}}); }, {"conv2d", "stride", "[1, 1, 1]"}));
    CHECK(fails_with([&] { conv2d(x, w, {}, {.padding = -1}); }, {"conv2d", "padding", "[-1]"}));
    CHECK(fails_with([&] { conv2d(x, w, {}, {.padding = "full"}); }, {"padding", "full"}));
    CHECK(fails_with([&] { conv2d(x, w, {}, {.stride = 2, .padding = "same"}); }, {"conv2d", "same", "stride"}));
    CHECK(fails_with([&] { conv2d(x, w, {}, {.dilation = 3}); }, {"conv2d", "does not fit", "[1, 4, 5, 5]"}));
    CHECK(fails_with([&] { conv2d(x, w, {}, {.groups = 0}); }, {"conv2d", "0 groups"}));
    CHECK(fails_with([&] { conv2d(x, w, {}, {.groups = 4}); }, {"conv2d", "4 groups"}));

    const Tensor back = zeros({4, 2, 3, 3});
    CHECK(fails_with([&] { conv_transpose2d(x, w); }, {"conv_transpose2d", "[6, 4, 3, 3]"}));
    CHECK(fails_with([&] { conv_transpose2d(x, back, {}, {.output_padding = 1}); }, {"output_padding", "[1, 1]"}));
    CHECK(fails_with([&] { conv_transpose2d(x, back, {}, {.padding = 4}); }, {"conv_transpose2d", "no output"}));
}
