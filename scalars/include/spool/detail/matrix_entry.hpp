// A product of matrices of `Real` that is computed on doubles, and recorded as a whole.
#pragma once

#include <spool/scalars/real.hpp>

namespace spool::detail {

/// It has one of the two kinds of element.
struct Factor {
    const scalars::Real* reals;
    const double* plain;
    std::int64_t row_stride, column_stride;
};

struct ProductPlace {
    scalars::Real* reals;
    std::int64_t row_stride, column_stride;
};

/// False, with nothing written, if the caller must multiply number by number.
bool record_product(const Factor& left, const Factor& right, std::int64_t rows, std::int64_t inner,
                    std::int64_t columns, const ProductPlace& result);

}  // namespace spool::detail
