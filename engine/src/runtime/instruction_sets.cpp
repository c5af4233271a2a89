#include <spool/detail/simd_targets.hpp>

#include <hwy/highway.h>

#include <spool/detail/fail.hpp>
#include <spool/threads.hpp>

namespace spool {
namespace {

/// Read once, before any is switched off.
const std::vector<std::int64_t>& usable_targets() {
    static const std::vector<std::int64_t> targets = hwy::SupportedAndGeneratedTargets();
    return targets;
}

}  // namespace

std::vector<std::string> instruction_sets() {
    std::vector<std::string> names;
    for (const std::int64_t target : usable_targets()) names.emplace_back(hwy::TargetName(target));
    return names;
}

void set_instruction_set(std::string_view name) {
    std::string known;
    for (const std::int64_t target : usable_targets()) {
        // Highway numbers better targets with lower bits.
        if (name == hwy::TargetName(target)) return hwy::DisableTargets(target - 1);
        known += detail::text(' ', hwy::TargetName(target));
    }
    detail::fail("set_instruction_set: no ", name, " here; there are:", known);
}

}  // namespace spool
