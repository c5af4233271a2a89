// What `sparse_jacobian` gives. `to_eigen` in <spool/eigen.hpp> makes it fit for a solver.
#pragma once

#include <cstdint>
#include <vector>

namespace spool::scalars {

/// Compressed rows: the entries of row `i` are those from `row_starts[i]` up to `row_starts[i + 1]`, by rising column.
struct SparseMatrix {
    std::int64_t rows = 0;                    ///< One for each output.
    std::int64_t cols = 0;                    ///< One for each input.
    std::vector<std::int64_t> row_starts{0};  ///< One more than there are rows.
    std::vector<std::int64_t> columns{};      ///< The column of each entry.
    std::vector<double> values{};             ///< The value of each entry.
};

}  // namespace spool::scalars
