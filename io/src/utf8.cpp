#include <utf8proc.h>

#include <cstdlib>
#include <memory>
#include <new>
#include <spool/detail/utf8.hpp>

namespace spool::detail {
namespace {

const utf8proc_uint8_t* units_of(std::string_view text) {
    return reinterpret_cast<const utf8proc_uint8_t*>(text.data());
}

struct Letter {
    utf8proc_int32_t code;  // Negative for a byte that is not UTF-8.
    std::size_t size;
};

Letter first_letter(std::string_view text) {
    if (static_cast<unsigned char>(text[0]) < 0x80) return {text[0], 1};
    utf8proc_int32_t code = -1;
    const utf8proc_ssize_t size = utf8proc_iterate(units_of(text), std::ssize(text), &code);
    return size > 0 ? Letter{code, static_cast<std::size_t>(size)} : Letter{-1, 1};
}

bool has_no_width(utf8proc_int32_t code) { return code == 0x200B || code == 0x2060 || code == 0xFEFF; }

bool is_space(utf8proc_int32_t code) {
    if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
    return utf8proc_category_string(code)[0] == 'Z' || has_no_width(code);
}

/// Calls `use(code, bytes)` for each letter that is UTF-8.
template <class Use>
void for_letters(std::string_view text, const Use& use) {
    while (!text.empty()) {
        const auto [code, size] = first_letter(text);
        if (code >= 0) use(code, text.substr(0, size));
        text.remove_prefix(size);
    }
}

std::string normalized(std::string_view text, int options) {
    std::string spaced;
    for_letters(trimmed(text), [&](utf8proc_int32_t code, std::string_view bytes) {
        if (!is_space(code)) {
            spaced += bytes;
        } else if (!has_no_width(code) && !spaced.ends_with(' ')) {
            spaced += ' ';
        }
    });
    utf8proc_uint8_t* mapped = nullptr;
    const utf8proc_ssize_t size =
        utf8proc_map(units_of(spaced), std::ssize(spaced), &mapped,
                     static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | options));
    const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
    if (size < 0) throw std::bad_alloc();
    return {mapped, mapped + size};
}

}  // namespace

bool is_utf8(std::string_view text) {
    std::size_t size = 0;
    for_letters(text, [&](utf8proc_int32_t /*code*/, std::string_view bytes) { size += bytes.size(); });
    return size == text.size();
}

std::string_view trimmed(std::string_view text) {
    while (!text.empty() && is_space(first_letter(text).code)) text.remove_prefix(first_letter(text).size);
    while (!text.empty()) {
        std::size_t last = text.size() - 1;
        while (last > 0 && (text[last] & 0xC0) == 0x80) --last;
        const auto [code, size] = first_letter(text.substr(last));
        if (!is_space(code) || last + size != text.size()) break;
        text.remove_suffix(size);
    }
    return text;
}

std::string canonical(std::string_view text) { return normalized(text, 0); }
std::string caseless(std::string_view text) { return normalized(text, UTF8PROC_CASEFOLD); }

std::string printable(std::string_view text) {
    std::string result;
    for_letters(text, [&](utf8proc_int32_t code, std::string_view bytes) {
        result += code < ' ' || (code | 1) == 0xFFFF ? " " : bytes;
    });
    return result;
}

std::string in_quotes(std::string_view text) {
    constexpr std::size_t longest = 80;
    return '"' + printable(text.substr(0, longest)) + (text.size() > longest ? "...\"" : "\"");
}

}  // namespace spool::detail
