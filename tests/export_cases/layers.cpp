#include "cases.hpp"

namespace spool::testing::onnx {
namespace {

using Tensors = std::vector<Tensor>;

/// Moves weights and statistics off their first values, which would hide a swap.
template <class Model>
std::shared_ptr<Model> shaken(Model model) {
    ParameterRegistry slots = model.parameters();
    slots.add("buffers", model.buffers());
    for (const auto& [name, slot] : slots) {
        if (is_floating(slot.dtype())) slot.set_value(slot + 0.2 * rand(slot.shape()));
    }
    return std::make_shared<Model>(std::move(model));
}

ExportCase layer_case(const std::string& name, const std::shared_ptr<nn::Layer>& layer, const Shape& input) {
    return {name, layer, [layer](const Tensors& in) { return Tensors{(*layer)(in[0])}; }, normal_inputs({input})};
}

template <class Layer>
ExportCase of(const std::string& name, Layer layer, const Shape& input) {
    return layer_case(name, shaken(std::move(layer)), input);
}

ExportCase adapted_bf16(bool merged) {
    nn::Sequential net{nn::Linear(4, 3), nn::LayerNorm(3), nn::Linear(3, 2)};
    net.to(DType::bf16);
    nn::add_lora(net, {.paths = {"0"}, .rank = 2});
    const auto model = shaken(std::move(net));
    if (merged) nn::merge_lora(*model);
    return layer_case(merged ? "merged" : "adapted_bf16", model, {batch, 4});
}

struct LanguageModel : nn::Layer {
    nn::Embedding words{11, 8};
    nn::Embedding positions{9, 8};
    nn::ModuleList<nn::TransformerEncoderLayer> blocks{
        2, 8, 2,
        nn::TransformerEncoderLayerOptions{
            .dim_feedforward = 12, .activation = "gelu", .batch_first = true, .norm_first = true}};
    nn::Linear head{8, 11};

    LanguageModel() { head.weight = words.weight; }
    void members(nn::Members& add) override {
        add("words", words);
        add("positions", positions);
        add("blocks", blocks);
        add("head", head);
    }
    Tensor forward(const Tensor& ids) override {
        Tensor x = words(ids) + positions(arange(ids.size(1)));
        for (auto& block : blocks) x = block(x, {.is_causal = true});
        return head(x);
    }
};

ExportCase transformer() {
    ExportCase made = of("transformer", LanguageModel(), {});
    made.inputs = [](std::int64_t rows, std::int64_t length) { return Tensors{randint(0, 11, {rows, length})}; };
    return made;
}

std::vector<ExportCase> with_several_inputs() {
    const auto lstm = shaken(nn::LSTM(3, 4, {.num_layers = 2, .batch_first = true, .bidirectional = true}));
    const auto cell = shaken(nn::LSTMCell(3, 4));
    const auto gru_cell = shaken(nn::GRUCell(3, 4));
    const auto rnn_cell = shaken(nn::RNNCell(3, 4));
    const auto attention = shaken(nn::MultiheadAttention(4, 2, {.kdim = 3, .vdim = 3, .batch_first = true}));
    const auto decoder = shaken(nn::TransformerDecoderLayer(4, 2, {.dim_feedforward = 6, .batch_first = true}));
    const auto bag = shaken(nn::EmbeddingBag(7, 3, {.padding_idx = 2}));
    const auto numbered = [](const Tensor& x, int least, int most) {
        return clamp((x * 3).to(DType::i64), least, most);
    };
    return {
        {"decoder", decoder, [=](const Tensors& in) { return Tensors{(*decoder)(in[0], in[1], {.is_causal = true})}; },
         normal_inputs({{batch, steps, 4}, {batch, 3, 4}})},
        {"embedding_bag", bag, [=](const Tensors& in) { return Tensors{(*bag)(numbered(in[0], 0, 6))}; },
         normal_inputs({{batch, 4}}), 16},
        {"lstm_with_lengths", lstm,
         [=](const Tensors& in) {
             const auto [output, h, c] = lstm->run(in[0], {}, {}, {.lengths = numbered(in[1], 1, 4)});
             return Tensors{output, h, c};
         },
         normal_inputs({{batch, 4, 3}, {batch}})},
        {"lstm_with_states", lstm,
         [=](const Tensors& in) {
             const auto [output, h, c] = lstm->run(in[0], in[1], in[2]);
             return Tensors{output, h, c};
         },
         normal_inputs({{batch, steps, 3}, {4, batch, 4}, {4, batch, 4}})},
        {"lstm_cell", cell, [=](const Tensors& in) { return Tensors{(*cell)(in[0], (*cell)(in[0])).c}; },
         normal_inputs({{batch, 3}})},
        {"gru_cell", gru_cell, [=](const Tensors& in) { return Tensors{(*gru_cell)(in[0], in[1])}; },
         normal_inputs({{batch, 3}, {batch, 4}})},
        {"rnn_cell", rnn_cell, [=](const Tensors& in) { return Tensors{(*rnn_cell)(in[0])}; },
         normal_inputs({{batch, 3}})},
        {"cross_attention", attention,
         [=](const Tensors& in) { return Tensors{(*attention)(in[0], in[1], in[1], {.key_padding_mask = in[2] > 0})}; },
         normal_inputs({{batch, 3, 4}, {batch, steps, 3}, {batch, steps}})},
    };
}

}  // namespace

decltype(ExportCase::inputs) normal_inputs(const std::vector<Shape>& shapes) {
    return [shapes](std::int64_t rows, std::int64_t length) {
        Tensors tensors;
        for (Shape shape : shapes) {
            for (std::int64_t& size : shape) size = size == batch ? rows : size == steps ? length : size;
            tensors.push_back(randn(shape));
        }
        return tensors;
    };
}

io::OnnxGraph ExportCase::trace(std::int64_t opset) const {
    io::OnnxExportOptions options{.opset = opset};
    for (const Tensor& marked : inputs(101, 103)) {
        io::FreeAxes& free =
            options.free_axes[options.input_names.emplace_back("input" + std::to_string(options.input_names.size()))];
        for (std::int64_t axis = 0; axis < marked.dim(); ++axis) {
            if (marked.size(axis) > 100) free[axis] = marked.size(axis) == 101 ? "batch" : "steps";
        }
    }
    const Tensors examples = inputs(2, 5);
    return io::trace_onnx(*model, call, {examples.begin(), examples.end()}, options);
}

Tensors ExportCase::expected(const Tensors& given) const {
    const nn::ScopedMode eval(*model, false);
    const NoGrad no_grad;
    return call(given);
}

std::vector<ExportCase> layer_cases() {
    using namespace nn;
    using Mode = InterpolateMode;
    const Shape rows{batch, 4};
    const Shape signal{batch, 4, steps};
    const Shape image{batch, 4, 7, 6};
    const Shape wide_image{batch, 4, 6, steps};
    const Shape volume{batch, 2, 4, 5, 4};
    const Shape sequence{steps, batch, 4};
    std::vector<ExportCase> cases{
        of("mlp", Sequential{Linear(4, 8), ReLU(), Dropout(), Linear(8, 3, {.bias = false}), Identity()}, rows),
        of("cnn",
           Sequential{Conv2d(4, 5, 3, {.padding = 1}), BatchNorm2d(5), ReLU(), MaxPool2d(2), Flatten(), Linear(45, 6),
                      Unflatten(1, {2, 3})},
           image),
        of("lstm", Sequential{LSTM(4, 5, {.num_layers = 2, .dropout = 0.5}), Linear(5, 2)}, sequence),
        transformer(),
        adapted_bf16(false),
        adapted_bf16(true),
        of("gru", GRU(4, 3, {.bias = false, .bidirectional = true}), sequence),
        of("rnn", Sequential{RNN(4, 3), RNN(3, 3, {.nonlinearity = "relu"})}, {steps, 4}),
        of("encoder", TransformerEncoderLayer(4, 2, {.dim_feedforward = 6}), sequence),
        of("attention", MultiheadAttention(4, 2), {steps, 4}),
        of("curves", Sequential{ELU(0.5), SELU(), GELU(GeluApproximation::tanh), SiLU(), Mish(), Softplus(2, 3)}, rows),
        of("corners", Sequential{LeakyReLU(0.2), PReLU(4), Hardtanh(-0.5, 2), Hardswish(), PReLU(), ReLU6()}, image),
        of("squashes", Sequential{Tanh(), Hardsigmoid(), Sigmoid(), Softmax(1), LogSoftmax(0)}, signal),
        of("norms", Sequential{GroupNorm(2, 4), LayerNorm({7, 6}), RMSNorm(6), LayerNorm(6, {.bias = false})}, image),
        of("plain_norms",
           Sequential{BatchNorm1d(4, {.affine = false}), LayerNorm(4, {.elementwise_affine = false}), Standardize(4)},
           rows),
        of("batch_statistics", BatchNorm3d(2, {.track_running_stats = false}), volume),
        of("conv1d", Conv1d(4, 6, 2, {.padding = "same", .dilation = 3, .groups = 2}), signal),
        of("conv1d_circular", Conv1d(4, 2, 3, {.padding = 2, .padding_mode = PadMode::circular}), signal),
        of("conv2d_reflect", Conv2d(4, 2, 3, {.stride = {2, 1}, .padding = 1, .padding_mode = PadMode::reflect}),
           image),
        of("conv2d_unbatched", Conv2d(2, 2, 3, {.padding = 1, .padding_mode = PadMode::replicate}), {2, 4, steps}),
        of("conv3d", Sequential{Conv3d(2, 3, 2), ConvTranspose3d(3, 1, 2), MaxPool3d(2), AvgPool3d(2)}, volume),
        of("transposed1d", ConvTranspose1d(4, 2, 3, {.dilation = 2}), signal),
        of("transposed2d", ConvTranspose2d(4, 6, 3, {.stride = 2, .padding = 1, .output_padding = 1, .groups = 2}),
           image),
        of("pools1d", Sequential{MaxPool1d(2, {.stride = 1, .dilation = 2}), AvgPool1d(2, {.padding = 1})}, signal),
        of("max_ceil", MaxPool2d(2, {.padding = 1, .ceil_mode = true}), image),
        of("max_dilated_ceil", MaxPool2d(2, {.stride = 3, .padding = 1, .dilation = 3, .ceil_mode = true}), wide_image),
        of("transposed_far", ConvTranspose1d(4, 2, 2, {.padding = 1, .output_padding = 2, .dilation = 3}), signal),
        of("avg_free_padded_ceil", AvgPool1d(4, {.stride = 3, .padding = 1, .ceil_mode = true}), signal),
        of("avg_free_divisor", AvgPool2d(3, {.stride = 2, .padding = 1, .ceil_mode = true, .divisor_override = 2}),
           wide_image),
        of("avg_ceil", AvgPool2d(3, {.stride = 2, .padding = 1, .ceil_mode = true}), image),
        of("avg_free_ceil", AvgPool1d(2, {.ceil_mode = true}), signal),
        of("avg_inside", AvgPool2d(3, {.padding = 1, .ceil_mode = true, .count_include_pad = false}), image),
        of("avg_divisor", AvgPool2d(2, {.ceil_mode = true, .divisor_override = 3}), image),
        of("adaptive1d", AdaptiveAvgPool1d(1), signal),
        of("adaptive2d", AdaptiveAvgPool2d({3, 4}), wide_image),
        of("adaptive3d", AdaptiveAvgPool3d({-1, 2, 2}), volume),
        of("nearest", Upsample({.scale_factor = 2}), wide_image),
        of("nearest_exact", Upsample({.size = {11, 4}, .mode = Mode::nearest_exact}), image),
        of("linear", Upsample({.scale_factor = 1.5, .mode = Mode::linear}), signal),
        of("bilinear", Upsample({.scale_factor = 2, .mode = Mode::bilinear, .align_corners = true}), wide_image),
        of("bicubic", Upsample({.size = {9, 8}, .mode = Mode::bicubic}), image),
        of("trilinear", Upsample({.size = 3, .mode = Mode::trilinear}), volume),
        of("area", Upsample({.size = 3, .mode = Mode::area}), image),
    };
    for (ExportCase& more : with_several_inputs()) cases.push_back(std::move(more));
    return cases;
}

}  // namespace spool::testing::onnx
