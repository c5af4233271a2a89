#include <numeric>
#include <spool/training/data.hpp>

#include "common.hpp"

namespace spool::training {

using detail::fail;

std::size_t Batch::checked(std::size_t index) const {
    if (index >= size()) fail("there is no batch[", index, "]: each sample of this data set has ", size(), " tensors");
    return index;
}

Dataset::Dataset(std::vector<Tensor> tensors) {
    if (tensors.empty()) fail("Dataset: needs at least one tensor");
    for (Tensor& tensor : tensors) {
        if (tensor.dim() == 0 || tensor.size(0) != tensors[0].size(0)) {
            fail<ShapeError>("Dataset: each tensor needs a row for each sample: ", tensors[0].shape(), " and ",
                             tensor.shape());
        }
        tensor = detail::packed(tensor.detach());
    }
    size_ = tensors[0].size(0);
    fetch_ = [tensors = std::move(tensors)](const Tensor& indices) {
        Batch batch;
        for (const Tensor& tensor : tensors) batch.push_back(index_select(tensor, 0, indices));
        return batch;
    };
}

Dataset::Dataset(std::int64_t size, Fetch fetch)
    : size_(detail::require_not_negative("Dataset", "the size", size)), fetch_(std::move(fetch)) {
    if (!fetch_) fail("Dataset: the function is empty");
}

Dataset Dataset::from_samples(std::int64_t size, std::function<std::vector<Tensor>(std::int64_t)> sample) {
    return {size, [sample = std::move(sample)](const Tensor& indices) {
                std::vector<std::vector<Tensor>> columns;
                for (const std::int64_t index : indices.to_vector<std::int64_t>()) {
                    const std::vector<Tensor> parts = sample(index);
                    if (columns.empty()) columns.resize(parts.size());
                    if (parts.size() != columns.size()) {
                        fail("Dataset: sample ", index, " has ", parts.size(), " tensors, but others have ",
                             columns.size());
                    }
                    for (std::size_t i = 0; i < parts.size(); ++i) columns[i].push_back(parts[i]);
                }
                Batch batch;
                for (const auto& column : columns) batch.push_back(stack(column));
                return batch;
            }};
}

Dataset Dataset::subset(const Tensor& indices) const {
    if (indices.dim() != 1 || indices.dtype() != DType::i64) {
        fail<ShapeError>("subset: needs a vector of i64, not ", indices.dtype(), " ", indices.shape());
    }
    for (const std::int64_t index : indices.to_vector<std::int64_t>()) {
        if (index < 0 || index >= size_) fail<ShapeError>("subset: there is no sample ", index, " among ", size_);
    }
    return {indices.numel(),
            [whole = fetch_, indices](const Tensor& chosen) { return whole(index_select(indices, 0, chosen)); }};
}

std::vector<Dataset> Dataset::split(const std::vector<double>& fractions, Generator& generator) const {
    for (const double fraction : fractions) detail::require_fraction("split", "a fraction", fraction);
    const double total = std::accumulate(fractions.begin(), fractions.end(), 0.0);
    if (std::abs(total - 1) > 1e-6) fail("split: the fractions add up to ", total, ", not to 1");
    const Tensor order = randperm(size_, generator);
    std::vector<Dataset> parts;
    double covered = 0;
    std::int64_t start = 0;
    for (const double fraction : fractions) {
        covered += fraction;
        const std::int64_t end = std::llround(covered / total * static_cast<double>(size_));
        parts.push_back(subset(slice(order, 0, std::exchange(start, end), end)));
    }
    return parts;
}

}  // namespace spool::training
