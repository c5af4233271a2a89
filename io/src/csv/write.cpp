#include <csv.h>

#include <spool/io/csv.hpp>

#include "spelling.hpp"

namespace spool::io {
namespace {

std::string as_cell(std::string text) {
    const bool is_formula =
        text.size() > 1 && text.find_first_of("=+-@\t\r") == 0 && !detail::is_number(text) && text != "-inf";
    if (is_formula) text.insert(0, "'");
    if (text.find_first_of(",;\t|\"\r\n") == std::string::npos && detail::trimmed(text) == text) return text;
    std::string quoted(csv_write(nullptr, 0, text.data(), text.size()), '\0');
    csv_write(quoted.data(), quoted.size(), text.data(), text.size());
    return quoted;
}

}  // namespace

std::string csv_line(const std::vector<std::string>& cells) {
    std::string line;
    for (std::size_t i = 0; i < cells.size(); ++i) line += (i == 0 ? "" : ",") + as_cell(cells[i]);
    return line + '\n';
}

}  // namespace spool::io
