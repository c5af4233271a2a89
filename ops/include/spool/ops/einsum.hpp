// Sums of products in Einstein's notation.
//
//     einsum("bij,bjk->bik", {a, b});  // A batch of matrix products.
//     einsum("...ii", {a});            // The trace of each matrix.
#pragma once

#include <spool/tensor.hpp>
#include <string_view>
#include <vector>

namespace spool {

/// Letters label each operand's dimensions, and `...` stands for those left over. Labels that the output lacks are
/// summed. Without `->`, the output is `...` and then the labels that occur once, in ASCII order.
///
/// A label that repeats within an operand takes its diagonal. Between operands, a size of 1 broadcasts. Types promote.
Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands);

}  // namespace spool
