// All of the target spool::spool. <spool/eigen.hpp>, <spool/onnx.hpp> and <spool/mpi.hpp> are included on request.
#pragma once

#include <spool/io.hpp>
#include <spool/nn.hpp>
#include <spool/ops.hpp>
#include <spool/optim.hpp>
#include <spool/training.hpp>
