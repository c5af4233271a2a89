// A tape's blocks, and its reverse and forward passes, for one direction or several. A copy of a tape has them too.
#pragma once

#include <algorithm>
#include <boost/container/vector.hpp>
#include <functional>
#include <memory>
#include <span>
#include <spool/detail/fail.hpp>
#include <spool/detail/recorder.hpp>
#include <vector>

namespace spool::detail {

/// From the adjoints of a block's results to those of its operands.
using Pullback = std::function<std::vector<double>(std::span<const double>)>;

struct BlockOperand {
    double slope;
    std::uint32_t index;
};

/// A run of a tape's indices that have no entries: variables, or results that are recorded as a whole.
struct TapeBlock {
    enum class Kind : std::uint8_t { variables, product, later };

    Kind kind;
    std::size_t first;  ///< The index of its first result.
    std::size_t size;
    std::size_t operands = 0;  ///< Where its own start. For variables, how many came before.

    // A product of [rows, inner] and [inner, columns], all by rows. Only an active factor has operands.
    std::int64_t rows = 0, inner = 0, columns = 0;
    bool is_left_active = false, is_right_active = false;
    std::size_t values = 0;

    std::shared_ptr<const Pullback> pullback{};
};

struct TapeBlocks {
    /// A block whose operands and values are those that are added from here on.
    [[nodiscard]] TapeBlock next(TapeBlock::Kind kind, std::size_t size) const {
        return {.kind = kind, .first = 0, .size = size, .operands = operands.size(), .values = values.size()};
    }
    /// Hands the adjoints of a block's results on to its operands, and leaves zeros in their place.
    void pull(const TapeBlock& block, double* adjoints) const;
    /// Finds the tangents of a product's results.
    void push(const TapeBlock& block, double* tangents) const;
    /// Forgets all but the first `count`.
    void keep(std::size_t count);

    std::vector<TapeBlock> list;  ///< By rising index.
    boost::container::vector<BlockOperand> operands;
    boost::container::vector<double> values;
};

struct TapeView {
    const TapeEntry* entries;  ///< By index. Those of a block's indices are not there.
    const TapeBlocks* blocks;
    std::size_t end;
};

/// Nothing flows from a zero, even through an infinite or undefined derivative.
inline double flow(double amount, double derivative) { return amount == 0 ? 0 : amount * derivative; }

/// Hands the adjoints from the index `first` up on to the variables, and leaves zeros in their place.
void sweep_backward(const TapeView& tape, double* adjoints, std::size_t first = 1);
/// Finds the tangents of all else from those of the variables.
void sweep_forward(const TapeView& tape, double* tangents);

/// Several adjoints or tangents side by side, so that one pass over a tape serves several rows or columns.
template <std::size_t width>
struct Lanes {
    /// Two lanes, which every processor has in one register.
    using Pair [[gnu::vector_size(16)]] = double;

    [[nodiscard]] double operator[](std::size_t lane) const { return pairs[lane / 2][lane % 2]; }
    void set(std::size_t lane, double value) { pairs[lane / 2][lane % 2] = value; }

    /// Adds what flows from `from` through this derivative: nothing from a zero, as in `flow`.
    [[gnu::always_inline]] friend void add_flow(Lanes& sum, const Lanes& from, double derivative) {
        for (std::size_t k = 0; k < width / 2; ++k)
            sum.pairs[k] += from.pairs[k] != 0 ? from.pairs[k] * derivative : Pair{};
    }

    [[nodiscard]] bool is_zero() const {
        auto is_other = pairs[0] != 0;
        for (std::size_t k = 1; k < width / 2; ++k) is_other |= pairs[k] != 0;
        return (is_other[0] | is_other[1]) == 0;
    }

    Pair pairs[width / 2];
};

inline void add_flow(double& sum, double amount, double derivative) { sum += flow(amount, derivative); }

/// Finds the tangents of the indices from `first` up to `end`, which all have entries. `T` is `double` or `Lanes`.
template <class T>
void push_entries(const TapeEntry* entries, std::size_t first, std::size_t end, T* tangents) {
    for (std::size_t i = first; i < end; ++i) {
        const auto [by_a, by_b, a, b] = entries[i];
        T tangent{};
        // Only an entry that no output uses can hold an index of another tape.
        if (std::max(a, b) < i) {
            add_flow(tangent, tangents[a], by_a);
            add_flow(tangent, tangents[b], by_b);
        }
        tangents[i] = tangent;
    }
}

}  // namespace spool::detail
