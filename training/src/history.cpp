#include <array>
#include <charconv>
#include <functional>
#include <spool/io/csv.hpp>
#include <spool/io/files.hpp>
#include <spool/training/history.hpp>

#include "common.hpp"

namespace spool::training {
namespace {

using Column = std::vector<std::optional<double>>;

/// The losses, the metrics with `prefix` before their names, the rate and the skipped steps.
std::vector<std::pair<std::string, Column>> columns_of(const std::vector<Epoch>& epochs, const std::string& prefix) {
    Column losses, validation_losses, rates, skips;
    std::map<std::string, Column> metrics;
    for (const Epoch& epoch : epochs) {
        for (const auto& [name, value] : epoch.metrics)
            metrics.try_emplace(prefix + name, epochs.size()).first->second[losses.size()] = value;
        losses.emplace_back(epoch.loss);
        validation_losses.push_back(epoch.validation_loss);
        rates.emplace_back(epoch.lr);
        skips.emplace_back(epoch.skipped_steps);
    }
    std::vector<std::pair<std::string, Column>> columns{
        {"loss", losses}, {"validation_loss", validation_losses}, {"lr", rates}, {"skipped_steps", skips}};
    columns.insert(columns.begin() + 2, metrics.begin(), metrics.end());
    return columns;
}

std::string shortest_text(double value) {
    if (std::isnan(value)) return "nan";  // Whatever its sign.
    std::array<char, 32> digits{};
    return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

/// A row for each epoch: whether it has a value, and the value.
Tensor packed_column(const Column& column) {
    std::vector<double> values;
    for (const auto& value : column) values.insert(values.end(), {value ? 1.0 : 0.0, value.value_or(0)});
    return tensor(values, {column.size(), 2});
}

}  // namespace

std::string History::to_csv() const {
    auto columns = columns_of(epochs, "");
    if (columns[1].second == Column(epochs.size())) columns.erase(columns.begin() + 1);  // There was no validation.

    std::vector<std::string> cells{"epoch"};
    for (const auto& [name, column] : columns) cells.push_back(name);
    std::string csv = io::csv_line(cells);
    for (std::size_t i = 0; i < epochs.size(); ++i) {
        cells = {std::to_string(i + 1)};
        for (const auto& [name, column] : columns) cells.push_back(column[i] ? shortest_text(*column[i]) : "");
        csv += io::csv_line(cells);
    }
    return csv;
}

void History::save_csv(const std::filesystem::path& path) const { io::write_file(path, to_csv()); }

NamedTensors History::state() const {
    NamedTensors state{{"ending", scalar(static_cast<int>(ending))}};
    if (best_epoch) state.add("best_epoch", scalar(*best_epoch));
    for (const auto& [name, column] : columns_of(epochs, "metrics.")) state.add(name, packed_column(column));
    return state;
}

void History::load_state(const NamedTensors& state) {
    const detail::StateReader reader("History", state);
    const auto count = static_cast<std::size_t>(reader.tensor("loss").numel() / 2);
    History loaded{.epochs = std::vector<Epoch>(count)};
    const auto unpack = [&](const std::string& name, const std::function<void(Epoch&, double)>& store) {
        const Tensor& packed = reader.tensor(name);
        if (packed.shape() != Shape{count, 2})
            detail::fail("History: a column of ", count, " epochs is ", packed.shape());
        for (std::size_t i = 0; i < count; ++i) {
            if (packed.at({i, 0}) != 0) store(loaded.epochs[i], packed.at({i, 1}));
        }
    };
    unpack("loss", [](Epoch& epoch, double value) { epoch.loss = value; });
    unpack("validation_loss", [](Epoch& epoch, double value) { epoch.validation_loss = value; });
    unpack("lr", [](Epoch& epoch, double value) { epoch.lr = value; });
    unpack("skipped_steps", [](Epoch& epoch, double n) { epoch.skipped_steps = detail::convert<std::int64_t>(n); });
    for (const std::string& name : state.under("metrics").names())
        unpack("metrics." + name, [&](Epoch& epoch, double value) { epoch.metrics[name] = value; });
    if (state.contains("best_epoch")) loaded.best_epoch = reader.count("best_epoch");
    if (loaded.best_epoch >= count || reader.count("ending") > static_cast<int>(Ending::interrupted)) {
        detail::fail("History: the best epoch or the ending is out of range");
    }
    loaded.ending = static_cast<Ending>(reader.count("ending"));
    *this = std::move(loaded);
}

}  // namespace spool::training
