// A cell as a number, with either decimal mark.
#pragma once

#include <optional>
#include <string_view>

namespace spool::detail {

struct CsvNumber {
    double value;
    char mark;  ///< The decimal mark that it has, or 0.
    /// Whether the mark could as well part thousands, as in 1,234.
    bool may_be_grouped;
};

/// Nothing for a cell that is not a finite number.
std::optional<CsvNumber> parse_number(std::string_view cell);

}  // namespace spool::detail
