// The batching rule of the products.
#pragma once

#include "support/batching.hpp"

namespace spool::detail {

/// For the product of the first two inputs, each perhaps transposed, plus a third if that is given.
Tensors batched_product(BatchedCall& b, bool transpose_first, bool transpose_second);

}  // namespace spool::detail
