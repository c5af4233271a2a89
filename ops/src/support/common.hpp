// What the source of an op builds on: its scope, the helpers for kernels and batching rules, and the everyday ops that
// compositions and derivatives are written in.
#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <spool/basic_ops.hpp>
#include <spool/detail/dims.hpp>
#include <spool/detail/layout.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/visit.hpp>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/indexing.hpp>
#include <spool/ops/math.hpp>
#include <spool/ops/piecewise.hpp>
#include <spool/ops/products.hpp>
#include <spool/ops/rearrange.hpp>
#include <spool/ops/reductions.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/views.hpp>

#include "support/batching.hpp"
#include "support/float_range.hpp"
#include "support/fused.hpp"
