// Finds a table in a text: its separator, and its header row below any titles.
#pragma once

#include <future>
#include <map>
#include <spool/io/csv.hpp>

#include "records.hpp"

namespace spool::detail {

/// What cells tell that can be read in one way only.
struct DecimalMarks {
    bool point = false;
    bool comma = false;
    bool thousands = false;  ///< Whether one has the other mark between its thousands.
    bool dates = false;      ///< Whether a column has dates such as 01.2024, from a land where a point is no fraction.
};

struct CsvTable {
    std::string source;
    CsvRecords records;
    std::size_t first_row;  ///< The record after the header.
    char separator;
    io::CsvOptions options;
    std::vector<std::string> names{};
    std::map<std::string, std::vector<std::size_t>> columns_of{};  ///< By caseless name.
    /// Of all its columns of numbers. Only a doubtful cell needs them, so they are found on first use.
    std::shared_future<DecimalMarks> marks{};
};

void check_csv_size(const std::string& source, std::size_t bytes);

/// Each row of the result has the header's width.
CsvTable find_table(const std::string& source, std::string_view text, const io::CsvOptions& options);

}  // namespace spool::detail
