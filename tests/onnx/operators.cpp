// Runs the table of operators, and checks what a table cannot hold.
#include "operators.hpp"

#include <algorithm>
#include <spool/onnx/import.hpp>

namespace spool::testing::onnx {

Tensor mixed(const Shape& shape, int phase) {
    Floats values;
    for (std::int64_t i = 0; i < shape.numel(); ++i) {
        values.push_back((static_cast<double>((17 * i + 7 * phase) % 41) - 20.5) / 10);
    }
    return tensor(values, shape);
}

Tensor reals(std::initializer_list<double> values, const Shape& shape) {
    return shape.empty() ? tensor(values) : tensor(values, shape);
}
Tensor integers(std::initializer_list<std::int64_t> values, const Shape& shape) {
    return shape.empty() ? tensor(values) : tensor(values, shape);
}
Tensor settings(std::initializer_list<double> values, const Shape& shape) {
    return reals(values, shape).to(DType::f32);
}
Tensor flags(std::initializer_list<std::int64_t> values, const Shape& shape) {
    return integers(values, shape).to(DType::boolean);
}
Tensor bytes(std::initializer_list<std::int64_t> values, const Shape& shape) {
    return integers(values, shape).to(DType::u8);
}

namespace {

bool is_data(const Tensor& x) { return x.defined() && x.dtype() == DType::f64; }

/// Runs the row's node, by way of a file's bytes.
Tensors run(const Row& row, const Tensors& inputs) {
    io::OnnxGraph graph{.opset = row.opset};
    io::OnnxNode node{row.op, {}, {}, row.attributes};
    Tensors given;
    for (const Tensor& input : inputs) {
        node.inputs.push_back(input.defined() ? "in" + std::to_string(given.size()) : "");
        if (!input.defined()) continue;
        graph.inputs.push_back({node.inputs.back(), io::onnx_type(input.dtype())});
        given.push_back(input);
    }
    for (std::size_t i = 0; i < std::max<std::size_t>(row.outputs.size(), 1); ++i) {
        node.outputs.push_back("out" + std::to_string(i));
        graph.outputs.push_back({node.outputs.back()});
    }
    graph.add_node(node);
    return io::import_onnx(graph.to_bytes()).run(given);
}

void check_values(const Row& row, DType precision) {
    Tensors inputs;
    for (const Tensor& input : row.inputs) inputs.push_back(is_data(input) ? input.to(precision) : input);
    const Tensors outputs = run(row, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) {
        const Tensor& actual = outputs[i];
        const Tensor& expected = row.outputs[i];
        INFO("output ", i, " is ", actual, ", against ", expected);
        if (is_data(expected)) {
            CHECK((actual.dtype() == precision || row.op == "Cast" || std::ranges::none_of(row.inputs, is_data)));
            CHECK(is_floating(actual.dtype()));
            CHECK(close(actual.to(DType::f64), expected, 1e-5));
        } else {
            CHECK(actual.dtype() == expected.dtype());
            CHECK(actual.shape() == expected.shape());
            CHECK((actual.to_vector<std::int64_t>() == expected.to_vector<std::int64_t>()));
        }
    }
}

void check_gradients(const Row& row) {
    Tensors data;
    std::ranges::copy_if(row.inputs, std::back_inserter(data), is_data);
    if (data.empty() || !is_data(row.outputs[0]) || row.outputs[0].empty()) return;
    const auto function = [&](In varied) {
        Tensors inputs;
        auto next = varied.begin();
        for (const Tensor& input : row.inputs) inputs.push_back(is_data(input) ? *next++ : input);
        Tensors outputs = run(row, inputs);
        std::erase_if(outputs, [](const Tensor& output) { return !is_data(output); });
        return joined(outputs);
    };
    const GradcheckReport report = gradcheck(function, data);
    CHECK_MESSAGE(report.passed, report);
}

Rows all_rows() {
    Rows rows;
    for (const Rows& family : {elementwise_rows(), shape_rows(), reduction_rows(), network_rows(), attention_rows(),
                               vision_rows(), integer_rows(), picking_rows(), signal_rows()}) {
        rows.insert(rows.end(), family.begin(), family.end());
    }
    return rows;
}

TEST_CASE("each ONNX operator has a row, and each row an operator") {
    // These need a graph around them, or give other values each time. They have tests of their own.
    Words names{"If",
                "Loop",
                "Scan",
                "SequenceEmpty",
                "SequenceConstruct",
                "SequenceLength",
                "SequenceAt",
                "SequenceInsert",
                "SequenceErase",
                "SplitToSequence",
                "ConcatFromSequence",
                "RandomNormal",
                "RandomNormalLike",
                "RandomUniform",
                "RandomUniformLike",
                "Bernoulli",
                "Multinomial"};
    for (const Row& row : all_rows()) names.push_back(row.op);
    std::ranges::sort(names);
    names.erase(std::unique(names.begin(), names.end()), names.end());
    CHECK((names == io::onnx_operators()));
    CHECK(names.size() == 186);
}

TEST_CASE("each ONNX operator gives its rows' values, and the gradients of central differences") {
    for (const Row& row : all_rows()) {
        INFO(row.op, " at opset ", row.opset, ", expecting ", row.outputs[0]);
        CHECK_NOTHROW(check_values(row, DType::f64));
        CHECK_NOTHROW(check_values(row, DType::f32));
        CHECK_NOTHROW(check_gradients(row));
    }
}

TEST_CASE("ONNX Resize reads a ramp at the positions that its coordinate mode gives") {
    // Between its entries a ramp is its own position, and past its ends it stays level.
    const Tensor ramp = arange(7, DType::f64);
    for (const double scale : {0.25, 0.5, 1.5, 2.25}) {
        const double length = 7 * scale, count = std::floor(length);
        const Tensor centres = (arange(count, DType::f64) + 0.5) / scale - 0.5;
        const std::pair<const char*, Tensor> modes[]{{"half_pixel", centres},
                                                     {"pytorch_half_pixel", count > 1 ? centres : zeros_like(centres)},
                                                     {"half_pixel_symmetric", centres + 3.5 * (1 - count / length)},
                                                     {"asymmetric", arange(count, DType::f64) / scale}};
        for (const auto& mode : modes) {
            INFO(std::string(mode.first), " by ", scale);
            const auto resized = [&](const char* filter) {
                const Row row{"Resize", {}, {}, {{"mode", filter}, {"coordinate_transformation_mode", mode.first}}};
                return run(row, {ramp, absent, settings({scale})})[0];
            };
            const Tensor positions = clamp(mode.second, 0, 6);
            CHECK(close(resized("linear"), positions, 1e-12));
            CHECK(close(resized("nearest"), ceil(positions - 0.5 - 1e-9)));
        }
    }
}

TEST_CASE("ONNX Resize rounds an integer image, and holds bytes within their range") {
    const auto resized = [](const Tensor& x, const char* filter) {
        const Row row{"Resize", {}, {}, {{"mode", filter}, {"coordinate_transformation_mode", "asymmetric"}}};
        const Tensor y = run(row, {x, absent, settings({2})})[0];
        CHECK(y.dtype() == x.dtype());
        return y.to_vector<std::int64_t>();
    };
    CHECK((resized(integers({-4, 2, 12}), "linear") == Ints{-4, -1, 2, 7, 12, 12}));
    // Halfway, the cubic filter weighs its four entries by -3, 19, 19 and -3 over 32.
    CHECK((resized(integers({0, 0, 250, 250}), "cubic") == Ints{0, -23, 0, 125, 250, 273, 250, 250}));
    CHECK((resized(bytes({0, 0, 250, 250}), "cubic") == Ints{0, 0, 0, 125, 250, 255, 250, 250}));
}

TEST_CASE("ONNX's recurrent operators give their first states back for no step or no sample") {
    for (const auto& [op, gates] : {std::pair{"RNN", 1}, {"GRU", 3}, {"LSTM", 4}}) {
        for (const Shape& sequence : {Shape{0, 3, 1}, Shape{5, 0, 1}}) {
            const Tensor h = mixed({1, sequence[1], 2});
            const Row row{op, {}, Tensors(gates == 4 ? 3 : 2), {{"hidden_size", 2}}};
            const Tensors outputs =
                run(row, {mixed(sequence), mixed({1, 2 * gates, 1}), mixed({1, 2 * gates, 2}), absent, absent, h});
            CHECK((outputs[0].shape() == Shape{sequence[0], 1, sequence[1], 2}));
            CHECK(equal(outputs[1], h));
            if (gates == 4) CHECK(equal(outputs[2], zeros_like(h)));
        }
    }
}

TEST_CASE("ONNX RNN gives its alphas and betas to ScaledTanh and HardSigmoid") {
    const Tensor x = mixed({1, 6, 1}), weights = ones({2, 1, 1}, DType::f64);
    const auto outputs = [&](const Floats& alphas, const Floats& betas) {
        Row row{"RNN", {}, {}, {{"direction", "bidirectional"}, {"activations", Words{"ScaledTanh", "HardSigmoid"}}}};
        if (!alphas.empty()) row.attributes.insert({{"activation_alpha", alphas}, {"activation_beta", betas}});
        return run(row, {x, weights, weights})[0];
    };
    CHECK(close(outputs({}, {}), stack({tanh(x), clamp(0.2 * x + 0.5, 0, 1)}, 1), 1e-6));
    CHECK(close(outputs({2, 0.5}, {0.75, 0.25}), stack({2 * tanh(0.75 * x), clamp(0.5 * x + 0.25, 0, 1)}, 1)));
}

TEST_CASE("ONNX Softmax has the default axis of the model's opset") {
    const Tensors x{zeros({1, 2, 2})};
    CHECK(close(run({.op = "Softmax", .inputs = x, .outputs = {}, .opset = 11}, x)[0], full({1, 2, 2}, 0.25)));
    CHECK(close(run({.op = "Softmax", .inputs = x, .outputs = {}, .opset = 13}, x)[0], full({1, 2, 2}, 0.5)));
}

TEST_CASE("ONNX Dropout in training scales what its mask keeps") {
    manual_seed(3);
    const Row row{"Dropout", {ones({4000}), scalar(0.75F), scalar(true)}, Tensors(2)};
    const Tensors outputs = run(row, row.inputs);
    CHECK(close(outputs[0], outputs[1].to(DType::f32) * 4));
    CHECK(mean(outputs[0]).item() == doctest::Approx(1).epsilon(0.05));
}

TEST_CASE("ONNX's random operators draw from the thread's generator, with the moments that they name") {
    const auto check_draws = [](const Row& row, double centre, double deviation) {
        INFO(row.op);
        manual_seed(5);
        const Tensor draws = run(row, row.inputs)[0].to(DType::f64);
        CHECK(draws.shape() == Shape{1, 4000});
        CHECK(std::abs(mean(draws).item() - centre) < 0.06 * deviation);
        CHECK(std::abs(stddev(draws).item() - deviation) < 0.06 * deviation);
        CHECK_FALSE(equal(run(row, row.inputs)[0], draws));
        manual_seed(5);
        CHECK(equal(run(row, row.inputs)[0], draws));
    };
    const Tensor like = full({1, 4000}, 0.2);
    check_draws({"RandomNormal", {}, {}, {{"shape", Ints{1, 4000}}, {"mean", 3.0}, {"scale", 2.0}}}, 3, 2);
    check_draws({"RandomNormalLike", {like}, {}}, 0, 1);
    check_draws({"RandomUniform", {}, {}, {{"shape", Ints{1, 4000}}, {"dtype", 11}}}, 0.5, std::sqrt(1.0 / 12));
    check_draws({"RandomUniformLike", {like}, {}, {{"low", -3.0}, {"high", 3.0}}}, 0, std::sqrt(3.0));
    check_draws({"Bernoulli", {like}, {}, {{"dtype", 9}}}, 0.2, 0.4);
    check_draws({"Multinomial", {log(settings({4, 1}, {1, 2}))}, {}, {{"sample_size", 4000}}}, 0.2, 0.4);
}

TEST_CASE("an even window of ONNX's LRN reaches further up the channels") {
    const Tensors x{reals({1, 2, 3}, {1, 3, 1})};
    const Tensor y = run({"LRN", {}, {}, {{"size", 2}, {"alpha", 2.0}, {"beta", 1.0}}}, x)[0];
    CHECK(close(flatten(x[0] / y), reals({6, 14, 10})));
}

TEST_CASE("on the boundary between two entries, Resize decides as ONNX Runtime does, and interpolate as PyTorch") {
    const io::OnnxAttributes rounding_down{{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}};
    const auto picked = [&](std::int64_t size, const Tensor& scales, const Tensor& sizes, std::int64_t place) {
        const Tensor line = reshape(arange(size, DType::f32), {1, 1, size});
        return run({"Resize", {}, {}, rounding_down}, {line, absent, scales, sizes})[0].at({0, 0, place});
    };
    CHECK(picked(20, settings({1, 1, 0.3}), absent, 3) == 10);
    CHECK(picked(20, settings({1, 1, 1.1}), absent, 11) == 10);
    CHECK(picked(14, absent, integers({1, 1, 46}), 23) == 7);
    CHECK(picked(2, settings({1, 1, 41}), absent, 41) == 1);
    CHECK(interpolate(reshape(arange(14, DType::f32), {1, 1, 14}), {.size = 46}).at({0, 0, 23}) == 6);
}

TEST_CASE("a cast to half precision passes the gradient on") {
    const Tensor x = variable(settings({3.14, 0, -1e-9}));
    sum(run({"Cast", {}, {}, {{"to", 10}}}, {x})[0]).backward();
    CHECK(close(x.grad(), ones({3})));
}

TEST_CASE("an ONNX operator names itself and what is wrong with its node") {
    const auto refuses = [](const std::string& op, In inputs, const io::OnnxAttributes& attributes, const char* word) {
        return fails_with([&] { run({op, {}, {}, attributes}, inputs); }, {op, word});
    };
    const Tensor x = mixed({2, 3});
    const Tensor image = mixed({1, 1, 4});
    CHECK(refuses("Add", {x}, {}, "input 1 is missing"));
    CHECK(refuses("Relu", {x, x}, {}, "at most 1"));
    CHECK(refuses("Concat", {x}, {}, "\"axis\" is missing"));
    CHECK(refuses("Softmax", {x}, {{"axis", 0.5}}, "wrong kind"));
    CHECK(refuses("Softmax", {x}, {{"axis", 2}}, "no axis 2"));
    CHECK(refuses("Gelu", {x}, {{"approximate", "fast"}}, "\"fast\""));
    CHECK(refuses("Gather", {x, integers({7})}, {}, "7"));
    CHECK(refuses("Div", {integers({1}), integers({0})}, {}, "zero"));
    CHECK(refuses("Slice", {x, integers({0}), integers({1}), absent, integers({0})}, {}, "is 0"));
    CHECK(refuses("Cast", {x}, {{"to", 8}}, "string"));
    CHECK(refuses("MaxPool", {image}, {{"kernel_shape", Ints{2}}, {"strides", Ints{0}}}, "strides"));
    CHECK(refuses("Resize", {image, absent, settings({1, 1, -2})}, {}, "-2"));
    CHECK(refuses("LSTM", {image, image, image}, {}, "W must be"));
}

TEST_CASE("an ONNX operator refuses a result that no machine holds") {
    const Tensor huge = integers({std::int64_t{1} << 40, std::int64_t{1} << 40});
    const Tensor x = mixed({1, 1});
    CHECK_THROWS_AS(run({"ConstantOfShape", {}, {}}, {huge}), Error);
    CHECK_THROWS_AS(run({"Expand", {}, {}}, {x, huge}), Error);
    CHECK_THROWS_AS(run({"Tile", {}, {}}, {x, huge}), Error);
    CHECK_THROWS_AS(run({"Resize", {}, {}}, {x, absent, absent, huge}), Error);
    for (const char* const mode : {"constant", "edge", "reflect", "wrap"}) {
        CHECK_THROWS_AS(run({"Pad", {}, {}, {{"mode", mode}}}, {mixed({2, 2}), cat({huge, huge})}), Error);
    }
}

}  // namespace
}  // namespace spool::testing::onnx
