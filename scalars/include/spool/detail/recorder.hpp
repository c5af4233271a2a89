// What an operation on `Real` writes, and where.
#pragma once

#include <cstdint>

namespace spool::detail {

/// A result of two operands: its partial derivatives by them, and their indices. Variables and entries are numbered
/// together, upward from 1, so an operand's index is the smaller.
template <class Partial>
struct BasicEntry {
    Partial by_a;
    Partial by_b;
    std::uint32_t a;
    std::uint32_t b;
};
using TapeEntry = BasicEntry<double>;

/// An index in the low half, and in the high half the marks of all tapes that the number depends on; 0 for a constant.
/// No tape's mark has all the bits of another's, so one OR makes a stale number spoil whatever is computed from it.
using TapePlace = std::uint64_t;

constexpr std::uint32_t index_of(TapePlace place) { return static_cast<std::uint32_t>(place); }
constexpr TapePlace marks_of(TapePlace place) { return place >> 32 << 32; }

/// The place of index 0 on a new tape.
TapePlace new_mark();

/// The thread's innermost open tape.
struct Recorder {
    TapeEntry* entries = nullptr;
    TapePlace next = 0;
    std::uint32_t end = 0;  ///< The first index that has no room.
};

[[gnu::visibility("default")]] inline constinit thread_local Recorder recorder;

/// Makes room for one more entry, or throws.
[[gnu::cold]] void grow_tape();
/// Throws what `grow_tape` just did.
[[noreturn, gnu::cold]] void fail_to_grow();

/// `grow_tape`, for the middle of an operation. The mere chance of a plain call there would keep the function's numbers
/// out of registers, which costs a third of its time. So on x86-64 it goes through a stub that saves them all.
[[gnu::always_inline]] inline void make_room() {
#if defined(__x86_64__)
    bool has_room = false;
    asm volatile(
        "lea -128(%%rsp), %%rsp\n\t"  // A leaf function may keep data below its stack pointer.
        "call *spool_grow_tape_keeping_registers@GOTPCREL(%%rip)\n\t"
        "lea 128(%%rsp), %%rsp"
        : "=@ccz"(has_room)
        :
        : "memory");
    if (!has_room) fail_to_grow();
#else
    grow_tape();
#endif
}

[[noreturn, gnu::cold]] void fail_without_tape();
[[noreturn, gnu::cold]] void fail_on_foreign(const char* call, double number);
[[noreturn, gnu::cold]] void fail_at_limit(std::int64_t limit, const char* things);

}  // namespace spool::detail
