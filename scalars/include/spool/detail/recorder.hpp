// What an operation on `Real` writes, and where.
#pragma once

#include <cstdint>

namespace spool::detail {

/// A result of two operands: its partial derivatives by them, and their indices.
///
/// Index 0 takes what flows to constants. Entries are numbered downward to 1, so one test against zero finds a full
/// tape, and variables are numbered upward from above the first entry. An operand's index is thus the greater.
struct TapeEntry {
    double by_a;
    double by_b;
    std::uint32_t a;
    std::uint32_t b;
};

/// An index in the low half, and in the high half the marks of all tapes that the number depends on; 0 for a constant.
/// No tape's mark has all the bits of another's, so one OR makes a stale number spoil whatever is computed from it.
using TapePlace = std::uint64_t;

constexpr std::uint32_t index_of(TapePlace place) { return static_cast<std::uint32_t>(place); }
constexpr TapePlace marks_of(TapePlace place) { return place >> 32 << 32; }

/// The thread's innermost open tape.
struct Recorder {
    TapeEntry* entries = nullptr;
    TapePlace next = 0;
};

inline constinit thread_local Recorder recorder;

/// A call that could return, to grow the tape, would make every operation save its registers. So a tape has all its
/// addresses from the start.
[[noreturn, gnu::cold]] void fail_to_record();

}  // namespace spool::detail
