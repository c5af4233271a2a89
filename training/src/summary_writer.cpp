// A file is a row of TFRecords, each with one Event of TensorBoard's event.proto and summary.proto. The few fields are
// encoded here, since the core builds without protobuf.
#include <unistd.h>

#include <bit>
#include <boost/crc.hpp>
#include <chrono>
#include <spool/detail/promote.hpp>
#include <spool/detail/visit.hpp>
#include <spool/training/summary_writer.hpp>

#include "common.hpp"

namespace spool::training {
namespace {

using detail::fail;

constexpr std::int64_t most_bins = 1 << 16;

template <class T>
std::string little_endian(T value) {
    static_assert(std::endian::native == std::endian::little);
    return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string varint(std::uint64_t value) {
    std::string bytes;
    for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
    return bytes + static_cast<char>(value);
}

// A field starts with its number and, in the last three bits, its wire type.
std::string field(unsigned number, std::int64_t value) { return varint(number << 3) + varint(value); }
std::string field(unsigned number, double value) { return varint(number << 3 | 1) + little_endian(value); }
std::string field(unsigned number, float value) { return varint(number << 3 | 5) + little_endian(value); }
std::string field(unsigned number, std::string_view bytes) {
    return (varint(number << 3 | 2) + varint(bytes.size())).append(bytes);
}
std::string field(unsigned number, const std::vector<double>& values) {
    return field(number,
                 std::string_view(reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes()));
}

std::string masked_checksum(std::string_view bytes) {
    boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> castagnoli;
    castagnoli.process_bytes(bytes.data(), bytes.size());
    return little_endian<std::uint32_t>(std::rotr(static_cast<std::uint32_t>(castagnoli.checksum()), 15) + 0xA282EAD8);
}

std::string event_at(std::int64_t step) {
    constexpr unsigned wall_time = 1, step_field = 2;
    const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
    return field(wall_time, now.count()) + field(step_field, step);
}

std::string summary_event(std::string_view tag, std::int64_t step, const std::string& content) {
    constexpr unsigned summary = 5, value = 1, tag_field = 1;
    if (tag.empty() || !detail::is_utf8(tag)) fail("SummaryWriter: a tag must be UTF-8, and not empty");
    return event_at(step) + field(summary, field(value, field(tag_field, tag) + content));
}

template <class T>
std::string histogram_of(std::span<const T> values, std::int64_t bins) {
    double least = std::numeric_limits<double>::infinity(), greatest = -least, count = 0, sum = 0, squares = 0;
    for (const double value : values) {
        if (!std::isfinite(value)) continue;
        least = std::min(least, value);
        greatest = std::max(greatest, value);
        count += 1;
        sum += value;
        squares += value * value;
    }
    if (count == 0) least = greatest = 0;
    const double half_range = greatest / 2 - least / 2;  // The whole may overflow.
    std::vector<double> counts(half_range > 0 ? static_cast<std::size_t>(bins) : 1);
    const auto size = static_cast<double>(counts.size());
    for (const double value : values) {
        if (!std::isfinite(value)) continue;
        const double place = half_range > 0 ? (value / 2 - least / 2) / half_range * size : 0;
        counts[static_cast<std::size_t>(std::min(place, size - 1))] += 1;
    }
    std::vector<double> right_edges;
    for (std::size_t bin = 1; bin <= counts.size(); ++bin)
        right_edges.push_back(std::lerp(least, greatest, static_cast<double>(bin) / size));
    return field(1, least) + field(2, greatest) + field(3, count) + field(4, sum) + field(5, squares) +
           field(6, right_edges) + field(7, counts);
}

[[noreturn]] void fail_to_write(const std::filesystem::path& path, std::error_code cause) {
    fail<FileError>(path.string(), ": cannot write: ", cause.message());
}

}  // namespace

SummaryWriter::SummaryWriter(const std::filesystem::path& folder) {
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error) fail_to_write(folder, error);
    // TensorBoard reads a folder's files in the order of their names.
    auto time = std::chrono::system_clock::now().time_since_epoch() / std::chrono::microseconds(1);
    for (; !file_; ++time) {
        path_ = folder / ("events.out.tfevents." + std::to_string(time) + ".spool." + std::to_string(getpid()));
        file_ = {std::fopen(path_.c_str(), "wbxe"), [](std::FILE* file) { return std::fclose(file); }};
        if (!file_ && errno != EEXIST) fail_to_write(path_, {errno, std::generic_category()});
    }
    constexpr unsigned file_version = 3;
    write_record(event_at(0) + field(file_version, "brain.Event:2"));
}

void SummaryWriter::add_scalar(std::string_view tag, double value, std::int64_t step) {
    constexpr unsigned simple_value = 2;
    write_record(summary_event(tag, step, field(simple_value, static_cast<float>(value))));
}

void SummaryWriter::add_histogram(std::string_view tag, const Tensor& values, std::int64_t step, std::int64_t bins) {
    constexpr unsigned histogram = 5;
    if (bins < 1 || bins > most_bins) fail("add_histogram: bins must be from 1 to ", most_bins, ", not ", bins);
    const Tensor numbers = detail::packed(detail::as_floating(values.detach()));
    const std::string counted =
        detail::visit_float(numbers.dtype(), [&]<class T>(T) { return histogram_of(numbers.data<T>(), bins); });
    write_record(summary_event(tag, step, field(histogram, counted)));
}

void SummaryWriter::add_png(std::string_view tag, std::string_view png, const Shape& shape, std::int64_t step) {
    constexpr unsigned image = 4, height = 1, width = 2, colorspace = 3, encoded = 4;
    const std::string sizes = field(height, shape[1]) + field(width, shape[2]) + field(colorspace, shape[0]);
    write_record(summary_event(tag, step, field(image, sizes + field(encoded, png))));
}

void SummaryWriter::purge_from(std::int64_t step) {
    constexpr unsigned session_log = 7, status = 1;
    constexpr std::int64_t start = 1;
    // One of TensorBoard's readers takes a folder's first such event for the run's start, and purges nothing for it.
    for (int copy = 0; copy < 2; ++copy) write_record(event_at(step) + field(session_log, field(status, start)));
}

void SummaryWriter::write_record(std::string_view event) {
    if (!file_) fail("SummaryWriter: this writer was moved from");
    const std::string length = little_endian<std::uint64_t>(event.size());
    const std::string record = (length + masked_checksum(length)).append(event) + masked_checksum(event);
    if (std::fwrite(record.data(), record.size(), 1, file_.get()) != 1 || std::fflush(file_.get()) != 0)
        fail_to_write(path_, {errno, std::generic_category()});
}

}  // namespace spool::training
