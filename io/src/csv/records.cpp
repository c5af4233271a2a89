#include "records.hpp"

#include <csv.h>

#include <algorithm>
#include <new>

#include "spelling.hpp"

namespace spool::detail {
namespace {

struct Parser : csv_parser {
    Parser(char separator, unsigned char options) {
        csv_init(this, options);
        csv_set_delim(this, static_cast<unsigned char>(separator));
        csv_set_blk_size(this, 1 << 16);
        if (separator == '\t') csv_set_space_func(this, [](unsigned char c) -> int { return c == ' '; });
    }
    Parser(const Parser&) = delete;
    Parser& operator=(const Parser&) = delete;
    ~Parser() { csv_free(this); }
};

bool has_proper_quotes(std::string_view record, char separator) {
    Parser parser(separator, CSV_STRICT);
    return csv_parse(&parser, record.data(), record.size(), nullptr, nullptr, nullptr) == record.size();
}

/// Where the line that starts at `start` ends, after its LF, CRLF or CR.
std::size_t end_of_line(std::string_view text, std::size_t start) {
    const auto* const mark =
        std::find_if(text.begin() + start, text.end(), [](char c) { return c == '\n' || c == '\r'; });
    const auto at = static_cast<std::size_t>(mark - text.begin());
    return std::min(text.size(), at + (text.substr(at, 2) == "\r\n" ? 2 : 1));
}

}  // namespace

CsvRecords::CsvRecords(std::string_view text, char separator, std::size_t limit, bool notes_gaps)
    : notes_gaps_(notes_gaps) {
    const auto on_cell = [](void* cell, std::size_t size, void* self) {
        static_cast<CsvRecords*>(self)->add_cell({static_cast<const char*>(cell), size});
    };
    const auto on_record = [](int /*mark*/, void* self) { static_cast<CsvRecords*>(self)->end_record(); };

    // Not strict, so that 5" is a cell like any other. Line by line, because libcsv does not count them.
    Parser parser(separator, CSV_REPALL_NL);
    std::size_t record_start = 0;
    std::int64_t line = 1;
    for (std::size_t start = 0; start < text.size() && size() < limit; ++line) {
        if (!is_open_) {
            record_start = start;
            open_.line = line;
            open_.starts_with_quote = text[start] == '"';
        }
        is_open_ = true;
        const std::size_t end = end_of_line(text, start);
        is_just_quotes_ = trimmed(text.substr(start, end - start)) == "\"\"";
        if (csv_parse(&parser, &text[start], end - start, on_cell, on_record, this) != end - start)
            throw std::bad_alloc();
        if (end == text.size()) csv_parse(&parser, "\n", 1, on_cell, on_record, this);
        const bool ends_many_lines = !is_open_ && line > open_.line;
        if (ends_many_lines && !has_proper_quotes(text.substr(record_start, end - record_start), separator))
            is_open_ = true;
        if (is_open_ && (ends_many_lines || end == text.size())) {
            broken_quote_line_ = open_.line;
            return;
        }
        start = end;
    }
}

void CsvRecords::add_cell(std::string_view cell) {
    text_ += trimmed(cell);
    bounds_.push_back(text_.size());
    ++open_.width;
}

void CsvRecords::end_record() {
    // In a table of one column, a line of just "" is a row with an empty cell. Other empty rows are only spacing.
    const bool is_lone_cell = open_.width == 1 && is_just_quotes_ && !records_.empty() && records_.back().width == 1;
    if (bounds_[open_.first_cell] == text_.size() && !is_lone_cell) {
        bounds_.resize(open_.first_cell + 1);
        if (notes_gaps_ && open_.line != last_line_) gaps_.push_back(open_);
    } else {
        records_.push_back(open_);
    }
    last_line_ = open_.line;
    open_ = {open_.line, bounds_.size() - 1, 0};
    is_open_ = false;
}

void CsvRecords::indent(std::size_t record) {
    ++records_[record].indent;
    ++records_[record].width;
}

void CsvRecords::fill_gaps(std::size_t first, std::size_t table_width) {
    if (gaps_.empty() || first >= size()) return;
    const std::size_t top = first > 0 ? first - 1 : 0;
    // A blank line is a row only in a table of one column, and not where one follows each line.
    bool is_double_spaced = true;
    for (std::size_t r = top + 1; r < size(); ++r) is_double_spaced &= line(r) > line(r - 1) + 1;
    const bool keeps_blanks = table_width == 1 && !is_double_spaced;
    const std::int64_t after = line(top), before = records_.back().line;
    const std::size_t filled = size();
    for (const Record& gap : gaps_) {
        const bool is_row = gap.width > 1 ? gap.width >= table_width : keeps_blanks;
        if (is_row && gap.line < before && (gap.line > after || (first == 0 && gap.width > 1)))
            records_.push_back({gap.line, 0, table_width, false, static_cast<std::uint32_t>(table_width)});
    }
    if (size() > filled) std::ranges::sort(records_, {}, &Record::line);
    gaps_ = {};
}

std::size_t CsvRecords::filled_width(std::size_t record) const {
    std::size_t filled = width(record);
    while (filled > 1 && cell(record, filled - 1).empty()) --filled;
    return filled;
}

std::string_view CsvRecords::cell(std::size_t record, std::size_t column) const {
    if (column >= width(record) || column < records_[record].indent) return {};
    const std::size_t index = records_[record].first_cell + column - records_[record].indent;
    return std::string_view(text_).substr(bounds_[index], bounds_[index + 1] - bounds_[index]);
}

}  // namespace spool::detail
