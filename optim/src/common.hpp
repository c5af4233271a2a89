// What the folder's sources build on.
#pragma once

#include <algorithm>
#include <cmath>
#include <spool/detail/norms.hpp>
#include <spool/detail/pool.hpp>
#include <spool/detail/require.hpp>
#include <spool/detail/state.hpp>
#include <spool/detail/storage.hpp>
#include <spool/ops.hpp>
