// The reverse pass, which a tape and a recording of one share.
#pragma once

#include <cstddef>
#include <spool/detail/recorder.hpp>

namespace spool::detail {

/// Hands the adjoints of the entries from `first` up to `end` on to the variables, and leaves zeros in their place.
void sweep_backward(const TapeEntry* entries, double* adjoints, std::size_t first, std::size_t end);

}  // namespace spool::detail
