// A text split into records and cells by libcsv, with the line on which each record starts.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace spool::detail {

/// Cells have no spaces around them. Records without any text are left out.
class CsvRecords {
public:
    /// Only with `notes_gaps` can `fill_gaps` put any back.
    CsvRecords(std::string_view text, char separator, std::size_t limit, bool notes_gaps = false);

    [[nodiscard]] std::size_t size() const { return records_.size(); }
    [[nodiscard]] std::int64_t line(std::size_t record) const { return records_[record].line; }
    [[nodiscard]] std::size_t width(std::size_t record) const { return records_[record].width; }
    [[nodiscard]] bool starts_with_quote(std::size_t record) const { return records_[record].starts_with_quote; }
    /// The width without the empty cells at the end.
    [[nodiscard]] std::size_t filled_width(std::size_t record) const;
    /// Empty past the record's end.
    [[nodiscard]] std::string_view cell(std::size_t record, std::size_t column) const;
    /// The line where a quote opens that does not close properly, and so may have swallowed rows. 0 if there is none.
    [[nodiscard]] std::int64_t broken_quote_line() const { return broken_quote_line_; }

    /// Puts an empty cell before the first of a record.
    void indent(std::size_t record);
    /// Puts back the records without text that are rows of a table of this width, from `first` to the last record.
    void fill_gaps(std::size_t first, std::size_t table_width);

private:
    struct Record {
        std::int64_t line;
        std::size_t first_cell;
        std::size_t width;
        bool starts_with_quote = false;
        std::uint32_t indent = 0;  // So many of its first cells are empty, and not stored.
    };

    void add_cell(std::string_view cell);
    void end_record();

    std::string text_;
    std::vector<std::size_t> bounds_{0};  // Cell i is text_ from bound i to bound i + 1.
    std::vector<Record> records_;
    std::vector<Record> gaps_;
    Record open_{1, 0, 0};
    bool notes_gaps_;
    std::int64_t last_line_ = 0;  // Of the last record that ended. CR and LF each end one.
    bool is_just_quotes_ = false;
    bool is_open_ = false;
    std::int64_t broken_quote_line_ = 0;
};

}  // namespace spool::detail
