// `tests/interop/event_files.py` reads such files with TensorBoard itself.
#include <cstring>
#include <spool/spool.hpp>

#include "support/checks.hpp"
#include "support/folder.hpp"

using namespace spool;
using namespace spool::testing;
using namespace spool::training;

namespace {

template <class T>
T take_number(std::string_view& bytes) {
    T value;
    REQUIRE(bytes.size() >= sizeof(T));
    std::memcpy(&value, bytes.data(), sizeof(T));
    bytes.remove_prefix(sizeof(T));
    return value;
}

std::uint64_t take_varint(std::string_view& bytes) {
    const std::uint64_t low = take_number<std::uint8_t>(bytes);
    return low < 128 ? low : low - 128 + (take_varint(bytes) << 7);
}

std::uint32_t record_checksum(std::string_view bytes) {
    std::uint32_t crc = ~0U;
    for (const char byte : bytes) {
        crc ^= static_cast<std::uint8_t>(byte);
        for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1 ? 0x82F63B78 : 0);
    }
    return (~crc >> 15 | ~crc << 17) + 0xA282EAD8;
}

/// The bytes of a protobuf message's fields, by number.
std::map<int, std::string_view> fields_of(std::string_view bytes) {
    std::map<int, std::string_view> fields;
    while (!bytes.empty()) {
        const std::uint64_t key = take_varint(bytes);
        std::size_t size = key % 8 == 2 ? take_varint(bytes) : key % 8 == 1 ? 8 : key % 8 == 5 ? 4 : 1;
        while (key % 8 == 0 && (bytes.at(size - 1) & 0x80) != 0) ++size;
        fields[static_cast<int>(key / 8)] = bytes.substr(0, size);
        bytes.remove_prefix(size);
    }
    return fields;
}

/// By tag and step: a scalar, or the numbers of a histogram in the order of its fields.
using Logged = std::map<std::string, std::map<std::int64_t, std::vector<double>>>;

Logged read_events(const std::filesystem::path& path) {
    const io::Bytes file = io::read_file(path);
    Logged logged;
    for (std::string_view rest(reinterpret_cast<const char*>(file.data()), file.size()); !rest.empty();) {
        const bool is_first = rest.size() == file.size();
        const std::uint32_t of_length = record_checksum(rest.substr(0, 8));
        const auto length = take_number<std::uint64_t>(rest);
        REQUIRE(take_number<std::uint32_t>(rest) == of_length);
        const std::string_view bytes = rest.substr(0, length);
        rest.remove_prefix(length);
        REQUIRE(take_number<std::uint32_t>(rest) == record_checksum(bytes));
        auto event = fields_of(bytes);
        CHECK((event[3] == "brain.Event:2") == is_first);
        if (is_first) continue;
        auto value = fields_of(fields_of(event.at(5)).at(1));
        auto& numbers = logged[std::string(value.at(1))][static_cast<std::int64_t>(take_varint(event.at(2)))];
        if (value.contains(2)) numbers.push_back(take_number<float>(value[2]));
        for (auto [number, doubles] : fields_of(value[5])) {
            while (!doubles.empty()) numbers.push_back(take_number<double>(doubles));
        }
    }
    return logged;
}

}  // namespace

TEST_CASE("a summary writer's events are in the file at once") {
    const Folder folder;
    SummaryWriter writer(folder / "runs/first");
    writer.add_scalar("größe/a", 0.25, 300);
    writer.add_histogram("spread", tensor({0.0, 1.0, not_a_number, 4.0, 3.0, infinity, 4.0}), -1, 2);
    writer.add_histogram("constant", full({2, 2}, 3, DType::i64), 0);
    writer.add_histogram("empty", zeros({0}), 0);
    const Logged expected{{"größe/a", {{300, {0.25}}}},
                          {"spread", {{-1, {0, 4, 5, 12, 42, 2, 4, 2, 3}}}},
                          {"constant", {{0, {3, 3, 4, 12, 36, 3, 4}}}},
                          {"empty", {{0, {0, 0, 0, 0, 0, 0, 0}}}}};
    CHECK((read_events(writer.path()) == expected));
    CHECK(writer.path().filename().string().starts_with("events.out.tfevents."));
    CHECK(SummaryWriter(folder / "runs/first").path() > writer.path());

    CHECK(fails_with([&] { writer.add_scalar("\xFF", 1, 0); }, {"UTF-8"}));
    CHECK(fails_with([&] { writer.add_histogram("x", ones({1}), 0, 0); }, {"bins"}));
    CHECK_THROWS_AS(SummaryWriter(writer.path() / "below a file"), FileError);
}

TEST_CASE("fit logs its batches, steps and epochs") {
    const Folder folder;
    SummaryWriter writer(folder.path());
    const Tensor x = randn({6, 2});
    DataLoader loader({x, sum(x, 1, keepdim)}, {.batch_size = 2});
    nn::Linear net(2, 1);
    optim::SGD optimizer(net.parameters(), {.lr = 0.125});
    const History history = fit(net, optimizer, loader, [&](const Batch& b) { return mse_loss(net(b[0]), b[1]); },
                                {.epochs = 2,
                                 .validation = &loader,
                                 .metrics = {{"r2", r2_score}},
                                 .accumulate = 2,
                                 .summary = &writer,
                                 .histograms = true});
    Logged logged = read_events(writer.path());
    CHECK(logged["batch/loss"].size() == 6);
    CHECK((logged["batch/lr"] == Logged::mapped_type{{2, {0.125}}, {3, {0.125}}, {5, {0.125}}, {6, {0.125}}}));
    CHECK(logged["batch/gradient_norm"].at(6)[0] > 0);
    const Epoch& last = history.epochs[1];
    CHECK(logged["epoch/loss"].at(2)[0] == static_cast<float>(last.loss));
    CHECK(logged["epoch/validation_loss"].at(2)[0] == static_cast<float>(*last.validation_loss));
    CHECK(logged["metrics/r2"].at(2)[0] == static_cast<float>(last.metrics.at("r2")));
    CHECK(logged["parameters/weight"].at(2)[1] == max(net.weight).item());
}
