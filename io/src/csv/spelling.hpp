// The ways in which people spell one name or value.
#pragma once

#include <spool/detail/utf8.hpp>

namespace spool::detail {

/// Without spaces of any kind at its ends.
std::string_view trimmed(std::string_view text);
/// What all spellings share that differ only in Unicode form or in their spaces: NFC, with single plain spaces.
std::string canonical(std::string_view text);
/// The same for spellings that differ in letter case too. Both drop bytes that are not UTF-8.
std::string caseless(std::string_view text);

}  // namespace spool::detail
