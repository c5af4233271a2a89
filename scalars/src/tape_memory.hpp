// A tape's state, over addresses that are reserved once. The system backs only the pages that are written.
#pragma once

#include <cstddef>
#include <optional>
#include <spool/detail/recorder.hpp>
#include <vector>

namespace spool::detail {

struct TapeMemory {
    /// Room for `wanted` entries, or for fewer if the system will not give as many addresses.
    explicit TapeMemory(std::size_t wanted);
    TapeMemory(const TapeMemory&) = delete;
    TapeMemory& operator=(const TapeMemory&) = delete;
    ~TapeMemory();

    [[nodiscard]] std::size_t first_variable() const { return capacity + 1; }

    std::size_t limit;
    std::size_t capacity;
    TapeEntry* entries;
    double* adjoints;  ///< Those of the entries are zero between sweeps.

    TapePlace mark = 0;
    const Recorder* thread = nullptr;
    TapePlace paused_at = 0;           ///< Good only while a later tape is open.
    std::vector<double> variables;     ///< Their values.
    std::optional<std::size_t> swept;  ///< How many of them there were at the last sweep.
    TapeMemory* next = nullptr;        ///< The tape around this one, or the next spare.
};

}  // namespace spool::detail
