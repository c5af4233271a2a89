#include <algorithm>
#include <fstream>
#include <spool/detail/cpu_quota.hpp>
#include <string>

namespace spool::detail {
namespace {

/// Version 2 has "QUOTA PERIOD" or "max PERIOD" in one file. Version 1 has two files, and -1 for no quota.
std::optional<int> quota_of(const std::filesystem::path& group) {
    double quota = 0;
    double period = 0;
    if (!(std::ifstream(group / "cpu.max") >> quota >> period)) {
        std::ifstream(group / "cpu.cfs_quota_us") >> quota;
        std::ifstream(group / "cpu.cfs_period_us") >> period;
    }
    if (quota <= 0 || period <= 0) return std::nullopt;
    return static_cast<int>(std::clamp(quota / period, 1.0, 1e6));
}

}  // namespace

std::optional<int> cpu_quota(const std::filesystem::path& membership, const std::filesystem::path& mount) {
    std::optional<int> least;
    std::ifstream lines(membership);
    // Each line is "ID:CONTROLLERS:PATH". Version 1 mounts a hierarchy in a folder named after its controllers.
    for (std::string id, controllers, path;
         std::getline(lines, id, ':') && std::getline(lines, controllers, ':') && std::getline(lines, path);) {
        for (auto group = std::filesystem::path(path).relative_path();; group = group.parent_path()) {
            if (const auto quota = quota_of(mount / controllers / group))
                least = std::min(*quota, least.value_or(*quota));
            if (group.empty()) break;
        }
    }
    return least;
}

}  // namespace spool::detail
