#include <spool/nn/dense.hpp>
#include <spool/nn/embedding_bag.hpp>

#include "common.hpp"

namespace spool::nn {

using detail::require_positive;

Linear::Linear(std::int64_t in_features, std::int64_t out_features, const LinearOptions& options) {
    require_positive("Linear", "in_features", in_features);
    require_positive("Linear", "out_features", out_features);
    weight = detail::fan_in_uniform({out_features, in_features}, in_features);
    if (options.bias) bias = detail::fan_in_uniform({out_features}, in_features);
    built_from<Linear>(in_features, out_features, options);
}

void Linear::members(Members& add) {
    Normalizable::members(add);
    add.verbatim("lora_A.weight", lora.a);
    add.verbatim("lora_B.weight", lora.b);
}

Tensor Linear::forward(const Tensor& x) {
    if (!lora.a.defined()) return linear(x, current_weight(), bias);
    const Tensor kept = lora.dropout > 0 && is_training() ? dropout(x, lora.dropout) : x;
    return linear(x, current_weight(), bias) + linear(linear(kept, lora.a) * lora.scale, lora.b);
}

Embedding::Embedding(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingOptions& options)
    : options_(options) {
    require_positive("Embedding", "num_embeddings", num_embeddings);
    const Shape shape{num_embeddings, require_positive("Embedding", "embedding_dim", embedding_dim)};
    Tensor table = detail::skips_init ? detail::placeholder(shape) : randn(shape);
    if (const auto row = options.padding_idx) {
        if (*row < -num_embeddings || *row >= num_embeddings) {
            detail::fail("Embedding: padding_idx ", *row, " is not among the ", num_embeddings, " rows");
        }
        if (!detail::skips_init) set_select(table, 0, *row, 0);
    }
    weight = Parameter(table);
    built_from<Embedding>(num_embeddings, embedding_dim, options);
}

Tensor Embedding::forward(const Tensor& indices) {
    return embedding(weight, indices, options_.padding_idx, options_.sparse);
}

Dropout::Dropout(double p) : p_(detail::require_fraction("Dropout", "p", p)) { built_from<Dropout>(p); }

Tensor Dropout::forward(const Tensor& x) { return is_training() && p_ > 0 ? dropout(x, p_) : detail::alias(x); }

Tensor Dropout2d::forward(const Tensor& x) {
    if (x.dim() != 4) detail::fail<ShapeError>("Dropout2d: needs 4 dimensions, not ", x.shape());
    if (!is_training() || p_ == 0) return detail::alias(x);
    return x * dropout(ones({x.size(0), x.size(1), 1, 1}, detail::wider(x.dtype())), p_);
}

Identity::Identity() : Lambda(this, detail::alias) {}

Flatten::Flatten(std::int64_t start_dim, std::int64_t end_dim) : Lambda(this, flatten, start_dim, end_dim) {}

Unflatten::Unflatten(std::int64_t dim, const Shape& sizes) : Lambda(this, unflatten, dim, sizes) {}

EmbeddingBag::EmbeddingBag(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingBagOptions& options)
    : weight(Embedding(num_embeddings, embedding_dim, {.padding_idx = options.padding_idx}).weight), options_(options) {
    built_from<EmbeddingBag>(num_embeddings, embedding_dim, options);
}

Tensor EmbeddingBag::combine(const Tensor& indices, const Tensor& offsets, const Tensor& weights) const {
    return embedding_bag(weight, indices, offsets,
                         {options_.mode, options_.sparse, weights, options_.include_last_offset, options_.padding_idx});
}

}  // namespace spool::nn
