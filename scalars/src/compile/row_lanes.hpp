// Rows of data in vector lanes. The first row that is left chooses a path, and all that are left try it. So which row
// runs where depends on the data alone, as long as the paths are kept.
#pragma once

#include <spool/detail/pool.hpp>

#include "compile/path.hpp"

namespace spool::detail {

using RowNumbers = PoolVector<std::int64_t>;

/// Arrays in row-major order.
struct RowData {
    const double* rows;
    std::size_t width;
    std::span<const double> shared;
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
