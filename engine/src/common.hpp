// What the sources of tensors, the tape and parameters build on.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <spool/basic_ops.hpp>
#include <spool/detail/batch.hpp>
#include <spool/detail/fail.hpp>
#include <spool/detail/layout.hpp>
#include <spool/detail/nesting.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/detail/pool.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/strided.hpp>
#include <spool/detail/subgraph.hpp>
#include <spool/detail/view_op.hpp>
#include <spool/detail/visit.hpp>
#include <spool/detail/watcher.hpp>
#include <spool/factories.hpp>
#include <spool/graph.hpp>
