// Compiles convolution's own vector loops in one go, since much of a kernel file's time goes into Highway's headers.
#define HWY_TARGET_INCLUDE "convolution/kernels/conv_loops.cpp"
#include "convolution/kernels/conv_stencil-inl.hpp"
#include "convolution/kernels/winograd_transforms-inl.hpp"

SPOOL_DISPATCH(stencil_method, by_stencil)
SPOOL_DISPATCH_FLOATS(winograd_transforms, transforms)
