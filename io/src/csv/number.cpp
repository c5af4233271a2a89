#include "number.hpp"

#include <charconv>
#include <cmath>
#include <string>
#include <utility>

namespace spool::detail {

std::optional<CsvNumber> parse_number(std::string_view cell) {
    bool negative = false;
    for (const std::string_view sign : {"+", "-", "\u2212"}) {
        if (!cell.starts_with(sign)) continue;
        negative = sign != "+";
        cell.remove_prefix(sign.size());
        break;
    }
    if (cell.starts_with('-')) return std::nullopt;

    std::string digits(cell);
    const std::size_t at = digits.find_first_of(".,");
    const char mark = at == std::string::npos ? '\0' : std::exchange(digits[at], '.');
    double value = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
    if (error != std::errc() || end != digits.data() + digits.size() || !std::isfinite(value)) return std::nullopt;

    const bool may_be_grouped = mark && at >= 1 && at <= 3 && digits[0] != '0' && digits.size() == at + 4 &&
                                digits.find_first_of("eE") == std::string::npos;
    return CsvNumber{negative ? -value : value, mark, may_be_grouped};
}

}  // namespace spool::detail
