// Everything that works over a registry's gradients: optimizers, schedules, clippers and the accumulator.
#pragma once

#include <spool/optim/accumulator.hpp>
#include <spool/optim/clippers.hpp>
#include <spool/optim/first_order.hpp>
#include <spool/optim/lbfgs.hpp>
#include <spool/optim/moving_average.hpp>
#include <spool/optim/optimizer.hpp>
#include <spool/optim/schedule.hpp>
#include <spool/optim/statistics.hpp>
