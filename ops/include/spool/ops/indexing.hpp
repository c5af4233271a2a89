// Reading and writing the entries that a tensor of indices or a mask picks.
//
//     const Tensor batch = index_select(images, 0, order);       // Whole rows.
//     const Tensor picked = gather(scores, 1, labels);           // One element for each index.
//     set_index(images, 0, order, 0);
//
// Indices are `i64` or `u8`, and a negative one counts from the end. Many reads of one tensor share one dense
// gradient. The functions that return a changed `x` work in place when given `std::move(x)`.
#pragma once

#include <optional>
#include <spool/operand.hpp>

namespace spool {

/// The entries along `dim` that the vector `index` lists.
Tensor index_select(const Tensor& x, std::int64_t dim, const Tensor& index);
/// `x` with `alpha` times entry `i` of `source` added to its entry `index[i]`. `source` may broadcast.
Tensor index_add(Tensor x, std::int64_t dim, const Tensor& index, Operand source, Scalar alpha = 1);
/// `x` with those entries replaced. Where an index repeats, the last one wins and gets the gradient.
Tensor index_copy(Tensor x, std::int64_t dim, const Tensor& index, Operand source);
/// The same as an assignment to `x`, by the rules of `+=`: it is recorded, and under `NoGrad` a leaf stays that leaf.
void set_index(Tensor& x, std::int64_t dim, const Tensor& index, Operand value);

/// A row of the matrix `table` for each of `indices`, which cannot be negative. Row `padding_idx` gets no gradient.
/// With `sparse`, `backward` gives the cell of a table that is a leaf only the rows that were used.
Tensor embedding(const Tensor& table, const Tensor& indices, std::optional<std::int64_t> padding_idx = std::nullopt,
                 bool sparse = false);

/// How the rows of a bag are combined.
enum class BagMode : std::uint8_t { sum, mean, max };

/// The options of `embedding_bag`.
struct BagOptions {
    BagMode mode = BagMode::mean;               ///< How a bag's rows are combined.
    bool sparse = false;                        ///< As for `embedding`.
    Tensor per_sample_weights{};                ///< One for each index. They need the mode `sum`.
    bool include_last_offset = false;           ///< Whether the last offset ends the last bag, and starts none.
    std::optional<std::int64_t> padding_idx{};  ///< This index is left out of its bag.
};

/// The rows of each bag of indices combined, as [bags, columns]. A bag is a row of a matrix of indices, or the part of
/// a vector from one of `offsets` to the next. An empty one gives zeros.
Tensor embedding_bag(const Tensor& table, const Tensor& indices, const Tensor& offsets = {},
                     const BagOptions& options = {});

/// Adds a last dimension of `i64` with a 1 at each index. With -1 classes, there is one more than the largest index.
Tensor one_hot(const Tensor& indices, std::int64_t num_classes = -1);

/// For a matrix and `dim` 1, `result[i][j] = x[i][index[i][j]]`. `index` has the rank of `x`, and is no larger than
/// `x` in the other dimensions.
Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index);
/// The reverse: `x` with `x[i][index[i][j]] = src[i][j]`. `src` is a number, or no smaller than `index`. Where
/// several go to one place, the last one wins and gets the gradient.
Tensor scatter(Tensor x, std::int64_t dim, const Tensor& index, Operand src);
/// The same, but each element of `src` is added to its place.
Tensor scatter_add(Tensor x, std::int64_t dim, const Tensor& index, Operand src);

/// How the elements that go to one place are combined.
enum class ScatterReduction : std::uint8_t { sum, prod, mean, amax, amin };

/// The options of `scatter_reduce`.
struct ScatterReduceOptions {
    ScatterReduction reduce = ScatterReduction::sum;  ///< What combines the elements.
    bool include_self = true;  ///< Whether the element of `x` counts in a place that receives others.
};

/// Like `scatter`, but combines all that goes to one place. A mean needs floats.
Tensor scatter_reduce(Tensor x, std::int64_t dim, const Tensor& index, Operand src,
                      const ScatterReduceOptions& options = {});

/// A vector of the elements where the boolean `mask` holds. Both broadcast.
Tensor masked_select(const Tensor& x, const Tensor& mask);
/// The position of each element that is not zero, one a row, in row-major order.
Tensor nonzero(const Tensor& x);

}  // namespace spool
