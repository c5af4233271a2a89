#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <spool/detail/fail.hpp>
#include <spool/detail/mapped_file.hpp>
#include <spool/detail/utf8.hpp>
#include <spool/factories.hpp>
#include <spool/io/csv.hpp>

#include "layout.hpp"
#include "number.hpp"

namespace spool::io {
namespace {

using detail::CsvTable;
using detail::fail;

class Column {
public:
    Column(const CsvTable& table, std::string_view name) : table_(table) {
        const std::string key = detail::column_key(name);
        auto matches = std::ranges::count(table.keys, key);
        index_ = static_cast<std::size_t>(std::ranges::find(table.keys, key) - table.keys.begin());
        if (matches > 1 && std::ranges::count(table.names, name) == 1) {  // Such as "x" beside "X".
            index_ = static_cast<std::size_t>(std::ranges::find(table.names, name) - table.names.begin());
            matches = 1;
        }
        if (matches == 0 || key.empty()) fail_missing(name);
        if (!detail::is_utf8(table.names[index_]))
            fail<FileError>(table.source, ": the name of column ", index_ + 1,
                            " is not UTF-8; save the file as \"CSV UTF-8\"");
        if (matches > 1) {
            fail<FileError>(table.source, ": line ", table.records.line(table.first_row - 1), ", column ", index_ + 1,
                            ": ", matches, " columns are named ", detail::in_quotes(name));
        }
    }

    [[nodiscard]] std::size_t size() const { return table_.records.size() - table_.first_row; }
    [[nodiscard]] std::string_view raw(std::size_t row) const {
        return table_.records.cell(table_.first_row + row, index_);
    }
    [[nodiscard]] std::string_view filled(std::size_t row) const {
        if (raw(row).empty()) refuse(row, "the cell is empty");
        return raw(row);
    }

    template <class... Pieces>
    [[noreturn]] void refuse(std::size_t row, const Pieces&... pieces) const {
        fail<FileError>(table_.source, ": line ", table_.records.line(table_.first_row + row), ", column ", index_ + 1,
                        " (", detail::in_quotes(table_.names[index_]), "): ", pieces...);
    }

private:
    [[noreturn]] void fail_missing(std::string_view name) const {
        std::string known;
        for (std::size_t c = 0; c < table_.names.size() && c < 40; ++c)
            known += (c ? ", " : "") + detail::in_quotes(table_.names[c]);
        const bool is_text = std::ranges::all_of(table_.names, detail::is_utf8);
        fail<FileError>(table_.source, ": there is no column ", detail::in_quotes(name), " among ", known,
                        is_text ? "" : "; the header is not UTF-8, so save the file as \"CSV UTF-8\"");
    }

    const CsvTable& table_;
    std::size_t index_ = 0;
};

/// What a column's cells tell about the decimal mark.
struct Marks {
    char certain = 0;                      // From a cell that can be read in one way only.
    std::map<char, std::size_t> doubtful;  // For each mark, the first row like 1,234.
};

Marks read_numbers(const Column& column, std::optional<char> given, double largest, double* out, std::size_t stride) {
    Marks marks{given.value_or(0), {}};
    for (std::size_t row = 0; row < column.size(); ++row) {
        const auto number = detail::parse_number(column.filled(row));
        if (!number) column.refuse(row, detail::in_quotes(column.raw(row)), " is not a number");
        if (std::abs(number->value) > largest)
            column.refuse(row, detail::in_quotes(column.raw(row)), " is too large for f32");
        out[row * stride] = number->value;
        if (number->may_be_grouped) {
            marks.doubtful.try_emplace(number->mark, row);
        } else if (!marks.certain) {
            marks.certain = number->mark;
        } else if (number->mark && number->mark != marks.certain) {
            column.refuse(row, detail::in_quotes(column.raw(row)), " has another decimal mark than '", marks.certain,
                          "'");
        }
    }
    return marks;
}

/// The marks that are certain in the other columns of numbers. A comma that also separates cells tells nothing.
std::string marks_in(const CsvTable& table) {
    std::string marks;
    for (std::size_t column = 0; table.separator != ',' && column < table.names.size(); ++column) {
        char mark = 0;
        for (std::size_t record = table.first_row; record < table.records.size(); ++record) {
            const std::string_view cell = table.records.cell(record, column);
            const auto number = detail::parse_number(cell);
            if (number && number->mark && !number->may_be_grouped) mark = number->mark;
            if (number || cell.empty()) continue;
            mark = 0;
            break;
        }
        if (mark) marks += mark;
    }
    return marks;
}

/// A doubtful mark is decimal if the column says so, or else the other columns, or else the file's habits.
void check_doubtful(const Column& column, const Marks& marks, std::string_view elsewhere, char separator) {
    for (const auto& [mark, row] : marks.doubtful) {
        const bool by_habit = marks.doubtful.size() == 1 && (mark == ',') == (separator == ';');
        const bool is_decimal = marks.certain       ? marks.certain == mark
                                : elsewhere.empty() ? by_habit
                                                    : elsewhere.find_first_not_of(mark) == std::string_view::npos;
        if (is_decimal) continue;
        column.refuse(row, detail::in_quotes(column.raw(row)),
                      " may be a fraction or thousands; save numbers without thousands separators",
                      marks.certain ? "" : ", or set decimal_mark");
    }
}

}  // namespace

Table::Table(const std::string& source, std::string_view text, const CsvOptions& options)
    : table_(std::make_shared<CsvTable>(detail::find_table(source, text, options))) {
    for (const std::string& name : options.columns) (void)Column(*table_, name);
}

std::vector<std::string> Table::columns() const {
    std::vector<std::string> names = table_->names;
    std::erase(names, "");
    return names;
}

std::int64_t Table::rows() const { return static_cast<std::int64_t>(table_->records.size() - table_->first_row); }

std::optional<std::string> Table::find(std::string_view column) const {
    const auto& names = table_->names;
    auto index = std::ranges::find(names, column) - names.begin();
    if (index == std::ssize(names))
        index = std::ranges::find(table_->keys, detail::column_key(column)) - table_->keys.begin();
    if (index == std::ssize(names) || names[index].empty()) return std::nullopt;
    return names[index];
}

bool Table::is_numeric(std::string_view column) const {
    const Column cells(*table_, column);
    std::size_t filled = 0;
    std::size_t numbers = 0;
    for (std::size_t row = 0; row < cells.size(); ++row) {
        filled += !cells.raw(row).empty();
        numbers += detail::parse_number(cells.raw(row)).has_value();
    }
    return numbers > 0 && 2 * numbers >= filled;
}

Tensor Table::numbers(const std::vector<std::string>& columns, DType dtype) const {
    if (!is_floating(dtype)) fail("Table::numbers: gives f32 or f64, not ", dtype);
    const double largest = dtype == DType::f32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
    Tensor values = zeros({rows(), columns.size()}, DType::f64);
    std::vector<std::pair<Column, Marks>> read;
    std::string certain;
    for (std::size_t c = 0; c < columns.size(); ++c) {
        const Column column(*table_, columns[c]);
        if (rows() == 0) continue;
        read.emplace_back(column, read_numbers(column, table_->decimal_mark, largest, &values.mutable_data<double>()[c],
                                               columns.size()));
        if (const char mark = read.back().second.certain) certain += mark;
    }
    const auto is_unsettled = [](const auto& entry) { return !entry.second.certain && !entry.second.doubtful.empty(); };
    if (certain.empty() && std::ranges::any_of(read, is_unsettled)) certain = marks_in(*table_);
    for (const auto& [column, marks] : read) check_doubtful(column, marks, certain, table_->separator);
    return values.to(dtype);
}

std::vector<std::string> Table::text(std::string_view column) const {
    const Column cells(*table_, column);
    std::vector<std::string> texts;
    for (std::size_t row = 0; row < cells.size(); ++row) {
        if (!detail::is_utf8(cells.filled(row)))
            cells.refuse(row, "the text is not UTF-8; save the file as \"CSV UTF-8\"");
        texts.emplace_back(cells.raw(row));
    }
    return texts;
}

Classes Table::classes(std::string_view column) const {
    std::vector<std::string> names = text(column);
    std::ranges::sort(names);
    names.erase(std::unique(names.begin(), names.end()), names.end());
    return classes(column, names);
}

Classes Table::classes(std::string_view column, const std::vector<std::string>& names) const {
    std::map<std::string_view, std::int64_t> code_of;
    for (std::int64_t code = 0; code < std::ssize(names); ++code) code_of.try_emplace(names[code], code);
    const Column cells(*table_, column);
    std::vector<std::int64_t> codes;
    for (std::size_t row = 0; row < cells.size(); ++row) {
        const auto found = code_of.find(cells.filled(row));
        if (found == code_of.end())
            cells.refuse(row, detail::in_quotes(cells.raw(row)), " is not one of the known classes");
        codes.push_back(found->second);
    }
    return {tensor(codes), names};
}

Table read_csv(const std::filesystem::path& path, const CsvOptions& options) {
    return {path.string(), detail::as_text(detail::MappedFile(path).bytes()), options};
}

Table parse_csv(std::string_view text, const CsvOptions& options) { return {"parse_csv", text, options}; }

}  // namespace spool::io
