#include <bit>
#include <spool/detail/utf8.hpp>

namespace spool::detail {

Letter first_letter(std::string_view text) {
    constexpr Letter stray{-1, 1};
    constexpr std::int32_t least_of_size[] = {0, 0, 0x80, 0x800, 0x10000};
    const std::size_t size = std::countl_one(static_cast<unsigned char>(text[0]));
    if (size == 0) return {text[0], 1};
    if (size == 1 || size > 4 || size > text.size()) return stray;
    std::int32_t code = text[0] & (0x7F >> size);
    for (const char next : text.substr(1, size - 1)) {
        if ((next & 0xC0) != 0x80) return stray;
        code = code << 6 | (next & 0x3F);
    }
    const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code < least_of_size[size] || code > 0x10FFFF || is_surrogate ? stray : Letter{code, size};
}

bool is_utf8(std::string_view text) {
    std::size_t size = 0;
    for_letters(text, [&](std::int32_t /*code*/, std::string_view bytes) { size += bytes.size(); });
    return size == text.size();
}

std::string printable(std::string_view text) {
    std::string result;
    for_letters(text, [&](std::int32_t code, std::string_view bytes) {
        result += code < ' ' || (code | 1) == 0xFFFF ? " " : bytes;
    });
    return result;
}

std::string in_quotes(std::string_view text) {
    constexpr std::size_t longest = 80;
    return '"' + printable(text.substr(0, longest)) + (text.size() > longest ? "...\"" : "\"");
}

}  // namespace spool::detail
