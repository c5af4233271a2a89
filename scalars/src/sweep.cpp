#include "sweep.hpp"

#include <bit>
#include <ranges>

namespace spool::detail {
namespace {

/// Hands on one entry's adjoint, and returns the finished adjoint of the index `next`. That is often an operand, and
/// its share then stays in a register: through memory, a chain of operations would wait at each link.
[[gnu::always_inline]] inline double pass_on(const TapeEntry& entry, double adjoint, double* adjoints,
                                             std::size_t next) {
    // What the output does not use may have any derivatives, even NaN, and operands of another tape.
    if (std::bit_cast<std::uint64_t>(adjoint) == 0) [[unlikely]] {
        return adjoints[next];
    }
    const double to_a = adjoint * entry.by_a, to_b = adjoint * entry.by_b;
    const std::size_t a = entry.a, b = entry.b;
    if (a == next) {
        adjoints[b] += to_b;
        return adjoints[next] + to_a;
    }
    adjoints[a] += to_a;
    if (b == next) return adjoints[next] + to_b;
    adjoints[b] += to_b;
    return adjoints[next];
}

void sweep_entries(const TapeEntry* entries, double* adjoints, std::size_t first, std::size_t end) {
    if (first >= end) return;
    constexpr std::size_t block = 4, lookahead = 96;
    std::size_t i = end - 1;
    double adjoint = adjoints[i];
    for (; i + 1 >= first + block; i -= block) {
        const auto ahead = reinterpret_cast<std::uintptr_t>(entries + i) - lookahead * sizeof(TapeEntry);
        __builtin_prefetch(reinterpret_cast<const void*>(ahead));
        __builtin_prefetch(reinterpret_cast<const void*>(ahead - block / 2 * sizeof(TapeEntry)));
#pragma GCC unroll 4
        for (std::size_t k = 0; k < block; ++k) adjoint = pass_on(entries[i - k], adjoint, adjoints, i - k - 1);
        std::fill_n(adjoints + i + 1 - block, block, 0.0);
    }
    for (; i >= first; --i) {
        adjoint = pass_on(entries[i], adjoint, adjoints, i - 1);
        adjoints[i] = 0;
    }
    adjoints[first - 1] = adjoint;
}

}  // namespace

void sweep_backward(const TapeView& tape, double* adjoints, std::size_t first) {
    std::size_t end = tape.end;
    for (const TapeBlock& block : tape.blocks->list | std::views::reverse) {
        if (block.first < first) break;
        if (block.first >= end) continue;
        sweep_entries(tape.entries, adjoints, block.first + block.size, end);
        tape.blocks->pull(block, adjoints);
        end = block.first;
    }
    sweep_entries(tape.entries, adjoints, first, end);
}

void sweep_forward(const TapeView& tape, double* tangents) {
    std::size_t first = 1;
    for (const TapeBlock& block : tape.blocks->list) {
        push_entries(tape.entries, first, block.first, tangents);
        tape.blocks->push(block, tangents);
        first = block.first + block.size;
    }
    push_entries(tape.entries, first, tape.end, tangents);
}

}  // namespace spool::detail
