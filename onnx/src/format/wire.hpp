// Protobuf's wire format, just far enough to keep the weights out of its messages, which would be a second copy.
#pragma once

#include <optional>
#include <spool/detail/streams.hpp>
#include <vector>

namespace spool::detail {

/// What comes before the `size` bytes of a string or a message.
std::string field_head(int number, std::size_t size);

/// Each string or message with this number in a sound message. It reads what is newer than the schema at hand.
std::vector<std::string> fields_in(const std::string& message, int number);

/// Where some bytes lie in an input.
struct ByteRange {
    std::size_t offset;
    std::size_t size;
};

/// The message in `range`, with a `ByteRange` in place of each string that the field numbers of `path` lead to.
/// Nothing if it is damaged.
std::optional<std::string> with_ranges(const Input& input, ByteRange range, std::span<const int> path);

}  // namespace spool::detail
