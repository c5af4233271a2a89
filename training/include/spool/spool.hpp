// The target spool::spool. <spool/scalars.hpp>, <spool/eigen.hpp>, <spool/onnx.hpp> and <spool/mpi.hpp> come on request.
#pragma once

#include <spool/io.hpp>
#include <spool/nn.hpp>
#include <spool/ops.hpp>
#include <spool/optim.hpp>
#include <spool/training.hpp>
