// The code for one way through a function's branches, and for one kind of derivative.
#pragma once

#include <atomic>
#include <numeric>

#include "compile/recording.hpp"

namespace spool::detail {

/// The rows of one run in lanes. Each input and each result has an array of so many.
inline constexpr std::int64_t rows_at_once = 128;

/// The first threads count apart, so that they neither share a cache line nor need an atomic addition.
class UseCount {
public:
    /// Gives the count of this thread, or of all later ones.
    std::int64_t add() {
        static std::atomic<std::size_t> threads = 0;
        static thread_local const std::size_t own = std::min(threads++, shared);
        std::atomic<std::int64_t>& count = counts_[own].count;
        if (own == shared) return ++count;
        count.store(count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
        return count.load(std::memory_order_relaxed);
    }
    [[nodiscard]] std::int64_t total() const {
        return std::accumulate(counts_.begin(), counts_.end(), std::int64_t{0},
                               [](auto sum, const Line& each) { return sum + each.count; });
    }

private:
    static constexpr std::size_t shared = 31;
    struct alignas(64) Line {
        std::atomic<std::int64_t> count = 0;
    };
    std::array<Line, shared + 1> counts_;
};

/// Its code reads a request's point and second array from streams 0 and 1, and writes streams 2 and 3.
struct Path {
    Path(symbols::Recording& recording, const Request& request);

    std::size_t inputs, shared, fingerprint;
    Shape shape;
    std::size_t outputs;
    std::size_t derivatives = 0;
    std::size_t calls = 0;   ///< Of functions such as `exp`, in a path for rows.
    bool has_zeros = false;  ///< Whether the code leaves some derivatives unwritten.
    scalars::SparseMatrix pattern;
    /// Without code, the path only says that calls of its size stay on the tape, and why.
    std::unique_ptr<const codegen::MachineCode> code;
    const char* obstacle = nullptr;

    /// For rows. In stream 2, both write a mask of the rows that they have served. After it, `row_values` writes the
    /// outputs. `row_gradients` reads seeds from stream 3, writes the gradient of each row, and after that adds to the
    /// gradient of the shared numbers.
    std::unique_ptr<const codegen::MachineCode> row_values, row_gradients;

    mutable UseCount uses;
};

}  // namespace spool::detail
