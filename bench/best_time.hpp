// The clock of the benchmarks that have no peer in another process.
#pragma once

#include <algorithm>
#include <chrono>
#include <functional>

/// The shortest of the calls that fit into 0.3 s.
inline double microseconds(const std::function<void()>& action) {
    double best = 1e300;
    for (double spent = 0; spent < 3e5;) {
        const auto start = std::chrono::steady_clock::now();
        action();
        const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
        best = std::min(best, taken.count()), spent += taken.count();
    }
    return best;
}
