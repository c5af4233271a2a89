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

std::int64_t chosen_target = 0;  // 0 until a call chooses one.

}  // namespace

std::string instruction_set() { return hwy::TargetName(chosen_target != 0 ? chosen_target : usable_targets().front()); }

std::vector<std::string> instruction_sets() {
    std::vector<std::string> names;
    for (const std::int64_t target : usable_targets()) names.emplace_back(hwy::TargetName(target));
    return names;
}

void set_instruction_set(std::string_view name) {
    std::string known;
    for (const std::int64_t target : usable_targets()) {
        // Highway numbers better targets with lower bits.
        if (name == hwy::TargetName(target)) return hwy::DisableTargets((chosen_target = target) - 1);
        known += detail::text(' ', hwy::TargetName(target));
    }
    detail::fail("set_instruction_set: no ", name, " here; there are:", known);
}

}  // namespace spool
