// The CPU time that Linux control groups allow a process.
#pragma once

#include <filesystem>
#include <optional>

namespace spool::detail {

/// The tightest quota, in whole cores and at least one, on the groups that `membership` lists and on those above them.
std::optional<int> cpu_quota(const std::filesystem::path& membership = "/proc/self/cgroup",
                             const std::filesystem::path& mount = "/sys/fs/cgroup");

}  // namespace spool::detail
