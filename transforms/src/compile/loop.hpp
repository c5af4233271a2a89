// Steps with the same lanes, as one piece of machine code that stores only what others read.
#pragma once

#include <unordered_map>

#include "compile/forms.hpp"

namespace spool::detail {

/// The code of a loop, and the pieces of its domain that it runs on. Neither depends on the number of threads.
struct Loop {
    /// Where one stream of the code stands in a tile, in elements. The arrays are the inputs and then the outputs.
    struct Cursor {
        std::int64_t array, offset, row_stride;
    };
    /// An output that sums over lanes. If it keeps the last dimension, the code adds up a tile's rows. If not, it
    /// writes out the terms, which a kernel sums. Either way a tile has a share of [cells, rows or 1, lanes or 1].
    struct Sum {
        std::uint32_t stream;
        std::int64_t cells, numel;
        bool keeps_lanes;
        std::int64_t pitch = 0, share_pitch = 0;  ///< From cell to cell, in what the code writes and in a share.
    };
    struct Tile {
        std::int64_t rows, lanes;
    };
    static constexpr std::int64_t zeros = -1;  ///< The array of a stream that has no box in a tile.

    /// Throws if the code gives up.
    void operator()(void* const* arrays) const;
    [[nodiscard]] Tile share_of(const Sum& sum, std::size_t tile) const;
    template <class T>
    void run_with_sums(void* const* arrays) const;

    DType dtype;
    Shape lanes;
    std::size_t streams;
    std::vector<Sum> sums;
    std::shared_ptr<const codegen::MachineCode> code{};
    std::vector<Tile> tiles{};
    std::vector<Cursor> cursors{};  ///< Tile after tile.
};

/// Equal loops, as those of a recurrence are, share their code.
using CodeCache = std::unordered_map<std::size_t, std::shared_ptr<const codegen::MachineCode>>;

class LoopBuilder {
public:
    /// A box across the lanes, of an array that is in memory.
    struct Part {
        ValueId array;
        Position begin;
        Layout layout;
    };
    /// A value that the loop computes.
    struct Made {
        Ids cells;
        Shape kept;  ///< The lanes, with 1 where it is summed.
    };

    LoopBuilder(DType type, const Shape& over) : dtype(type), lanes(over) {}

    /// The number in one cell, which comes from these parts.
    codegen::Id load(std::vector<Part> parts);
    /// Lets the loop write a value to an array, whose cells start `offset` elements in.
    void store(const Made& value, ValueId array, std::int64_t offset);
    [[nodiscard]] bool is_full() const;
    /// The inputs that the first output may be written over: each is read only at its own place, and before that.
    [[nodiscard]] std::vector<ValueId> spendable() const;
    Loop finish(CodeCache& cache);

    const DType dtype;
    const Shape lanes;
    codegen::StraightLine line;
    std::map<ValueId, Made> made;
    std::vector<const TracedStep*> steps;
    std::vector<ValueId> inputs, outputs;
    bool spreads_numbers = false;  ///< Whether it reads another number for each row.

private:
    codegen::Address address_of(std::vector<Part> parts, std::vector<ValueId>& arrays);
    void add_tiles(Loop& loop, const Position& begin, const Shape& box) const;

    std::vector<std::vector<Part>> streams_;
    std::multimap<ValueId, std::uint32_t> whole_streams_;  // By array, those of one part.
    std::map<ValueId, std::int64_t> places_;               // Of the arrays, among the inputs or the outputs.
    std::vector<codegen::Store> stores_;
    std::vector<Loop::Sum> sums_;
    std::vector<Ids> summed_;
};

}  // namespace spool::detail
