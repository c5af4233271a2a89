// A first-order update of some rows of a table.
#pragma once

#include <span>

#include "update_kernels.hpp"

namespace spool::detail {

/// `arrays.grad` has `count` elements: a row for each of `ids`, which are distinct. It allocates nothing.
void update_rows(const UpdateRule& rule, const UpdateArrays& arrays, std::span<const std::int64_t> ids,
                 std::int64_t count);

}  // namespace spool::detail
