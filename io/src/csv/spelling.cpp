#include "spelling.hpp"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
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

std::size_t count_digits(std::string_view text) {
    return static_cast<std::size_t>(std::ranges::find_if(text, [](char c) { return c < '0' || c > '9'; }) -
                                    text.begin());
}

/// Takes the digits before the decimal mark off the front of `cell`. Groups of thousands count only if they are whole.
std::string take_whole_part(std::string_view& cell, char mark) {
    const std::string lead(cell.substr(0, count_digits(cell)));
    cell.remove_prefix(lead.size());
    if (lead.empty() || lead.size() > 3 || lead[0] == '0') return lead;
    for (const std::string_view gap : {mark == '.' ? "," : ".", " ", "'", "\u00A0", "\u202F", "\u2009", "\u2019"}) {
        std::string digits = lead;
        std::string_view rest = cell;
        std::size_t group = 0;
        while (rest.starts_with(gap)) {
            group = count_digits(rest.substr(gap.size()));
            if (group != 3 && !(group == 2 && gap == ",")) break;  // India writes 12,34,567.
            digits += rest.substr(gap.size(), group);
            rest.remove_prefix(gap.size() + group);
        }
        if (group != 3) continue;
        cell = rest;
        return digits;
    }
    return lead;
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

std::optional<double> parse_number(std::string_view cell, char mark) {
    bool negative = false;
    for (const std::string_view sign : {"+", "-", "\u2212"}) {
        if (!cell.starts_with(sign)) continue;
        negative = sign != "+";
        cell.remove_prefix(sign.size());
        break;
    }
    std::string digits = take_whole_part(cell, mark);
    if (cell.starts_with('-') || cell.starts_with(other_mark(mark))) return std::nullopt;
    cell.starts_with(mark) ? digits.append(".").append(cell.substr(1)) : digits.append(cell);

    double value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    const std::size_t exponent = digits.find_first_of("eE");
    const bool vanishes = error == std::errc::result_out_of_range &&
                          (exponent == std::string::npos ? digits[0] <= '0' : digits[exponent + 1] == '-');
    if ((error != std::errc() && !vanishes) || end != digits.data() + digits.size() || !std::isfinite(value))
        return std::nullopt;
    return negative ? -value : value;
}

bool is_missing(std::string_view cell) {
    constexpr std::array words{"",     "na",   "n/a", "n.a.", "#n/a", "<na>",   "nan",
                               "null", "none", "?",   ".",    "-",    "\u2013", "\u2014"};
    return cell.size() <= 4 && std::ranges::count(words, caseless(cell)) > 0;
}

}  // namespace spool::detail
