#include "layout.hpp"

#include <algorithm>
#include <limits>
#include <set>
#include <spool/detail/fail.hpp>
#include <tuple>

#include "spelling.hpp"

namespace spool::detail {
namespace {

constexpr std::size_t sampled_records = 200;
constexpr std::string_view separators = ",;\t|";

/// One way to read the text.
struct Reading {
    char separator;
    std::optional<std::size_t> header;  // A record. Nothing if the user said that there is none.
    std::size_t width;
    std::int64_t names_found = 0;
    std::int64_t fitting_rows = 0;
    std::int64_t misfits = 0;
    double numeric_share = 0;
    bool has_unsplit_header = false;

    [[nodiscard]] auto merit() const { return std::tuple(names_found, fitting_rows, -misfits, numeric_share); }
};

/// Spreadsheets pad a row with empty cells, and some writers end only the header with a separator.
bool fits(const CsvRecords& records, std::size_t record, const Reading& reading) {
    return records.filled_width(record) <= reading.width &&
           records.width(record) >= (reading.header ? records.filled_width(*reading.header) : reading.width);
}

bool has_separator(std::string_view cell) { return cell.find_first_of(separators) != std::string_view::npos; }

std::int64_t count_names(const CsvRecords& records, std::size_t record, const std::vector<std::string>& names) {
    if (names.empty()) return 0;
    std::set<std::string> keys;
    for (std::size_t c = 0; c < records.width(record); ++c) keys.insert(caseless(records.cell(record, c)));
    return std::ranges::count_if(names, [&](const std::string& name) { return keys.contains(caseless(name)); });
}

std::size_t count_numbers(const CsvRecords& records, std::size_t record) {
    std::size_t count = 0;
    for (std::size_t c = 0; c < records.width(record); ++c) count += is_number(records.cell(record, c));
    return count;
}

/// Whether a record is as wide as the table below it. A title is narrower, or padded with empty cells.
bool spans_table(const CsvRecords& records, std::size_t record) {
    std::map<std::size_t, std::size_t> rows_of_width;
    for (std::size_t r = record + 1; r < records.size(); ++r) ++rows_of_width[records.filled_width(r)];
    const auto usual = std::ranges::max_element(rows_of_width, {}, [](const auto& entry) { return entry.second; });
    return usual == rows_of_width.end() || records.filled_width(record) >= usual->first;
}

/// With no name to go by: the header at or just below the first record that spans the table, unless that is in doubt.
std::optional<std::size_t> unnamed_header(const CsvRecords& records, std::size_t first) {
    const auto has_numbers = [&](std::size_t r) { return r < records.size() && count_numbers(records, r) > 0; };
    const auto adjoins_next = [&](std::size_t r) {
        return r + 1 < records.size() && records.line(r + 1) == records.line(r) + 1;
    };
    if (has_numbers(first)) return std::nullopt;  // It is data, and taking it for the header would drop it.
    if (has_numbers(first + 1)) return first;
    // A title may hold separators. It then stands apart from the next row of names.
    if (!adjoins_next(first) && adjoins_next(first + 1))
        return has_numbers(first + 2) ? std::optional(first + 1) : std::nullopt;
    if (first == 0 || !adjoins_next(first - 1)) return first;
    // The line above may be a header that leaves its first or its last column unnamed.
    const std::size_t unnamed = records.width(first) - records.width(first - 1);
    const bool are_names = records.filled_width(first - 1) > 1 ||
                           (unnamed == 1 && records.starts_with_quote(first - 1) && records.starts_with_quote(first));
    return are_names && unnamed <= 1 ? std::nullopt : std::optional(first);
}

/// R starts each row with its name, in quotes, and has no cell for those names in the header.
bool lacks_cell_for_row_names(const CsvRecords& records, std::size_t header, char separator, bool is_known_header) {
    bool are_quoted = records.starts_with_quote(header);
    bool is_overfull = false;
    for (std::size_t r = header + 1; r < std::min(records.size(), header + sampled_records); ++r) {
        if (records.width(r) != records.width(header) + 1) return false;
        are_quoted &= records.starts_with_quote(r);
        is_overfull |= records.filled_width(r) > records.width(header);
    }
    if (!is_overfull) return false;
    if (is_known_header) return are_quoted || separator != ',';  // A stray comma in each row would look the same.
    const bool may_be_title = count_numbers(records, header + 1) == 0 &&
                              (records.width(header) == 1 || count_numbers(records, records.size() > 2 ? 2 : 1) > 0);
    return are_quoted && !may_be_title && records.line(header + 1) == records.line(header) + 1;
}

CsvRecords split(std::string_view text, char separator, const io::CsvOptions& options, std::size_t limit) {
    CsvRecords records(text, separator, limit, options.missing_as_nan);
    std::size_t header = 0;
    while (options.header_line && header < records.size() && records.line(header) != options.header_line) ++header;
    if (header < records.size() &&
        lacks_cell_for_row_names(records, header, separator, options.header_line.has_value()))
        records.indent(header);
    return records;
}

std::optional<std::size_t> find_header(const CsvRecords& records, const io::CsvOptions& options) {
    std::optional<std::size_t> best;
    std::pair<std::int64_t, bool> best_merit{0, false};
    for (std::size_t r = 0; r < records.size(); ++r) {
        if (options.header_line) {
            if (records.line(r) == *options.header_line) return r;
            continue;
        }
        const std::pair merit{count_names(records, r, options.columns), spans_table(records, r)};
        if (merit > best_merit) std::tie(best, best_merit) = std::tuple(r, merit);
    }
    return best && best_merit.first == 0 ? unnamed_header(records, *best) : best;
}

std::optional<Reading> read_with(std::string_view text, char separator, const io::CsvOptions& options) {
    const auto above_header = static_cast<std::size_t>(options.header_line.value_or(0));
    const CsvRecords records = split(text, separator, options, sampled_records + above_header);
    const bool has_header = options.header_line != 0;
    const auto header = has_header ? find_header(records, options) : std::nullopt;
    if (records.size() == 0 || (has_header && !header)) return std::nullopt;

    Reading reading{separator, header, records.width(header.value_or(0))};
    if (header) reading.names_found = count_names(records, *header, options.columns);
    reading.has_unsplit_header =
        header && reading.width == 1 && reading.names_found == 0 && has_separator(records.cell(*header, 0));
    std::size_t numbers = 0;
    std::size_t cells = 0;
    for (std::size_t r = header.value_or(0); r < records.size(); ++r) {
        const bool is_split = reading.width > 1 || !has_separator(records.cell(r, 0)) || count_numbers(records, r) == 1;
        ++(fits(records, r, reading) && is_split ? reading.fitting_rows : reading.misfits);
        numbers += count_numbers(records, r);
        cells += records.width(r);
    }
    reading.numeric_share = static_cast<double>(numbers) / static_cast<double>(cells);
    return reading;
}

const char* name_of(char separator) {
    return separator == ',' ? "commas" : separator == ';' ? "semicolons" : separator == '|' ? "bars" : "tabs";
}

Reading choose_reading(const std::string& source, std::string_view text, const io::CsvOptions& options) {
    std::vector<Reading> readings;
    for (const char separator : options.separator ? std::string_view(&*options.separator, 1) : separators) {
        const auto reading = read_with(text, separator, options);
        const bool is_unsplit = reading && reading->width == 1 && reading->misfits > reading->fitting_rows;
        if (reading && (!is_unsplit || options.separator || reading->names_found > 0)) readings.push_back(*reading);
    }
    // Rows like 1,2 are numbers too, but not below a header that the same comma splits.
    if (std::ranges::any_of(readings, [](const Reading& reading) { return reading.width > 1; }))
        std::erase_if(readings, [](const Reading& reading) { return reading.has_unsplit_header; });
    if (readings.empty()) {
        if (options.header_line > 0) fail<FileError>(source, ": no row starts on line ", *options.header_line);
        fail<FileError>(source,
                        ": cannot find a header row of names above the data; set header_line, to 0 if there is none");
    }
    std::ranges::sort(readings, std::greater(),
                      [](const Reading& r) { return std::pair(r.merit(), r.separator == ','); });
    if (readings.size() > 1 && readings[0].merit() == readings[1].merit() && readings[1].width > 1) {
        fail<FileError>(source, ": both ", name_of(readings[0].separator), " and ", name_of(readings[1].separator),
                        " split it into a table; set the separator");
    }
    return readings[0];
}

void check_options(const io::CsvOptions& options) {
    if (options.decimal_mark && options.decimal_mark != '.' && options.decimal_mark != ',') {
        fail("read_csv: the decimal mark is a point or a comma");
    }
    if (options.header_line < 0 && options.header_line) fail("read_csv: header_line is ", *options.header_line);
    if (options.separator == '"' || options.separator == '\n' || options.separator == '\r') {
        fail("read_csv: the separator may be neither a quote nor a line end");
    }
}

}  // namespace

void check_csv_size(const std::string& source, std::size_t bytes) {
    if (bytes > io::max_csv_bytes)
        fail<FileError>(source, ": ", bytes, " bytes are past the limit of ", io::max_csv_bytes);
}

CsvTable find_table(const std::string& source, std::string_view text, const io::CsvOptions& options) {
    check_options(options);
    check_csv_size(source, text.size());
    if (text.find('\0') != std::string_view::npos)
        fail<FileError>(source, ": this is not UTF-8 text; save it as \"CSV UTF-8\"");
    if (text.starts_with("\uFEFF")) text.remove_prefix(3);
    if (trimmed(text).empty()) fail<FileError>(source, ": the file is empty");

    const Reading reading = choose_reading(source, text, options);
    CsvTable table{source, split(text, reading.separator, options, std::numeric_limits<std::size_t>::max()),
                   reading.header ? *reading.header + 1 : 0, reading.separator, options};
    const CsvRecords& records = table.records;
    if (const auto line = records.broken_quote_line())
        fail<FileError>(source, ": line ", line, ": a quote does not close properly");
    for (std::size_t c = 0; c < reading.width; ++c) {
        table.names.push_back(reading.header ? std::string(records.cell(*reading.header, c)) : std::to_string(c + 1));
        table.columns_of[caseless(table.names.back())].push_back(c);
    }
    for (std::size_t r = table.first_row; r < records.size(); ++r) {
        if (fits(records, r, reading)) continue;
        fail<FileError>(source, ": line ", records.line(r), ", column ", std::min(records.width(r), reading.width) + 1,
                        ": the row has ", records.width(r), " cells, but line ",
                        records.line(reading.header.value_or(0)), " has ", reading.width);
    }
    table.records.fill_gaps(table.first_row, reading.width);
    return table;
}

}  // namespace spool::detail
