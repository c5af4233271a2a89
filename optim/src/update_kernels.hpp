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
    const std::int64_t* ids = nullptr;  ///< If given, the gradient has only these rows, which are distinct.
    std::int64_t width = 0;             ///< Of such a row.
};

/// Updates the elements from `begin` to `end`, or those of the gradient's rows. No denormal is left in the state, where
/// it would slow each later step.
using UpdateKernel = void(const UpdateRule& rule, const UpdateArrays& arrays, std::int64_t begin, std::int64_t end);
UpdateKernel& update_kernel();

}  // namespace spool::detail
