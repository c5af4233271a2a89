// Users' text, as files need it.
#pragma once

#include <string>
#include <string_view>

namespace spool::detail {

bool is_utf8(std::string_view text);
/// Without spaces of any kind at its ends.
std::string_view trimmed(std::string_view text);

// These drop bytes that are not UTF-8.

/// What all spellings share that differ only in Unicode form or in their spaces: NFC, with single plain spaces.
std::string canonical(std::string_view text);
/// The same for spellings that differ in letter case too.
std::string caseless(std::string_view text);
/// With spaces for control characters.
std::string printable(std::string_view text);
/// Printable, cut short and in quotes, for a message.
std::string in_quotes(std::string_view text);

}  // namespace spool::detail
