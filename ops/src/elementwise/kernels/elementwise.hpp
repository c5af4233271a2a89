// SIMD kernels for the elementwise ops that models spend time in. Others are plain lambdas beside their derivative.
#pragma once

#include <spool/detail/map.hpp>

namespace spool::detail {

struct ElementwiseKernels {
    MapKernel sub, div, neg, square, sqrt, relu;
    MapKernel exp, log, sin, cos, tanh, sigmoid;
    /// These take the gradient and the op's input.
    MapKernel sin_backward, cos_backward;
    /// These take the gradient and the op's output.
    MapKernel relu_backward, tanh_backward, sigmoid_backward;
    /// `-2 a b c`, for the derivative of `tanh_backward`.
    MapKernel minus_twice_product;
};

const ElementwiseKernels& elementwise_kernels();

}  // namespace spool::detail
