#include <algorithm>
#include <boost/locale/encoding_utf.hpp>
#include <locale>
#include <spool/detail/utf8.hpp>

namespace spool::detail {
namespace {

/// Drops what is not UTF-8.
std::wstring decoded(std::string_view text) {
    return boost::locale::conv::utf_to_utf<wchar_t>(text.data(), text.data() + text.size());
}

std::string encoded(const std::wstring& text) { return boost::locale::conv::utf_to_utf<char>(text); }

}  // namespace

bool is_utf8(std::string_view text) { return encoded(decoded(text)).size() == text.size(); }

std::string lower_case(std::string_view text) {
    static const std::locale unicode("C.UTF-8");
    std::wstring letters = decoded(text);
    // Through upper case, so that both small sigmas become one.
    for (wchar_t& letter : letters) letter = std::tolower(std::toupper(letter, unicode), unicode);
    return encoded(letters);
}

std::string printable(std::string_view text) {
    std::wstring letters = decoded(text);
    std::ranges::replace_if(letters, [](wchar_t letter) { return letter < L' ' || (letter | 1) == 0xFFFF; }, L' ');
    return encoded(letters);
}

std::string in_quotes(std::string_view text) {
    constexpr std::size_t longest = 80;
    return '"' + printable(text.substr(0, longest)) + (text.size() > longest ? "...\"" : "\"");
}

}  // namespace spool::detail
