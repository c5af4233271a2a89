// What the machine offers the kernels: threads, a quota of CPU time, and instruction sets.
#include <spool/detail/simd_targets.hpp>

#include <hwy/highway.h>

#include <atomic>
#include <cfenv>
#include <exception>
#include <fstream>
#include <spool/detail/cpu_quota.hpp>
#include <spool/detail/fail.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/threads.hpp>
#include <utility>

#ifdef _OPENMP
#include <omp.h>
#endif

namespace spool {
namespace {

constexpr int max_threads = 1024;

constinit std::atomic<int> chosen_threads{0};
constinit thread_local bool single_threaded = false;

int default_threads() {
#ifdef _OPENMP
    // OpenMP's own default follows the affinity mask and OMP_NUM_THREADS, but not a quota.
    static const int count = std::min(omp_get_max_threads(), detail::cpu_quota().value_or(max_threads));
    return count;
#else
    return 1;
#endif
}

/// Read once, before any is switched off.
const std::vector<std::int64_t>& usable_targets() {
    static const std::vector<std::int64_t> targets = hwy::SupportedAndGeneratedTargets();
    return targets;
}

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

std::int64_t chosen_target = 0;  // 0 until a call chooses one.

}  // namespace

void set_num_threads(int count) {
    if (count < 1 || count > max_threads) {
        detail::fail("set_num_threads: the count must be from 1 to ", max_threads, ", not ", count);
    }
    chosen_threads.store(count, std::memory_order_relaxed);
}

int num_threads() {
    const int chosen = chosen_threads.load(std::memory_order_relaxed);
    return chosen > 0 ? chosen : default_threads();
}

SingleThreaded::SingleThreaded() : previous_(std::exchange(single_threaded, true)) {}
SingleThreaded::~SingleThreaded() { single_threaded = previous_; }

int detail::available_threads() {
#ifdef _OPENMP
    return single_threaded || omp_in_parallel() != 0 ? 1 : num_threads();
#else
    return 1;
#endif
}

void detail::run_on_threads(std::int64_t count, std::int64_t grain, RangeFunction call, const void* body) {
    const std::int64_t parts = std::min<std::int64_t>(available_threads(), count / grain);
    if (parts <= 1) return call(body, 0, count);

    // Workers take on the caller's rounding and denormal modes, or results would depend on who ran a part.
    femode_t callers_mode;
    fegetmode(&callers_mode);
    std::mutex error_mutex;
    std::exception_ptr error;
    std::int64_t failed_part = parts;
#ifdef _OPENMP
    // The team keeps one size, because OpenMP ends and restarts threads whenever that changes.
#pragma omp parallel for schedule(static, 1) num_threads(num_threads())
#endif
    for (std::int64_t part = 0; part < parts; ++part) {
        femode_t own_mode;
        fegetmode(&own_mode);
        fesetmode(&callers_mode);
        try {
            call(body, count * part / parts, count * (part + 1) / parts);
        } catch (...) {
            const std::scoped_lock lock(error_mutex);
            if (part < failed_part) error = std::current_exception();
            failed_part = std::min(failed_part, part);
        }
        fesetmode(&own_mode);
    }
    if (error) std::rethrow_exception(error);
}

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

std::optional<int> detail::cpu_quota(const std::filesystem::path& membership, const std::filesystem::path& mount) {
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

}  // namespace spool
