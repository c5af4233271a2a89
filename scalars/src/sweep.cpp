#include "sweep.hpp"

#include <algorithm>
#include <bit>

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

}  // namespace

void sweep_backward(const TapeEntry* entries, double* adjoints, std::size_t first, std::size_t end) {
    if (first >= end) return;
    constexpr std::size_t block = 4, lookahead = 96;
    double adjoint = adjoints[first];
    std::size_t i = first;
    for (; i + block <= end; i += block) {
        __builtin_prefetch(entries + i + lookahead);
        __builtin_prefetch(entries + i + lookahead + block / 2);
#pragma GCC unroll 4
        for (std::size_t k = 0; k < block; ++k) adjoint = pass_on(entries[i + k], adjoint, adjoints, i + k + 1);
        std::fill_n(adjoints + i, block, 0.0);
    }
    for (; i < end; ++i) {
        adjoint = pass_on(entries[i], adjoint, adjoints, i + 1);
        adjoints[i] = 0;
    }
    adjoints[end] = adjoint;
}

}  // namespace spool::detail
