// A checkpoint before it is written, or after it is read. Its tensors share their storage with the run's.
#pragma once

#include <spool/detail/streams.hpp>
#include <spool/training/checkpoint.hpp>

namespace spool::detail {

struct Snapshot {
    io::Metadata metadata;
    NamedTensors tensors;
};

Snapshot snapshot_of(const training::RunState& run);
Snapshot load_snapshot(const std::filesystem::path& path);
/// All or nothing. Errors start with `source`.
void restore(const std::string& source, const Snapshot& saved, const training::RunState& run);

/// The file of a snapshot, which must outlive it.
Output summed_file(const std::string& target, const Snapshot& snapshot);

void verify_checksum(const Input& file, const std::string& digits);

}  // namespace spool::detail
