// The first-order updates on raw memory.
#pragma once

#include <cstdint>
#include <spool/optim/first_order.hpp>

namespace spool::detail {

/// One parameter's contiguous arrays, all of one type.
struct UpdateArrays {
    DType dtype;
    void* value;
    const void* grad;
    void* state[3];
    std::int64_t step;  ///< From 1.
    double lr;
    double weight_decay;
    std::int64_t count = 0;             ///< Of the gradient's elements.
    std::int64_t width = 0;             ///< Of a row. The last one of a dense gradient may be shorter.
    const std::int64_t* ids = nullptr;  ///< If given, the gradient has only these rows, which are distinct.
};

/// Updates the gradient's rows from `begin` to `end`. No denormal is left in the state, where it would slow later
/// steps.
using UpdateKernel = void(const UpdateRule& rule, const UpdateArrays& arrays, std::int64_t begin, std::int64_t end);
UpdateKernel& update_kernel();

}  // namespace spool::detail
