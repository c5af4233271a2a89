#include <spool/nn/dense.hpp>
#include <spool/nn/embedding_bag.hpp>

namespace spool::nn {

EmbeddingBag::EmbeddingBag(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingBagOptions& options)
    : weight(Embedding(num_embeddings, embedding_dim, {.padding_idx = options.padding_idx}).weight), options_(options) {
    built_from<EmbeddingBag>(num_embeddings, embedding_dim, options);
}

Tensor EmbeddingBag::combine(const Tensor& indices, const Tensor& offsets, const Tensor& weights) const {
    return embedding_bag(weight, indices, offsets,
                         {options_.mode, options_.sparse, weights, options_.include_last_offset, options_.padding_idx});
}

}  // namespace spool::nn
