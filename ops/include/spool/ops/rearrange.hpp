// Ops that move, repeat or pad entries, and that take the triangles and diagonals of matrices.
#pragma once

#include <spool/tensor.hpp>

namespace spool {

/// Reverses the order along each of `dims`.
Tensor flip(const Tensor& x, const Dims& dims);
/// Moves entries up by a shift for each of `dims`, and around the end. With no `dims`, as if `x` were flat.
Tensor roll(const Tensor& x, const Dims& shifts, const Dims& dims = {});
/// Tiles `x`, with a count for each dimension. Further counts, at the front, add dimensions.
Tensor repeat(const Tensor& x, const Dims& repeats);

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
