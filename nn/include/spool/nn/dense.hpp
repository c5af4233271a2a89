// Dense layers and embeddings, and the layers that reshape and drop between them.
#pragma once

#include <optional>
#include <spool/nn/containers.hpp>
#include <spool/nn/lora.hpp>
#include <spool/nn/weight_norm.hpp>

namespace spool::nn {

/// The options of `Linear`.
struct LinearOptions {
    bool bias = true;  ///< Whether the layer has one.
};

/// `x · weightᵀ + bias` over the last dimension, with a `weight` of [out_features, in_features].
class Linear : public Normalizable {
public:
    Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options = {});
    void members(Members& add) override;
    Tensor forward(const Tensor& x) override;

    LoraAdapter lora;  ///< Its parameters are empty unless the layer is adapted.

private:
    std::vector<detail::LoraSite> lora_sites() override { return {{"", &weight, &lora}}; }
};

/// The options of `Embedding`.
struct EmbeddingOptions {
    std::optional<std::int64_t> padding_idx{};  ///< This row starts as zeros, and gets no gradient.
    bool sparse = false;  ///< Whether the weight's cell holds only the rows that were used. See `optim::SparseAdam`.
};

/// A table with a learned row for each index. It adds a last dimension of `embedding_dim` to its input.
class Embedding : public Layer {
public:
    Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingOptions& options = {});
    void members(Members& add) override { add("weight", weight); }
    Tensor forward(const Tensor& indices) override;

    Parameter weight;  ///< [num_embeddings, embedding_dim]

private:
    EmbeddingOptions options_;
};

/// `dropout` as a layer. It does nothing in eval mode.
class Dropout : public Layer {
public:
    explicit Dropout(double p = 0.5);
    Tensor forward(const Tensor& x) override;

protected:
    double p_;  ///< The probability of a drop.
};

/// Drops whole channels of [batch, channels, rows, columns].
struct Dropout2d : Dropout {
    explicit Dropout2d(double p = 0.5) : Dropout(p) { built_from<Dropout2d>(p); }
    Tensor forward(const Tensor& x) override;
};

/// Gives its input back.
struct Identity : Lambda {
    Identity();
};

/// `flatten` as a layer. By default it keeps the first dimension, which is the batch.
struct Flatten : Lambda {
    explicit Flatten(std::int64_t start_dim = 1, std::int64_t end_dim = -1);
};

/// `unflatten` as a layer.
struct Unflatten : Lambda {
    Unflatten(std::int64_t dim, const Shape& sizes);
};

}  // namespace spool::nn
