// A text split into records and cells by libcsv, with the line on which each record starts.
#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

namespace spool::detail {

/// Cells have no spaces around them. Records without any text are left out.
class CsvRecords {
public:
    CsvRecords(std::string_view text, char separator, std::size_t limit = std::numeric_limits<std::size_t>::max());

    [[nodiscard]] std::size_t size() const { return records_.size(); }
    [[nodiscard]] std::int64_t line(std::size_t record) const { return records_[record].line; }
    [[nodiscard]] std::size_t width(std::size_t record) const { return records_[record].width; }
    /// The width without the empty cells at the end.
    [[nodiscard]] std::size_t filled_width(std::size_t record) const;
    /// Empty past the record's end.
    [[nodiscard]] std::string_view cell(std::size_t record, std::size_t column) const;
    /// The line where a quote opens that does not close properly, and so may have swallowed rows. 0 if there is none.
    [[nodiscard]] std::int64_t broken_quote_line() const { return broken_quote_line_; }

private:
    struct Record {
        std::int64_t line;
        std::size_t first_cell;
        std::size_t width;
    };

    void add_cell(std::string_view cell);
    void end_record();

    std::string text_;
    std::vector<std::size_t> bounds_{0};  // Cell i is text_ from bound i to bound i + 1.
    std::vector<Record> records_;
    Record open_{1, 0, 0};
    bool is_just_quotes_ = false;
    bool is_open_ = false;
    std::int64_t broken_quote_line_ = 0;
};

}  // namespace spool::detail
