// The batching rules that families of ops share. <spool/detail/batch.hpp> says what a rule does.
#pragma once

#include <spool/detail/batch.hpp>
#include <spool/detail/definitions.hpp>

namespace spool::detail {

/// The op takes any leading dimensions on its first input, and its other inputs serve all of those.
Tensors leading(BatchedCall& b);
/// The op takes any leading dimensions, if all its inputs have them.
Tensors spreading(BatchedCall& b);
/// The same, and each attribute that is a shape has them too.
Tensors prefixing(BatchedCall& b);
/// The same, and the op works along the dimensions in its attributes.
Tensors along_dims(BatchedCall& b);
/// The same for a reduction of one input, where no dimension stands for all of them.
Tensors reducing(BatchedCall& b);

/// In `folding`, an input that stays as it is.
inline constexpr std::int64_t unfolded = -1;

/// For an op that treats the entries along some dimension apart, such as its own batch or its channels. The samples
/// join that dimension of each input, and leave that of each output. It declines if an input that stays `unfolded` is
/// mapped.
Tensors folding(BatchedCall& b, const Dims& input_dims, const Dims& output_dims);

}  // namespace spool::detail
