// The ways in which people spell one name, or one number: with either decimal mark, and with or without thousands
// separators.
#pragma once

#include <optional>
#include <spool/detail/utf8.hpp>

namespace spool::detail {

/// Without spaces of any kind at its ends.
std::string_view trimmed(std::string_view text);
/// What all spellings share that differ only in Unicode form or in their spaces: NFC, with single plain spaces.
std::string canonical(std::string_view text);
/// The same for spellings that differ in letter case too. Both drop bytes that are not UTF-8.
std::string caseless(std::string_view text);

/// Nothing for a cell that is not a finite number with that decimal mark.
std::optional<double> parse_number(std::string_view cell, char mark);

inline bool is_number(std::string_view cell) { return parse_number(cell, '.') || parse_number(cell, ','); }
constexpr char other_mark(char mark) { return mark == '.' ? ',' : '.'; }

/// Whether the cell is empty, or says that it has no value.
bool is_missing(std::string_view cell);

}  // namespace spool::detail
