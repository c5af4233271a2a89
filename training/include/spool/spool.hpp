// Tensors, ops, modules, optimizers, training and files. Scalars, Eigen, ONNX, media and MPI have headers of their own.
#pragma once

#include <spool/distributions.hpp>
#include <spool/io.hpp>
#include <spool/nn.hpp>
#include <spool/ops.hpp>
#include <spool/optim.hpp>
#include <spool/solvers.hpp>
#include <spool/training.hpp>
