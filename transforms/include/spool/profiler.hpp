// Where the time of this thread's ops goes.
//
//     Profiler profiler;
//     loss_of(batch).backward();
//     std::cout << profiler;
#pragma once

#include <chrono>
#include <cstdint>
#include <iosfwd>
#include <map>
#include <spool/observer.hpp>
#include <string>
#include <vector>

namespace spool {

/// The options of `Profiler`.
struct ProfilerOptions {
    /// The calls that a trace keeps. The table counts later ones too.
    std::size_t max_trace_events = 1'000'000;
};

/// All calls of one op, or of its derivative.
struct ProfileRow {
    std::string name;         ///< The op's name.
    bool backward = false;    ///< Whether these are calls of its derivative.
    std::int64_t calls = 0;   ///< How many there were.
    double seconds = 0;       ///< With the ops that it called.
    double self_seconds = 0;  ///< Without the ops that it called.
    std::int64_t bytes = 0;   ///< The size of its results.
};

/// Watches while it lives. Observed ops keep their operands, so some that would work in place do not.
class Profiler final : private Observer {
public:
    explicit Profiler(const ProfilerOptions& options = {}) : options_(options) {}

    /// The costliest first, by `self_seconds`.
    [[nodiscard]] std::vector<ProfileRow> rows() const;
    /// JSON for Perfetto or `chrome://tracing`.
    void write_chrome_trace(std::ostream& out) const;

private:
    using Clock = std::chrono::steady_clock;
    struct Call {
        const ProfileRow* row;
        Clock::time_point start;
        Clock::duration duration;
    };

    void on_begin(const OpEvent& op) override;
    void on_end(const OpEvent& op) override;

    ProfilerOptions options_;
    Clock::time_point start_ = Clock::now();
    // Mutable, so that a profiler can be declared const.
    mutable std::map<std::pair<std::string_view, bool>, ProfileRow> rows_;
    mutable std::vector<Call> calls_;
    mutable std::vector<Clock::duration> inner_time_;  ///< By depth, for the ops that are open.
};

/// Prints the rows as a table.
std::ostream& operator<<(std::ostream& out, const Profiler& profiler);

}  // namespace spool
