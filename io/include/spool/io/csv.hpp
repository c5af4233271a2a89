// Tables as people save them. The reader finds the separator, the header row and the decimal mark.
//
//     const io::Table table = io::read_csv("iris.csv", {.columns = {"length", "width", "species"}});
//     const Tensor x = table.numbers({"length", "width"});
//     const io::Classes y = table.classes("species");
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <spool/tensor.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace spool::detail {
struct CsvTable;
}

namespace spool::io {

/// The options of `read_csv`. Those for the separator, the decimal mark and the header are for a file that is
/// ambiguous.
struct CsvOptions {
    /// Names that the header has, some or all. They settle which row that is.
    std::vector<std::string> columns{};
    std::optional<char> separator{};     ///< What stands between two cells.
    std::optional<char> decimal_mark{};  ///< A point or a comma.
    /// The header's line, from 1. With 0 there is no header, and the columns are named "1", "2" and so on.
    std::optional<std::int64_t> header_line{};
    /// Among numbers, a cell that is empty or says `NA`, `null`, `-` or the like is NaN, and no error. A row of
    /// empty cells between others is then kept.
    bool missing_as_nan = false;
};

/// A text column as class indices.
struct Classes {
    Tensor codes;                    ///< For each row, an index into `names`.
    std::vector<std::string> names;  ///< One for each class.

    /// A sentence for each name that may be no class of its own: `NA`, `Total`, or another name in other letter case.
    [[nodiscard]] std::vector<std::string> doubts() const;
};

/// Columns are chosen by name, in any letter case. Only those chosen are read, so the others may hold anything.
/// An empty or unreadable cell is a `FileError` with its line and column.
class Table {
public:
    /// The names in the header. A column whose header cell is empty has no name, and cannot be chosen.
    [[nodiscard]] std::vector<std::string> columns() const;
    /// The columns without a name that hold anything, counted from 1.
    [[nodiscard]] std::vector<std::int64_t> unnamed_columns() const;
    /// The rows of data, without the header.
    [[nodiscard]] std::int64_t rows() const;
    /// The name as the file spells it, if there is such a column.
    [[nodiscard]] std::optional<std::string> find(std::string_view column) const;
    /// The cells that `missing_as_nan` would read as NaN.
    [[nodiscard]] std::int64_t count_missing(std::string_view column) const;
    /// Whether at least half of the other cells are numbers. A stray word does not make it a text column.
    [[nodiscard]] bool is_numeric(std::string_view column) const;

    /// The chosen columns as [rows, columns], in `f32` or `f64`.
    [[nodiscard]] Tensor numbers(const std::vector<std::string>& columns, DType dtype = DType::f32) const;
    /// A column as classes. The names are sorted, so the order of the rows does not matter. Those that differ only in
    /// their spaces or in Unicode form are one class.
    [[nodiscard]] Classes classes(std::string_view column) const;
    /// With the names of an earlier table. Any other name is an error.
    [[nodiscard]] Classes classes(std::string_view column, const std::vector<std::string>& names) const;
    /// The cells of a column as they are.
    [[nodiscard]] std::vector<std::string> text(std::string_view column) const;

private:
    friend Table read_csv(const std::filesystem::path& path, const CsvOptions& options);
    friend Table parse_csv(std::string_view text, const CsvOptions& options);
    Table(const std::string& source, std::string_view text, const CsvOptions& options);

    std::shared_ptr<const detail::CsvTable> table_;
};

/// The largest file that is read.
inline constexpr std::int64_t max_csv_bytes = std::int64_t{1} << 31;

/// Reads a table from a file in UTF-8.
Table read_csv(const std::filesystem::path& path, const CsvOptions& options = {});
/// The same for text in memory.
Table parse_csv(std::string_view text, const CsvOptions& options = {});

/// One line of a comma-separated file, quoted where it must be. A cell that a spreadsheet would run as a formula gets
/// an apostrophe in front.
std::string csv_line(const std::vector<std::string>& cells);

}  // namespace spool::io
