#include <spool/spool.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using namespace spool::nn;
using doctest::Approx;

namespace {

/// Compares names, outputs, gradients and buffers with those of data/make_torch_values.py.
template <class Model, class Call>
void check_layer(const std::string& name, Model original, Call call) {
    static const NamedTensors all = io::load_safetensors("data/torch_values.safetensors");
    const NamedTensors expected = all.under(name);
    INFO(name);
    original.to(DType::f64);
    original.load_state(expected.under("state"));
    Model model = deep_copy(original);
    Tensors inputs;
    while (inputs.size() < expected.under("input").size())
        inputs.push_back(expected.at("input." + std::to_string(inputs.size())));
    const Tensors outputs = call(model, inputs);
    sum(square(joined(outputs))).backward();
    for (const auto& [i, output] : expected.under("output")) CHECK(close(outputs.at(std::stoul(i)), output, 1e-12));
    for (const auto& [path, weight] : model.parameters())
        CHECK(close(weight.grad(), expected.at("grad." + path), 1e-11));
    for (const auto& [path, buffer] : model.buffers()) CHECK(close(buffer, expected.at("buffer." + path), 1e-12));
}

Tensors alone(Layer& layer, In in) { return {layer(in[0])}; }
Tensors both(const RecurrentResult& result) { return {result.output, result.h}; }

}  // namespace

TEST_CASE("recurrent layers give PyTorch's values and gradients") {
    check_layer("lstm", LSTM(2, 3, {.num_layers = 2, .batch_first = true, .bidirectional = true}), [](LSTM& m, In in) {
        const auto [output, h, c] = m.run(in[0], in[1], in[2]);
        return Tensors{output, h, c};
    });
    check_layer("gru", GRU(2, 3, {.num_layers = 2, .bidirectional = true}),
                [](GRU& m, In in) { return both(m.run(in[0], in[1])); });
    check_layer("rnn", RNN(2, 3, {.num_layers = 2, .nonlinearity = "relu", .bias = false}),
                [](RNN& m, In in) { return both(m.run(in[0])); });
    check_layer("lstm_cell", LSTMCell(2, 3), [](LSTMCell& m, In in) {
        const auto [h, c] = m(in[0], {in[1], in[2]});
        return Tensors{h, c};
    });
    check_layer("gru_cell", GRUCell(2, 3), [](GRUCell& m, In in) { return Tensors{m(in[0], in[1])}; });
    check_layer("rnn_cell", RNNCell(2, 3), [](RNNCell& m, In in) { return Tensors{m(in[0])}; });
}

TEST_CASE("attention layers give PyTorch's values and gradients") {
    check_layer("attention", MultiheadAttention(4, 2, {.kdim = 3, .vdim = 5}), [](MultiheadAttention& m, In in) {
        const Tensor padding = tensor({0, 0, 1, 0, 0, 1, 0, 1}, {2, 4}) > 0;
        return Tensors{m(in[0], in[1], in[2], {.key_padding_mask = padding, .attn_mask = roll(eye(3, 4), 1, 1) > 0})};
    });
    check_layer("head_masks", MultiheadAttention(4, 2, {.batch_first = true}),
                [](MultiheadAttention& m, In in) { return Tensors{m(in[0], {.attn_mask = in[1]})}; });
    TransformerEncoderLayerOptions options{.dim_feedforward = 6, .dropout = 0};
    check_layer("post_norm", TransformerEncoderLayer(4, 2, options), alone);
    options.activation = "gelu";
    options.batch_first = options.norm_first = true;
    check_layer("pre_norm", TransformerEncoderLayer(4, 2, options),
                [](TransformerEncoderLayer& m, In in) { return Tensors{m(in[0], {.is_causal = true})}; });
}

TEST_CASE("decoder layers give PyTorch's values and gradients") {
    const auto decode = [](TransformerDecoderLayer& m, In in) {
        return Tensors{m(in[0], in[1], {.causal_lower_right = true}, {.key_padding_mask = in[2]})};
    };
    check_layer("decoder", TransformerDecoderLayer(4, 2, {.dim_feedforward = 6, .dropout = 0}), decode);
    check_layer(
        "pre_norm_decoder",
        TransformerDecoderLayer(
            4, 2, {.dim_feedforward = 6, .dropout = 0, .activation = "gelu", .norm_first = true, .bias = false}),
        decode);
}

TEST_CASE("convolutions and norms give PyTorch's values, gradients and statistics") {
    check_layer("convolutions",
                Sequential{Conv2d(2, 4, 3, {.padding = 1, .groups = 2, .padding_mode = PadMode::reflect}),
                           BatchNorm2d(4), PReLU(4), ConvTranspose2d(4, 2, 2, {.stride = 2}), GroupNorm(1, 2),
                           AvgPool2d(3), Flatten(2), BatchNorm1d(2, {.momentum = std::nullopt}), RMSNorm(4)},
                alone);
}

TEST_CASE("recompute over batch norm moves its statistics once") {
    BatchNorm1d norm(1);
    sum(square(recompute(norm, tensor({1.F, 3.F}, {2, 1})))).backward();
    CHECK(norm.running_mean.value().item() == Approx(0.2));
    CHECK(norm.num_batches_tracked.value().item() == 1);
    CHECK(norm.weight.has_grad());
}

TEST_CASE("first values have PyTorch's spreads") {
    const auto spread = [](const Tensor& x) { return stddev(x).item(); };
    const auto near = [](double value) { return Approx(value).epsilon(0.02).scale(0); };
    const Linear dense(400, 100);
    CHECK(amax(abs(dense.weight)).item() == near(0.05));
    CHECK(amax(abs(Conv2d(8, 100, 5, {.groups = 2}).weight)).item() == near(0.1));
    CHECK(amax(abs(ConvTranspose1d(100, 4, 4).weight)).item() == near(0.25));
    CHECK(amax(abs(LSTM(50, 25).state().at("weight_ih_l0"))).item() == near(0.2));
    CHECK(spread(Embedding(200, 100).weight) == near(1));
    CHECK(sum(abs(select(Embedding(3, 2, {.padding_idx = -1}).weight, 0, 2))).item() == 0);

    init::xavier_uniform(dense.weight, 2);
    CHECK(spread(dense.weight) == near(2 * std::sqrt(2.0 / 500)));
    init::kaiming_normal(dense.weight, {.mode = "fan_out", .nonlinearity = "relu"});
    CHECK(spread(dense.weight) == near(std::sqrt(2.0 / 100)));
    const Parameter wide(zeros({3, 2, 4}));
    const Parameter tall(zeros({5, 3}));
    init::orthogonal(wide, 2);
    init::orthogonal(tall);
    CHECK(close(linear(flatten(wide, 1), flatten(wide, 1)), 4 * eye(3), 1e-6));
    CHECK(close(matmul(transpose(tall), tall), eye(3), 1e-6));
}

TEST_CASE("a standardizing layer keeps means and scales as buffers") {
    Standardize layer(2);
    const Tensor x = tensor({1.F, 7.F, 5.F, 7.F}, {2, 2});
    layer.fit(x);
    CHECK(equal(layer(x), tensor({-1.F, 0.F, 1.F, 0.F}, {2, 2})));
    CHECK(equal(layer.inverse(layer(x)), x));
    CHECK(layer.buffers().size() == 2);
}

TEST_CASE("a standardizing layer keeps the digits of timestamps, and sees through rounding") {
    const Tensor x = stack({arange(4, DType::f64) * 2 + 1.7e9, tensor({0.3, 0.1 + 0.2, 0.3, 0.3}),
                            tensor({1e20, 1e20, 1e20 + 16384, 1e20})},
                           1);
    Standardize fitted({3});
    fitted.fit(x);
    Standardize layer(3);
    layer.load_state(fitted.state());
    CHECK(close(select(layer(x), 1, 0), tensor({-3.0, -1.0, 1.0, 3.0}) / std::sqrt(5), 1e-7));
    CHECK(amax(abs(slice(layer(x), 1, 1))).item() < 1e-6);
    CHECK(layer(x.to(DType::f32)).dtype() == DType::f32);

    NamedTensors narrow;
    for (const char* name : {"mean", "scale"}) narrow.set(name, full({3}, 2));
    layer.load_state(narrow);
    CHECK(equal(layer(full({3}, 8)), full({3}, 3)));
    CHECK(fails_with([&] { layer.fit(x * 1e60); }, {"Standardize", "f64"}));
}

TEST_CASE("a layer takes one size in braces") {
    CHECK(LayerNorm({4}).weight.shape() == Shape{4});
    CHECK(RMSNorm({4}).weight.shape() == Shape{4});
    const Tensor x = ones({1, 1, 6});
    CHECK(MaxPool1d({2})(x).size(2) + AvgPool1d({3})(x).size(2) + AdaptiveAvgPool1d({4})(x).size(2) == 9);
}

TEST_CASE("layers name what is wrong") {
    CHECK(fails_with([] { Sequential{ReLU(), Linear(9, 2)}(ones({5, 8})); }, {"[5, 8]", "layer 1"}));
    CHECK(fails_with([] { Linear(-1, 2); }, {"Linear", "-1"}));
    CHECK(fails_with([] { Conv2d(3, 4, 3, {.groups = 2}); }, {"Conv2d", "groups"}));
    CHECK(fails_with([] { MultiheadAttention(5, 2); }, {"heads", "5"}));
    CHECK(fails_with([] { Dropout(1.5); }, {"Dropout", "1.5"}));
    CHECK(fails_with([] { BatchNorm2d(3)(ones({2, 3})); }, {"BatchNorm2d", "[2, 3]"}));
    CHECK(fails_with([] { LSTM(2, 3).run(ones({4, 1, 2}), ones({2, 1, 3})); }, {"LSTM", "[2, 1, 3]"}));
}

TEST_CASE("a list of one size builds a layer") {
    CHECK(nn::LayerNorm({4}).weight.shape() == Shape{4});
    CHECK(nn::RMSNorm({std::size_t{4}}).weight.shape() == Shape{4});
    CHECK(nn::MaxPool1d({2})(ones({1, 6})).size(1) == 3);
    CHECK(nn::AvgPool1d({3})(ones({1, 6})).size(1) == 2);
    CHECK(nn::AdaptiveAvgPool2d({1})(ones({1, 6, 6})).numel() == 1);
}

TEST_CASE("weight norm, spectral norm and InstanceNorm give PyTorch's values, gradients and state") {
    const auto with_lengths = [](auto layer, std::optional<std::int64_t> dim) {
        return layer.add_weight_norm(dim), std::move(layer);
    };
    const auto spectral = [](auto layer, int iterations) {
        return layer.add_spectral_norm(iterations), std::move(layer);
    };
    const auto in_eval = [](Layer& layer, In in) { return layer.eval(), alone(layer, in); };
    check_layer("weight_norm", with_lengths(Conv1d(2, 3, 2), 0), alone);
    check_layer("weight_norm_columns", with_lengths(ConvTranspose1d(2, 3, 2), -2), alone);
    check_layer("weight_norm_whole", with_lengths(Linear(2, 3), std::nullopt), alone);
    check_layer("spectral_norm", spectral(Linear(4, 3), 2), alone);
    check_layer("spectral_norm_transposed", spectral(ConvTranspose2d(2, 3, 2), 1), alone);
    check_layer("spectral_norm_eval", spectral(Conv1d(2, 3, 2), 1), in_eval);
    check_layer("instance_norm", Sequential{Conv1d(2, 3, 2), InstanceNorm1d(3), Tanh()}, alone);
    const nn::InstanceNormOptions tracking{.eps = 1e-3, .momentum = 0.3, .affine = true, .track_running_stats = true};
    check_layer("instance_norm_tracking", InstanceNorm2d(3, tracking), alone);
    check_layer("instance_norm_eval", InstanceNorm2d(3, tracking), in_eval);
    CHECK(fails_with([] { InstanceNorm2d(3)(ones({3, 4, 4})); }, {"InstanceNorm2d", "[3, 4, 4]"}));
}

TEST_CASE("a norm comes and goes without changing the outputs, or a layer that shares the weight") {
    manual_seed(1);
    Linear layer(4, 3), twin(4, 3);
    twin.weight = layer.weight;
    const Tensor x = randn({5, 4}), before = layer(x), shared = twin(x);
    layer.add_weight_norm();
    CHECK(close(layer(x), before, 1e-6));
    CHECK(fails_with([&] { layer.add_spectral_norm(); }, {"Linear", "already"}));
    layer.remove_norm();
    CHECK(fails_with([&] { layer.remove_norm(); }, {"no norm"}));
    CHECK(fails_with([&] { layer.add_weight_norm(2); }, {"add_weight_norm", "2"}));
    CHECK(fails_with([&] { layer.add_spectral_norm(0); }, {"n_power_iterations"}));

    twin.weight = layer.weight;
    layer.add_spectral_norm();
    add_lora(layer);
    CHECK(fails_with([&] { merge_lora(layer); }, {"remove_norm"}));
    layer.eval();
    const Tensor normalized = layer(x);
    layer.remove_norm();
    merge_lora(layer);
    CHECK(close(layer(x), normalized, 1e-6));
    CHECK(amax(svdvals(layer.weight)).item() == Approx(1).epsilon(1e-3));
    CHECK(close(twin(x), shared, 1e-6));
    CHECK(layer.state().names() == std::vector<std::string>{"weight", "bias"});
}

TEST_CASE("Dropout2d drops whole channels") {
    manual_seed(1);
    Dropout2d layer = deep_copy(Dropout2d(0.75));
    const Tensor x = ones({40, 50, 2, 3}), y = layer(x), first = amin(y, {2, 3});
    CHECK(equal(first, amax(y, {2, 3})));
    CHECK(equal(unique(first), tensor({0, 4})));
    CHECK(mean(first).item() == Approx(1).epsilon(0.06));
    CHECK_FALSE(equal(first[0], first[1]));
    layer.eval();
    CHECK(equal(layer(x), x));
    CHECK(fails_with([&] { layer(x[0]); }, {"Dropout2d", "[50, 2, 3]"}));
}

TEST_CASE("each initializer has the variance of its formula") {
    manual_seed(5);
    const Parameter weight(zeros({100, 30, 10}, DType::f64));
    constexpr double fan_in = 300, fan_out = 1000;
    const auto variance = [&] { return mean(square(weight)).item(); };
    init::xavier_normal(weight, 2);
    CHECK(variance() * (fan_in + fan_out) == Approx(8).epsilon(0.03));
    init::kaiming_uniform(weight, {.a = 1});
    CHECK(variance() * fan_in == Approx(1).epsilon(0.03));
    CHECK(amax(abs(weight)).item() <= std::sqrt(3 / fan_in));
    init::kaiming_uniform(weight, {.mode = "fan_out", .nonlinearity = "relu"});
    CHECK(variance() * fan_out == Approx(2).epsilon(0.03));
}

TEST_CASE("a stacked recurrent layer drops between its layers, in training alone") {
    manual_seed(5);
    GRU stacked(3, 4, {.num_layers = 2, .dropout = 1});
    const Tensor x = randn({5, 2, 3}), other = randn({5, 2, 3});
    CHECK(equal(stacked(x), stacked(other)));
    CHECK(any(stacked(x) != 0).item<bool>());
    stacked.eval();
    CHECK_FALSE(allclose(stacked(x), stacked(other)));
}
