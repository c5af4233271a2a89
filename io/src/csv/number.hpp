// A cell as a number, with either decimal mark, and with or without thousands separators.
#pragma once

#include <optional>
#include <string_view>

namespace spool::detail {

/// Nothing for a cell that is not a finite number with that decimal mark.
std::optional<double> parse_number(std::string_view cell, char mark);

inline bool is_number(std::string_view cell) { return parse_number(cell, '.') || parse_number(cell, ','); }
constexpr char other_mark(char mark) { return mark == '.' ? ',' : '.'; }

/// Whether the cell is empty, or says that it has no value.
bool is_missing(std::string_view cell);

}  // namespace spool::detail
