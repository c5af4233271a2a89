// A tape's state, and what the folder's sources may reach inside a tape and a number.
#pragma once

#include <spool/detail/pages.hpp>
#include <spool/scalars/tape.hpp>

#include "sweep.hpp"

namespace spool::detail {

/// What the sweeps that will follow can handle: entries alone, products too, or also blocks that call back.
enum class Recorded : std::uint8_t { entries, products, everything };

struct TapeMemory {
    /// The first index that is not taken.
    [[nodiscard]] std::size_t end() const;
    [[nodiscard]] TapeView view() const { return {entries.as<TapeEntry>(), &blocks, end()}; }
    /// Room for so many doubles at each index. They are all zero, and the caller leaves them so.
    double* zeros(std::size_t lanes = 1);

    /// Throws unless this is the tape's own thread, and `number` is a constant or the tape's own.
    void check(const char* call, const scalars::Real& number = {}) const;
    /// These are for the innermost tape. Each gives the place of the first new number.
    TapePlace add_block(TapeBlock block);
    TapePlace add_variables(std::span<const double> values);
    /// Forgets the entries from this index on, and all but so many blocks.
    void rewind(std::size_t index, std::size_t kept_blocks);

    /// Adds `seeds` times the outputs' Jacobian to the variables' adjoints, and leaves those in `zeros()`.
    void pull_back(std::span<const scalars::Real> outputs, std::span<const double> seeds, std::size_t first = 1);
    /// Moves the variables' adjoints to `grads`.
    void collect();

    Pages entries;
    Pages adjoints;
    TapeBlocks blocks;
    Recorded recorded = Recorded::everything;
    std::size_t limit = 0;
    TapePlace mark = 0;
    const Recorder* thread = nullptr;
    TapePlace paused_at = 0;        ///< Good only while a later tape is open.
    std::vector<double> variables;  ///< Their values.
    std::vector<double> grads;      ///< Of those that there were at the last sweep.
    bool is_swept = false;
    TapeMemory* next = nullptr;  ///< The tape around this one, or the next spare.
};

/// Null if the thread has no open tape.
TapeMemory* innermost_tape();

struct TapeAccess {
    static TapeMemory& memory(const scalars::Tape& tape) { return *tape.memory_; }
    static TapePlace place(const scalars::Real& x) { return x.place_; }
    static double slope(const scalars::Real& x) { return x.slope_; }
    static scalars::Real number(double value, TapePlace place) { return {value, 1, place}; }
};

}  // namespace spool::detail
