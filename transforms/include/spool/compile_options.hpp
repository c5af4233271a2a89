// The options that both kinds of compiled function take, and the report that they give.
#pragma once

#include <cstdint>
#include <string>

namespace spool {

/// How a compiled function guards itself.
struct CompileOptions {
    /// Whether calls 2, 4, 8 and so on are recorded again, to notice a captured number that has changed. Without that,
    /// no call is slower than the others, and the function must give the same program for the same inputs.
    bool check_captures = true;
};

/// What has become of the calls of a compiled function so far.
struct CompileReport {
    std::int64_t replays = 0;      ///< The calls that a recorded program served.
    std::int64_t recordings = 0;   ///< How often the function was recorded.
    std::int64_t plain_calls = 0;  ///< The calls that ran as if the function were not compiled.
    std::string obstacle{};        ///< If a call ran plainly, why, and what to change.
};

namespace detail {

/// Whether this use of a program is checked. Among several programs each starts later, since they share the calls.
constexpr bool is_checked(const CompileOptions& options, std::int64_t use, bool is_alone) {
    return options.check_captures && (use & (use - 1)) == 0 && use >= (is_alone ? 2 : 8);
}

}  // namespace detail

}  // namespace spool
