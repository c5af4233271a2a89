// Finds a table in a text: its separator, and its header row below any titles.
#pragma once

#include <spool/io/csv.hpp>
#include <string>
#include <vector>

#include "records.hpp"

namespace spool::detail {

struct CsvTable {
    std::string source;
    CsvRecords records;
    std::size_t first_row;  ///< The record after the header.
    std::vector<std::string> names;
    std::vector<std::string> keys;  ///< For each name.
    char separator;
    std::optional<char> decimal_mark;
};

/// Each row of the result has the header's width.
CsvTable find_table(const std::string& source, std::string_view text, const io::CsvOptions& options);

/// What two spellings of one column's name share.
std::string column_key(std::string_view name);

}  // namespace spool::detail
