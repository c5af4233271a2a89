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
    std::vector<SafetensorsEntry> entries;
    io::Metadata metadata;
};

/// The format's own limit.
inline constexpr std::size_t max_safetensors_header = 100'000'000;

/// Checks the syntax, and that each entry's range has the length of its shape.
SafetensorsHeader parse_safetensors_header(std::string_view source, std::string_view json);
std::string format_safetensors_header(std::string_view target, const SafetensorsHeader& header);

}  // namespace spool::detail
