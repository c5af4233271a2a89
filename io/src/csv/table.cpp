#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <ranges>
#include <set>
#include <spool/detail/streams.hpp>
#include <spool/detail/visit.hpp>
#include <spool/factories.hpp>
#include <spool/io/csv.hpp>

#include "layout.hpp"
#include "spelling.hpp"

namespace spool::io {
namespace {

using namespace detail;

/// The columns of that name in any letter case, or only those spelled just so, as with "x" beside "X".
std::vector<std::size_t> columns_named(const CsvTable& table, std::string_view name) {
    const auto found = table.columns_of.find(caseless(name));
    if (found == table.columns_of.end() || found->first.empty()) return {};
    std::vector<std::size_t> exact = found->second;
    std::erase_if(exact, [&](std::size_t column) { return table.names[column] != name; });
    return exact.empty() ? found->second : exact;
}

class Column {
public:
    Column(const CsvTable& table, std::size_t index) : table_(table), index_(index) {}
    Column(const CsvTable& table, std::string_view name) : table_(table) {
        const std::vector<std::size_t> matches = columns_named(table, name);
        if (matches.empty()) fail_missing(name);
        index_ = matches[0];
        if (!is_utf8(table.names[index_]))
            fail<FileError>(table.source, ": the name of column ", index_ + 1,
                            " is not UTF-8; save the file as \"CSV UTF-8\"");
        if (matches.size() > 1) {
            fail<FileError>(table.source, ": line ", table.records.line(table.first_row - 1), ", column ", index_ + 1,
                            ": ", matches.size(), " columns are named ", in_quotes(name));
        }
    }

    [[nodiscard]] std::size_t size() const { return table_.records.size() - table_.first_row; }
    [[nodiscard]] std::string_view raw(std::size_t row) const {
        return table_.records.cell(table_.first_row + row, index_);
    }
    [[nodiscard]] std::int64_t count(bool (*holds)(std::string_view)) const {
        return std::ranges::count_if(std::views::iota(std::size_t{0}, size()), holds, [&](auto r) { return raw(r); });
    }
    [[nodiscard]] std::string_view text(std::size_t row) const {
        if (raw(row).empty()) refuse(row, "the cell is empty");
        if (!is_utf8(raw(row))) refuse(row, "the text is not UTF-8; save the file as \"CSV UTF-8\"");
        return raw(row);
    }

    template <class... Pieces>
    [[noreturn]] void refuse(std::size_t row, const Pieces&... pieces) const {
        fail<FileError>(table_.source, ": line ", table_.records.line(table_.first_row + row), ", column ", index_ + 1,
                        " (", in_quotes(table_.names[index_]), "): ", pieces...);
    }

private:
    [[noreturn]] void fail_missing(std::string_view name) const {
        std::string known;
        for (std::size_t c = 0; c < table_.names.size() && c < 40; ++c)
            known += (c ? ", " : "") + in_quotes(table_.names[c]);
        const bool is_text = std::ranges::all_of(table_.names, is_utf8);
        fail<FileError>(table_.source, ": there is no column ", in_quotes(name), " among ", known,
                        is_text ? "" : "; the header is not UTF-8, so save the file as \"CSV UTF-8\"");
    }

    const CsvTable& table_;
    std::size_t index_ = 0;
};

/// How much a number with a point looks like a date, a time of day or an ordinal.
enum class DateLook : std::uint8_t { none, possible, clear };

DateLook date_look(std::string_view cell) {
    const std::size_t point = cell.find('.');
    if (point > 4 || cell.size() > point + 5 || cell.find_first_not_of("0123456789.") != std::string_view::npos ||
        point == 0)
        return DateLook::none;
    const std::string_view head = cell.substr(0, point), tail = cell.substr(point + 1);
    const auto within = [](std::string_view digits, double least, double most) {
        const double value = parse_number(digits, '.').value_or(-1);
        return least <= value && value <= most;
    };
    const auto is_month_of_year = [&](std::string_view part, std::string_view year) {
        return part.size() <= 2 && within(part, 1, 53) && within(year, 1900, 2100);  // Or a week, or a quarter.
    };
    if (head.size() == 2 && (head[0] == '0' || is_month_of_year(head, tail))) return DateLook::clear;
    const bool is_day_or_time = tail.size() == 2 && within(head, 0, 31) && within(tail, 0, 59);
    const bool is_possible =
        tail.empty() || is_day_or_time || is_month_of_year(head, tail) || is_month_of_year(tail, head);
    return is_possible ? DateLook::possible : DateLook::none;
}

/// Those of a column of numbers, from the cells that can be read in one way only. One with a word in it has none, and
/// nor has one that may hold dates.
DecimalMarks marks_of(const Column& column, char separator) {
    DecimalMarks marks;
    bool may_be_dates = true;
    for (std::size_t row = 0; row < column.size(); ++row) {
        const std::string_view cell = column.raw(row);
        const bool by_point = parse_number(cell, '.').has_value();
        const bool by_comma = parse_number(cell, ',').has_value();
        if (!by_point && !by_comma && !is_missing(cell)) return {};
        if (by_point == by_comma) continue;
        (by_point ? marks.point : marks.comma) = true;
        marks.thousands |= cell.find(by_point ? ',' : '.') != std::string_view::npos;
        const DateLook look = by_point && may_be_dates ? date_look(cell) : DateLook::none;
        may_be_dates &= look != DateLook::none;
        marks.dates |= look == DateLook::clear;
    }
    if (may_be_dates && (marks.dates || separator == ';')) return {.dates = marks.dates};
    marks.dates = false;
    return marks;
}

DecimalMarks marks_of(const CsvTable& table) {
    DecimalMarks all;
    for (std::size_t column = 0; column < table.names.size(); ++column) {
        const DecimalMarks own = marks_of(Column(table, column), table.separator);
        all = {all.point || own.point, all.comma || own.comma, all.thousands || own.thousands, all.dates || own.dates};
    }
    return all;
}

/// The decimal mark for a cell like 1,234 that its own column does not explain, or 0. The other columns may, or else
/// the file's habits. A mark counts as thousands only where the file has such, or where it separates cells too.
char mark_from_table(const CsvTable& table, char seen) {
    const auto [point, comma, thousands, dates] = table.marks.get();
    if (!point && !comma && dates && seen == '.' && table.separator != ',') return '\0';

    if (!point && !comma) return (seen == ',') == (table.separator == ';') ? seen : '\0';
    if (point && comma) return seen == '.' && table.separator == ',' ? seen : '\0';
    const char usual = point ? '.' : ',';
    return seen == usual || seen == table.separator || thousands ? usual : '\0';
}

template <class T>
void read_numbers(const CsvTable& table, const Column& column, T* out, std::size_t stride) {
    char mark = table.options.decimal_mark.value_or(0);
    std::vector<std::size_t> doubtful;
    const auto store = [&](std::size_t row, double value) {
        if (std::abs(value) > std::numeric_limits<T>::max())
            column.refuse(row, in_quotes(column.raw(row)), " is too large for f32");
        out[row * stride] = static_cast<T>(value);
    };
    for (std::size_t row = 0; row < column.size(); ++row) {
        const std::string_view cell = column.raw(row);
        const auto number = parse_number(cell, mark ? mark : '.');
        const auto other = number && mark ? number : parse_number(cell, mark ? other_mark(mark) : ',');
        if (!number && !other) {
            const bool is_gap = is_missing(cell);
            if (!is_gap || !table.options.missing_as_nan) {
                column.refuse(row, cell.empty() ? "the cell is empty" : in_quotes(cell) + " is not a number",
                              is_gap ? "; missing_as_nan reads it as NaN" : "");
            }
            store(row, std::numeric_limits<double>::quiet_NaN());
        } else if (number == other) {
            store(row, *number);
        } else if (number && other) {
            doubtful.push_back(row);
        } else if (mark) {
            column.refuse(row, in_quotes(cell), " has another decimal mark than '", mark, "'");
        } else {
            mark = number ? '.' : ',';
            store(row, number ? *number : *other);
        }
    }
    for (const std::size_t row : doubtful) {
        const std::string_view cell = column.raw(row);
        const char own = mark ? mark : mark_from_table(table, cell[cell.find_first_of(".,")]);
        if (!own) column.refuse(row, in_quotes(cell), " may be a fraction or thousands; set decimal_mark");
        store(row, *parse_number(cell, own));
    }
}

}  // namespace

Table::Table(const std::string& source, std::string_view text, const CsvOptions& options) {
    const auto table = std::make_shared<CsvTable>(find_table(source, text, options));
    table->marks = std::async(std::launch::deferred, [whole = table.get()] { return marks_of(*whole); });
    for (const std::string& name : options.columns) (void)Column(*table, name);
    table_ = table;
}

std::vector<std::string> Table::columns() const {
    std::vector<std::string> names = table_->names;
    std::erase(names, "");
    return names;
}

std::vector<std::int64_t> Table::unnamed_columns() const {
    std::vector<std::int64_t> numbers;
    for (std::size_t c = 0; c < table_->names.size(); ++c) {
        if (table_->names[c].empty() && Column(*table_, c).count([](std::string_view cell) { return !cell.empty(); }))
            numbers.push_back(static_cast<std::int64_t>(c) + 1);
    }
    return numbers;
}

std::int64_t Table::rows() const { return static_cast<std::int64_t>(table_->records.size() - table_->first_row); }

std::optional<std::string> Table::find(std::string_view column) const {
    const std::vector<std::size_t> matches = columns_named(*table_, column);
    return matches.empty() ? std::nullopt : std::optional(table_->names[matches[0]]);
}

std::int64_t Table::count_missing(std::string_view column) const { return Column(*table_, column).count(is_missing); }

bool Table::is_numeric(std::string_view column) const {
    const std::int64_t numbers = Column(*table_, column).count(is_number);
    return numbers > 0 && (2 * numbers >= rows() || 2 * numbers >= rows() - count_missing(column));
}

Tensor Table::numbers(const std::vector<std::string>& columns, DType dtype) const {
    if (!is_floating(dtype)) fail("Table::numbers: gives f32 or f64, not ", dtype);
    Tensor values = zeros({rows(), columns.size()}, dtype);
    for (std::size_t c = 0; c < columns.size(); ++c) {
        const Column column(*table_, columns[c]);
        if (rows() == 0) continue;
        visit_float(dtype,
                    [&]<class T>(T) { read_numbers(*table_, column, &values.mutable_data<T>()[c], columns.size()); });
    }
    return values;
}

std::vector<std::string> Table::text(std::string_view column) const {
    const Column cells(*table_, column);
    return with_memory_errors(table_->source, [&] {
        std::vector<std::string> texts;
        for (std::size_t row = 0; row < cells.size(); ++row) texts.emplace_back(cells.text(row));
        return texts;
    });
}

Classes Table::classes(std::string_view column) const {
    const Column cells(*table_, column);
    std::set<std::string_view> spellings;
    std::set<std::string> names;
    for (std::size_t row = 0; row < cells.size(); ++row) {
        if (spellings.insert(cells.raw(row)).second) names.insert(canonical(cells.text(row)));
    }
    return classes(column, {names.begin(), names.end()});
}

Classes Table::classes(std::string_view column, const std::vector<std::string>& names) const {
    std::map<std::string, std::int64_t, std::less<>> code_of;
    for (std::int64_t code = 0; code < std::ssize(names); ++code) code_of.try_emplace(names[code], code);
    for (std::int64_t code = 0; code < std::ssize(names); ++code) code_of.try_emplace(canonical(names[code]), code);
    const Column cells(*table_, column);
    Tensor codes = zeros({rows()}, DType::i64);
    const std::span out = codes.mutable_data<std::int64_t>();
    for (std::size_t row = 0; row < cells.size(); ++row) {
        auto found = code_of.find(cells.raw(row));
        if (found == code_of.end() || cells.raw(row).empty()) found = code_of.find(canonical(cells.text(row)));
        if (found == code_of.end()) cells.refuse(row, in_quotes(cells.raw(row)), " is not one of the known classes");
        out[row] = found->second;
    }
    return {codes, names};
}

std::vector<std::string> Classes::doubts() const {
    const std::set<std::string> sums{"total", "totals", "subtotal", "grand total", "sum"};
    std::map<std::string, std::string> first_spelling;
    std::vector<std::string> found;
    for (const std::string& name : names) {
        const auto [first, is_new] = first_spelling.try_emplace(caseless(name), name);
        if (!is_new) found.push_back(in_quotes(first->second) + " and " + in_quotes(name) + " differ only in case");
        if (is_missing(name)) found.push_back(in_quotes(name) + " may stand for a missing value");
        if (sums.contains(first->first)) found.push_back(in_quotes(name) + " may be a row of sums");
    }
    return found;
}

Table read_csv(const std::filesystem::path& path, const CsvOptions& options) {
    const Input file(path);
    check_csv_size(path, file.size());
    return with_memory_errors(path, [&] { return Table(path, file.text(0, file.size()), options); });
}

Table parse_csv(std::string_view text, const CsvOptions& options) {
    return with_memory_errors("parse_csv", [&] { return Table("parse_csv", text, options); });
}

}  // namespace spool::io
