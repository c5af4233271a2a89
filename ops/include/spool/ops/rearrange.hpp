// Ops that move, repeat or pad entries, and that take the triangles and diagonals of matrices.
#pragma once

#include <optional>
#include <spool/tensor.hpp>
#include <vector>

namespace spool {

/// Reverses the order along each of `dims`.
Tensor flip(const Tensor& x, const Dims& dims);
/// Moves entries up by a shift for each of `dims`, and around the end. With no `dims`, as if `x` were flat.
Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims = {});
/// Tiles `x`, with a count for each dimension. Further counts, at the front, add dimensions.
Tensor repeat(const Tensor& x, const Dims& repeats);
/// Each entry along `dim` so many times in a row. With no `dim`, each element of the flattened `x`.
Tensor repeat_interleave(const Tensor& x, std::int64_t repeats, std::optional<std::int64_t> dim = std::nullopt);
/// The same with an integer count for each entry, or one for all.
Tensor repeat_interleave(const Tensor& x, const Tensor& repeats, std::optional<std::int64_t> dim = std::nullopt);

/// With `xy`, the first two dimensions of a grid change places, so that the first vector runs along a picture's width.
enum class MeshIndexing : std::uint8_t { ij, xy };
/// A view of each vector in which it runs along its own dimension of their common grid.
std::vector<Tensor> meshgrid(std::vector<Tensor> vectors, MeshIndexing order = MeshIndexing::ij);

/// The windows of `size` entries that start `step` apart along `dim`. Their entries lie along a new last dimension.
Tensor unfold(const Tensor& x, std::int64_t dim, std::int64_t size, std::int64_t step);

/// The options of `unfold` for images. Each is one number, or one for the rows and one for the columns.
struct UnfoldOptions {
    Dims dilation = 1;  ///< Between the elements of a patch.
    Dims padding = 0;   ///< Zeros on both sides.
    Dims stride = 1;    ///< From one patch to the next.
};
/// The patches that a convolution sees: [..., channels, rows, columns] gives [..., channels * patch size, patches].
Tensor unfold(const Tensor& images, const Dims& kernel_size, const UnfoldOptions& options = {});

/// Turns channels into pixels: [..., channels * factor², h, w] gives [..., channels, h * factor, w * factor].
Tensor pixel_shuffle(const Tensor& images, std::int64_t factor);

/// What lies before `a b c`: the value, `c b`, `a a`, or `b c`.
enum class PadMode : std::uint8_t { constant, reflect, replicate, circular };

/// The options of `pad`.
struct PadOptions {
    PadMode mode = PadMode::constant;  ///< What the padding holds.
    Scalar value = 0;                  ///< For the mode `constant`.
};

/// `padding` holds pairs of (before, after), from the last dimension backward. A negative amount crops.
Tensor pad(const Tensor& x, const Dims& padding, const PadOptions& options = {});

/// Each matrix with zeros above a diagonal. Positive diagonals lie above the main one.
Tensor tril(const Tensor& x, std::int64_t diagonal = 0);
/// Each matrix with zeros below a diagonal.
Tensor triu(const Tensor& x, std::int64_t diagonal = 0);

/// A view in which a last dimension, along the diagonal, takes the place of `dim1` and `dim2`.
Tensor diagonal(Tensor x, std::int64_t offset = 0, std::int64_t dim1 = 0, std::int64_t dim2 = 1);
/// The reverse: square matrices of zeros, with the last dimension of `x` on a diagonal.
Tensor diag_embed(const Tensor& x, std::int64_t offset = 0, std::int64_t dim1 = -2, std::int64_t dim2 = -1);
/// The sum of the main diagonal of one matrix.
Tensor trace(const Tensor& x);

}  // namespace spool
