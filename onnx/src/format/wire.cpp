#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <array>

#include "format/proto.hpp"

namespace spool::detail {
namespace {

enum WireType : std::uint8_t { varint = 0, fixed64 = 1, with_length = 2, fixed32 = 5 };

constexpr std::size_t longest_head = 15;

}  // namespace

std::string field_head(int number, std::size_t size) {
    using Stream = google::protobuf::io::CodedOutputStream;
    std::array<std::uint8_t, longest_head> head{};
    return {head.data(),
            Stream::WriteVarint64ToArray(size, Stream::WriteTagToArray(number << 3 | with_length, head.data()))};
}

std::vector<std::string> fields_in(const std::string& message, int number) {
    using Format = google::protobuf::internal::WireFormatLite;
    google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(message.data()),
                                                  static_cast<int>(message.size()));
    std::vector<std::string> found;
    while (const std::uint32_t tag = stream.ReadTag()) {
        const bool is_wanted = static_cast<int>(tag / 8) == number && tag % 8 == with_length;
        if (!(is_wanted ? Format::ReadBytes(&stream, &found.emplace_back()) : Format::SkipField(&stream, tag))) break;
    }
    return found;
}

std::optional<std::string> with_ranges(const Input& input, ByteRange range, std::span<const int> path) {
    if (path.empty()) return std::string(reinterpret_cast<const char*>(&range), sizeof(range));
    std::string message;
    for (std::size_t at = range.offset, end = at + range.size; at < end;) {
        const std::string head = input.text(at, std::min(longest_head, end - at));
        google::protobuf::io::CodedInputStream stream(reinterpret_cast<const std::uint8_t*>(head.data()),
                                                      static_cast<int>(head.size()));
        const std::uint32_t tag = stream.ReadTag();
        const std::uint32_t type = tag % 8;
        std::uint64_t number = type == fixed64 ? 8 : 4;  // The body's size, unless a varint follows the tag.
        const bool is_fixed = type == fixed64 || type == fixed32;
        if (tag == 0 || !(is_fixed || ((type == varint || type == with_length) && stream.ReadVarint64(&number))))
            return {};
        const ByteRange body{at + stream.CurrentPosition(), type == varint ? 0 : number};
        if (body.size > end - body.offset) return {};
        if (type == with_length && static_cast<int>(tag / 8) == path[0]) {
            const auto inner = with_ranges(input, body, path.subspan(1));
            if (!inner) return {};
            message.append(field_head(path[0], inner->size())).append(*inner);
        } else {
            message += input.text(at, body.offset + body.size - at);
        }
        at = body.offset + body.size;
    }
    return message;
}

}  // namespace spool::detail
