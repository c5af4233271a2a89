// Low-rank adapters (LoRA), which fine-tune a large model by training two thin matrices beside each chosen weight.
//
//     nn::add_lora(model, {.paths = {"*.q_proj", "*.v_proj"}, .rank = 8, .alpha = 16});
//     ...train...
//     io::save_safetensors("adapter_model.safetensors", nn::lora_state(model));
#pragma once

#include <spool/nn/module.hpp>
#include <string>
#include <vector>

namespace spool::nn {

/// What `add_lora` gives a `Linear`, which then computes as if its weight were `weight + scale * b · a`.
struct LoraAdapter {
    Parameter a{};       ///< [rank, in_features]
    Parameter b{};       ///< [out_features, rank]
    double scale = 1;    ///< `alpha / rank`
    double dropout = 0;  ///< On the adapter's input, in training mode.
};

/// The options of `add_lora`.
struct LoraOptions {
    /// Paths, or patterns such as `*.q_proj`. Each `Linear` at or under one is adapted; with none, every `Linear` is.
    /// In an imported ONNX model, each weight of a `MatMul` or a `Gemm` counts as one.
    std::vector<std::string> paths{};
    std::int64_t rank = 8;  ///< The inner size of the two matrices.
    double alpha = 8;       ///< The adapter's output is scaled by `alpha / rank`.
    double dropout = 0;     ///< On the adapter's input, in training mode.
};

/// Gives the chosen layers `lora_A.weight` and `lora_B.weight`, and freezes every parameter that is no adapter. The
/// model's results stay as they were until it is trained. All or nothing.
void add_lora(Module& model, const LoraOptions& options = {});

/// Adds each adapter's product to its layer's weight, and removes the adapter. A `bf16` weight becomes `f32`, since it
/// would round most of the change away, and a tied one gets a slot of its own. All or nothing.
void merge_lora(Module& model);

/// The adapters alone, as PEFT names them in a file: `base_model.model.PATH.lora_A.weight`.
[[nodiscard]] NamedTensors lora_state(const Module& model);

/// Loads such a state into the adapters that the model has, which must be the same ones. All or nothing.
void load_lora_state(Module& model, const NamedTensors& state);

}  // namespace spool::nn

namespace spool::detail {

/// A weight that can take an adapter, under the path of its layer.
struct LoraSite {
    std::string path;
    Parameter* weight;
    nn::LoraAdapter* lora;
    bool is_transposed = false;  ///< The weight is [in_features, out_features].
    bool takes_dropout = true;
};
std::vector<LoraSite> lora_sites_in(const nn::Module& model);

/// The weight that has the adapter's effect.
Tensor with_adapter(const Tensor& weight, const nn::LoraAdapter& lora, bool is_transposed);

}  // namespace spool::detail
