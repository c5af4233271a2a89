// A sparse Jacobian finds its pattern and its values together: each reverse sweep serves a few rows, and visits only
// the entries that they reach. Where rows share so much that this grows slow, columns that meet in no row get one
// colour, and a forward sweep serves several colours.
#include <boost/container/small_vector.hpp>
#include <numeric>
#include <optional>
#include <ranges>

#include "call.hpp"

namespace spool {

using namespace detail;
using scalars::SparseMatrix;

namespace {

/// A set of indices that gives up its greatest first, however far apart they lie.
class Frontier {
public:
    explicit Frontier(std::size_t end) : words_(end / 64 + 1), groups_(words_.size() / 64 + 1) {}

    void add(std::size_t index) {
        words_[index / 64] |= bit(index);
        groups_[index / 4096] |= bit(index / 64);
    }

    /// Takes out the greatest, which is no more than `top`. 0 if there is none.
    std::size_t take(std::size_t top) {
        std::size_t group = top / 4096;
        while (group > 0 && groups_[group] == 0) --group;
        if (groups_[group] == 0) return 0;
        const std::size_t word = group * 64 + highest(groups_[group]), index = word * 64 + highest(words_[word]);
        if ((words_[word] ^= bit(index)) == 0) groups_[group] ^= bit(word);
        return index;
    }

private:
    static std::uint64_t bit(std::size_t index) { return std::uint64_t{1} << index % 64; }
    static std::size_t highest(std::uint64_t bits) { return 63 - static_cast<std::size_t>(std::countl_zero(bits)); }

    boost::container::small_vector<std::uint64_t, 16> words_, groups_;
};

class RowSweeps {
public:
    explicit RowSweeps(const TapedCall& call, std::size_t inputs)
        : tape_(call.memory),
          outputs_(call.outputs.numbers),
          matrix{.rows = std::ssize(outputs_), .cols = static_cast<std::int64_t>(inputs)} {
        matrix.row_starts.reserve(outputs_.size() + 1);
        tape_.zeros(width + 1);
    }

    /// Adds rows until all are there, or until it has visited so many entries.
    bool run(std::size_t most_visits) {
        for (std::size_t top = matrix.row_starts.size() - 1; top < outputs_.size(); top += width) {
            if (visits_ > most_visits) return false;
            try {
                sweep(outputs_.subspan(top, std::min(width, outputs_.size() - top)));
            } catch (...) {
                std::fill_n(tape_.zeros(), tape_.end() * (width + 1), 0.0);
                throw;
            }
        }
        return true;
    }

private:
    static constexpr std::size_t width = 2, near = 128;

    struct Found {
        std::int64_t column;
        Lanes<width> values;
        std::uint32_t rows;
    };

    void sweep(std::span<const scalars::Real> rows) {
        auto* const adjoints = reinterpret_cast<Lanes<width>*>(tape_.zeros(width + 1));
        auto* const by =
            reinterpret_cast<std::uint32_t*>(adjoints + tape_.end());  // A bit for each row that got there.
        const TapeEntry* const entries = tape_.view().entries;
        const std::size_t variables = tape_.variables.size();
        std::size_t i = 0;
        for (std::size_t k = 0; k < rows.size(); ++k) {
            const std::size_t index = index_of(rows[k]);
            if (index == 0) continue;
            adjoints[index].set(k, TapeAccess::slope(rows[k]));
            by[index] |= 1U << k;
            frontier_.add(index);
            i = std::max(i, index);
        }
        found_.clear();
        // It steps down to operands that are near, and jumps to the others.
        for (std::size_t lowest = 0; (i = lowest = frontier_.take(i)) != 0;) {
            const std::size_t start = i;
            for (; i >= lowest && i > variables; --i) {
                const std::uint32_t reached = by[i];
                if (reached == 0) continue;
                const Lanes<width> adjoint = adjoints[i];
                const auto pass_to = [&](std::size_t operand, double derivative) {
                    add_flow(adjoints[operand], adjoint, derivative);
                    by[operand] |= reached;
                    operand + near >= i ? void(lowest = std::min(lowest, operand)) : frontier_.add(operand);
                };
                const TapeEntry entry = entries[i];
                pass_to(entry.a, entry.by_a);
                pass_to(entry.b, entry.by_b);
                adjoints[i] = {};
                by[i] = 0;
            }
            for (; i >= lowest; --i) {
                if (by[i] != 0)
                    found_.push_back(
                        {static_cast<std::int64_t>(i - 1), std::exchange(adjoints[i], {}), std::exchange(by[i], 0)});
            }
            visits_ += start - i;
        }
        if (matrix.row_starts.size() == 1) {  // Later rows are likely to be like these.
            const std::size_t likely = std::min(found_.size() * outputs_.size(), tape_.end());
            matrix.columns.reserve(likely);
            matrix.values.reserve(likely);
        }
        for (std::size_t k = 0; k < rows.size(); ++k) {
            const std::size_t first = matrix.values.size();
            matrix.columns.resize(first + found_.size());
            matrix.values.resize(first + found_.size());
            std::size_t next = first;
            for (const Found& found : found_ | std::views::reverse) {
                matrix.columns[next] = found.column;
                matrix.values[next] = found.values[k];
                next += found.rows >> k & 1;
            }
            matrix.columns.resize(next);
            matrix.values.resize(next);
            matrix.row_starts.push_back(std::ssize(matrix.values));
        }
    }

    TapeMemory& tape_;
    std::span<const scalars::Real> outputs_;
    Frontier frontier_{tape_.end()};
    boost::container::small_vector<Found, 32> found_;
    std::size_t visits_ = 0;

public:
    SparseMatrix matrix;
};

/// Each output's inputs, from sets that are merged along the tape. None if that takes more than so many steps.
std::optional<SparseMatrix> forward_pattern(const TapedCall& call, std::size_t inputs, std::size_t most_steps) {
    const auto [entries, blocks, end] = call.memory.view();
    struct Set {
        std::size_t first = 0, size = 0;
    };
    std::vector<Set> sets(end);
    std::vector<std::uint32_t> members(inputs), merged;
    std::iota(members.begin(), members.end(), 0);
    for (std::size_t j = 0; j < inputs; ++j) sets[j + 1] = {j, 1};
    const auto members_of = [&](const Set& set) { return std::span(members).subspan(set.first, set.size); };
    for (std::size_t i = inputs + 1, steps = 0; i < end; ++i) {
        if (std::max(entries[i].a, entries[i].b) >= i) continue;
        const Set a = sets[entries[i].a], b = sets[entries[i].b];
        if ((steps += a.size + b.size) > most_steps) return std::nullopt;
        merged.clear();
        std::ranges::set_union(members_of(a), members_of(b), std::back_inserter(merged));
        sets[i] = merged.size() == a.size ? a : merged.size() == b.size ? b : Set{members.size(), merged.size()};
        if (sets[i].first == members.size()) members.insert(members.end(), merged.begin(), merged.end());
    }
    SparseMatrix matrix{.rows = std::ssize(call.outputs.numbers), .cols = static_cast<std::int64_t>(inputs)};
    for (const scalars::Real& y : call.outputs.numbers) {
        std::ranges::copy(members_of(sets[index_of(y)]), std::back_inserter(matrix.columns));
        matrix.row_starts.push_back(std::ssize(matrix.columns));
    }
    return matrix;
}

/// For each column, the least colour that no earlier column of any of its rows has.
std::vector<std::size_t> colours_of(const SparseMatrix& matrix) {
    const auto columns = static_cast<std::size_t>(matrix.cols);
    std::vector<std::vector<std::int64_t>> rows_of(columns);
    for (std::int64_t i = 0; i < matrix.rows; ++i) {
        for (auto at = matrix.row_starts[i]; at < matrix.row_starts[i + 1]; ++at)
            rows_of[matrix.columns[at]].push_back(i);
    }
    std::vector<std::size_t> colours(columns), barred_for(columns + 1, columns);
    for (std::size_t j = 0; j < columns; ++j) {
        for (const std::int64_t i : rows_of[j]) {
            for (auto at = matrix.row_starts[i]; std::cmp_less(matrix.columns[at], j); ++at)
                barred_for[colours[matrix.columns[at]]] = j;
        }
        while (barred_for[colours[j]] == j) ++colours[j];
    }
    return colours;
}

void fill_by_colours(const TapedCall& call, SparseMatrix& matrix) {
    constexpr std::size_t width = 8;
    const std::vector<std::size_t> colours = colours_of(matrix);
    matrix.values.resize(matrix.columns.size());
    std::vector<Lanes<width>> tangents(call.memory.end());
    for (std::size_t first = 0, most = std::ranges::max(colours); first <= most; first += width) {
        for (std::size_t j = 0; j < colours.size(); ++j) {
            tangents[j + 1] = {};
            if (colours[j] - first < width) tangents[j + 1].set(colours[j] - first, 1);
        }
        push_entries(call.memory.view().entries, colours.size() + 1, tangents.size(), tangents.data());
        for (std::int64_t i = 0; i < matrix.rows; ++i) {
            const scalars::Real& y = call.outputs.numbers[i];
            for (auto at = matrix.row_starts[i]; at < matrix.row_starts[i + 1]; ++at) {
                const std::size_t lane = colours[matrix.columns[at]] - first;
                if (lane < width) matrix.values[at] = flow(tangents[index_of(y)][lane], TapeAccess::slope(y));
            }
        }
    }
}

}  // namespace

SparseMatrix scalars::sparse_jacobian(const VectorFunction& function, const std::vector<double>& at) {
    const TapedCall call("sparse_jacobian", function, at, Recorded::entries);
    RowSweeps sweeps(call, at.size());
    // Neither way knows its cost in advance, so they take turns, each with four times the steps of its last turn.
    for (std::size_t steps = 8 * call.memory.end();; steps *= 4) {
        if (sweeps.run(steps)) return std::move(sweeps.matrix);
        if (std::optional<SparseMatrix> matrix = forward_pattern(call, at.size(), steps)) {
            fill_by_colours(call, *matrix);
            return std::move(*matrix);
        }
    }
}

}  // namespace spool
