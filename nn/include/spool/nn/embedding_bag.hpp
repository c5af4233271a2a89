// An embedding that gives one row for each bag of indices.
//
//     nn::EmbeddingBag words(50'000, 64, {.sparse = true});
//     const Tensor sentences = words(tensor({4, 9, 2, 7, 7}), tensor({0, 3}));  // Two bags: 4 9 2, and 7 7.
#pragma once

#include <spool/nn/module.hpp>
#include <spool/ops/indexing.hpp>

namespace spool::nn {

/// The options of `EmbeddingBag`.
struct EmbeddingBagOptions {
    BagMode mode = BagMode::mean;               ///< How a bag's rows are combined.
    bool sparse = false;                        ///< Whether the weight's cell holds only the rows that were used.
    bool include_last_offset = false;           ///< Whether the last offset ends the last bag, and starts none.
    std::optional<std::int64_t> padding_idx{};  ///< This row starts as zeros, and is left out of its bag.
};

/// `embedding_bag` with a learned table.
class EmbeddingBag : public Layer {
public:
    EmbeddingBag(std::int64_t num_embeddings, std::int64_t embedding_dim, const EmbeddingBagOptions& options = {});
    void members(Members& add) override { add("weight", weight); }
    /// Each row of the matrix `indices` is a bag.
    Tensor forward(const Tensor& indices) override { return combine(indices, {}, {}); }

    using Layer::operator();
    /// The bags are the parts of the vector `indices` that start at `offsets`.
    Tensor operator()(const Tensor& indices, const Tensor& offsets, const Tensor& per_sample_weights = {}) {
        return run_hooks(indices, combine(indices, offsets, per_sample_weights));
    }

    Parameter weight;  ///< [num_embeddings, embedding_dim]

private:
    [[nodiscard]] Tensor combine(const Tensor& indices, const Tensor& offsets, const Tensor& weights) const;

    EmbeddingBagOptions options_;
};

}  // namespace spool::nn
