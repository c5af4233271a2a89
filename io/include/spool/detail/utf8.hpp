// Users' text, as files need it. This uses no library, so that a program which only loads weights needs none.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace spool::detail {

struct Letter {
    std::int32_t code;  ///< Negative for a byte that is not UTF-8.
    std::size_t size;
};

Letter first_letter(std::string_view text);

/// Calls `use(code, bytes)` for each letter that is UTF-8.
template <class Use>
void for_letters(std::string_view text, const Use& use) {
    while (!text.empty()) {
        const auto [code, size] = first_letter(text);
        if (code >= 0) use(code, text.substr(0, size));
        text.remove_prefix(size);
    }
}

bool is_utf8(std::string_view text);
/// With spaces for control characters, and without the bytes that are not UTF-8.
std::string printable(std::string_view text);
/// Printable, cut short and in quotes, for a message.
std::string in_quotes(std::string_view text);

}  // namespace spool::detail
