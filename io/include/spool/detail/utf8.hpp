// Users' text, as files need it.
#pragma once

#include <string>
#include <string_view>

namespace spool::detail {

bool is_utf8(std::string_view text);
/// Drops bytes that are not UTF-8.
std::string lower_case(std::string_view text);
/// The same, with spaces for control characters.
std::string printable(std::string_view text);
/// Printable, cut short and in quotes, for a message.
std::string in_quotes(std::string_view text);

}  // namespace spool::detail
