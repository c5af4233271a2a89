#include <boost/locale/utf.hpp>
#include <spool/detail/utf8.hpp>

namespace spool::detail {

Letter first_letter(std::string_view text) {
    namespace utf = boost::locale::utf;
    const char* next = text.data();
    const utf::code_point code = utf::utf_traits<char>::decode(next, text.data() + text.size());
    if (!utf::is_valid_codepoint(code)) return {-1, 1};
    return {static_cast<std::int32_t>(code), static_cast<std::size_t>(next - text.data())};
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
