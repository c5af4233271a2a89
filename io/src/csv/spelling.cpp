#include "spelling.hpp"

#include <utf8proc.h>

#include <cstdlib>
#include <memory>
#include <new>

namespace spool::detail {
namespace {

bool has_no_width(utf8proc_int32_t code) { return code == 0x200B || code == 0x2060 || code == 0xFEFF; }

bool is_space(utf8proc_int32_t code) {
    if (code < 0x80) return code == ' ' || (code >= '\t' && code <= '\r');
    return utf8proc_category_string(code)[0] == 'Z' || has_no_width(code);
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
        utf8proc_map(reinterpret_cast<const utf8proc_uint8_t*>(spaced.data()), std::ssize(spaced), &mapped,
                     static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE | options));
    const std::unique_ptr<void, void (*)(void*)> owner(mapped, std::free);
    if (size < 0) throw std::bad_alloc();
    return {mapped, mapped + size};
}

}  // namespace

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

}  // namespace spool::detail
