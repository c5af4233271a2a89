// A checkpoint's checksum: the CRC-32 of the whole file, taken while its own eight digits in the metadata are zeros.
#pragma once

#include <spool/detail/streams.hpp>

#include "snapshot.hpp"

namespace spool::detail {

/// The file of a snapshot, which must outlive it.
Output summed_file(const std::string& target, const Snapshot& snapshot);

void verify_checksum(const Input& file, const std::string& digits);

}  // namespace spool::detail
