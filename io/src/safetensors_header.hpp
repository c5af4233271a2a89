// The JSON header of a safetensors file.
#pragma once

#include "listings.hpp"

namespace spool::detail {

struct SafetensorsEntry {
    std::string name;
    Stored type{};
    Shape shape{};
    std::size_t begin = 0;  ///< From the start of the data.
    std::size_t end = 0;
    std::string foreign_type{};  ///< The name of a type that Spool lacks, in place of `type`.
};

struct SafetensorsHeader {
    std::vector<SafetensorsEntry> entries{};
    io::Metadata metadata{};
    std::size_t data_start = 0;
};

/// The format's own limit.
inline constexpr std::size_t max_safetensors_header = 100'000'000;

/// Checks the syntax, that each entry's range has the length of its shape, and that the ranges fill the file.
SafetensorsHeader read_safetensors_header(const Input& input);
/// All that comes before the data.
std::string format_safetensors_header(std::string_view target, const SafetensorsHeader& header);

}  // namespace spool::detail
