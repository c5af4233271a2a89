// Rows of data in vector lanes. The first row that is left chooses a path, and all that are left try it. So which row
// runs where depends on the data alone, as long as the paths are kept.
#pragma once

#include "call.hpp"
#include "compile/path.hpp"

namespace spool::detail {

using RowNumbers = PoolVector<std::int64_t>;

/// A tensor's rows, and the numbers that they share, as doubles in row-major order.
struct RowData {
    RowData(const Tensor& given_rows, const Tensor& given_shared)
        : rows(in_doubles(given_rows)), shared(given_shared.to_vector<double>()) {}

    [[nodiscard]] std::span<const double> row(std::int64_t number) const { return {first + number * width, width}; }
    [[nodiscard]] RowNumbers all() const {
        RowNumbers numbers(rows.size(0));
        std::iota(numbers.begin(), numbers.end(), 0);
        return numbers;
    }

    Tensor rows;
    std::vector<double> shared;
    const double* first = raw<double>(rows);
    std::size_t width = static_cast<std::size_t>(Around(rows.shape(), 0).inner);
};

class RowLanes {
public:
    /// Writes the outputs of those rows that a path serves, and takes them out of `left`. It serves none if the
    /// first path has fewer calls than are asked for.
    RowLanes(Paths& paths, const SymbolicFunction& function, const RowData& data, const Shape& output, double* values,
             RowNumbers& left, std::size_t least_calls = 0);

    /// Writes the gradients of those rows, if they are wanted, and adds to the shared numbers'. A row that gives NaN
    /// joins `left` instead.
    void pull_back(const RowData& data, const double* seeds, double* by_rows, double* by_shared,
                   RowNumbers& left) const;

private:
    std::vector<std::pair<const Path*, RowNumbers>> groups_;
};

}  // namespace spool::detail
