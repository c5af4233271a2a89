#include "number.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>

#include "spelling.hpp"

namespace spool::detail {
namespace {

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
