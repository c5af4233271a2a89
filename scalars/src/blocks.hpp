// Runs of a tape's indices that have no entries: variables, and results that are recorded as a whole.
#pragma once

#include <boost/container/vector.hpp>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace spool::detail {

/// From the adjoints of a block's results to those of its operands.
using Pullback = std::function<std::vector<double>(std::span<const double>)>;

struct BlockOperand {
    double slope;
    std::uint32_t index;
};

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

}  // namespace spool::detail
