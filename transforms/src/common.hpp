// What the transforms build on: the inside of the engine, programs, and the usual ops.
#pragma once

#include <algorithm>
#include <ranges>
#include <spool/basic_ops.hpp>
#include <spool/detail/batch.hpp>
#include <spool/detail/composing.hpp>
#include <spool/detail/nesting.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/detail/program.hpp>
#include <spool/detail/replay.hpp>
#include <spool/detail/strided.hpp>
#include <spool/detail/subgraph.hpp>
#include <spool/detail/tangents.hpp>
#include <spool/graph.hpp>
