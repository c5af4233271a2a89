#include <array>
#include <charconv>
#include <functional>
#include <spool/io/csv.hpp>
#include <spool/io/files.hpp>
#include <spool/training/history.hpp>

#include "common.hpp"
#include "plot.hpp"

namespace spool::training {
namespace {

using Column = std::vector<std::optional<double>>;

template <class Read>
Column column_of(const History& history, Read read) {
    Column column;
    for (const Epoch& epoch : history.epochs) column.emplace_back(std::invoke(read, epoch));
    return column;
}

std::map<std::string, Column> metric_columns(const History& history) {
    std::map<std::string, Column> columns;
    for (std::size_t i = 0; i < history.epochs.size(); ++i) {
        for (const auto& [name, value] : history.epochs[i].metrics) {
            columns.try_emplace(name, history.epochs.size()).first->second[i] = value;
        }
    }
    return columns;
}

bool has_values(const Column& column) {
    return std::ranges::any_of(column, [](const auto& value) { return value.has_value(); });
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

Column unpacked_column(const Tensor& packed, std::size_t epochs) {
    if (packed.shape() != Shape{epochs, 2})
        detail::fail("History: a column of ", epochs, " epochs is ", packed.shape());
    Column column(epochs);
    for (std::size_t i = 0; i < epochs; ++i) {
        if (packed.at({i, 0}) != 0) column[i] = packed.at({i, 1});
    }
    return column;
}

}  // namespace

std::string History::to_csv() const {
    std::vector<std::pair<std::string, Column>> columns{{"loss", column_of(*this, &Epoch::loss)}};
    if (const Column losses = column_of(*this, &Epoch::validation_loss); has_values(losses)) {
        columns.emplace_back("validation_loss", losses);
    }
    for (const auto& metric : metric_columns(*this)) columns.emplace_back(metric);
    columns.emplace_back("lr", column_of(*this, &Epoch::lr));
    columns.emplace_back("skipped_steps", column_of(*this, &Epoch::skipped_steps));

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

std::string History::to_svg(const std::string& title) const {
    constexpr const char* blue = "#1f6fb2";
    constexpr const char* orange = "#d9730d";
    std::vector<detail::Panel> panels{{"loss", {{"training", blue, column_of(*this, &Epoch::loss)}}}};
    if (const Column losses = column_of(*this, &Epoch::validation_loss); has_values(losses)) {
        panels[0].curves.push_back({"validation", orange, losses});
    }
    for (const auto& [name, column] : metric_columns(*this)) panels.push_back({name, {{"validation", orange, column}}});
    return detail::plot_epochs(title, panels);
}

void History::save_csv(const std::filesystem::path& path) const { io::write_file(path, to_csv()); }

void History::save_svg(const std::filesystem::path& path, const std::string& title) const {
    io::write_file(path, to_svg(title));
}

NamedTensors History::state() const {
    NamedTensors state{{"loss", packed_column(column_of(*this, &Epoch::loss))},
                       {"validation_loss", packed_column(column_of(*this, &Epoch::validation_loss))},
                       {"lr", packed_column(column_of(*this, &Epoch::lr))},
                       {"skipped_steps", packed_column(column_of(*this, &Epoch::skipped_steps))},
                       {"ending", scalar(static_cast<int>(ending))}};
    if (best_epoch) state.add("best_epoch", scalar(*best_epoch));
    for (const auto& [name, column] : metric_columns(*this)) state.add("metrics." + name, packed_column(column));
    return state;
}

void History::load_state(const NamedTensors& state) {
    const detail::StateReader reader("History", state);
    const auto count = static_cast<std::size_t>(reader.tensor("loss").numel() / 2);
    const auto column = [&](const std::string& name) { return unpacked_column(reader.tensor(name), count); };
    const Column losses = column("loss");
    const Column validation_losses = column("validation_loss");
    const Column rates = column("lr");
    const Column skips = column("skipped_steps");

    History loaded;
    for (std::size_t i = 0; i < count; ++i) {
        loaded.epochs.push_back({.loss = losses[i].value_or(0),
                                 .validation_loss = validation_losses[i],
                                 .lr = rates[i].value_or(0),
                                 .skipped_steps = detail::convert<std::int64_t>(skips[i].value_or(0))});
    }
    for (const auto& [name, packed] : state.under("metrics")) {
        const Column values = unpacked_column(packed, count);
        for (std::size_t i = 0; i < count; ++i) {
            if (values[i]) loaded.epochs[i].metrics[name] = *values[i];
        }
    }
    if (state.contains("best_epoch")) loaded.best_epoch = reader.count("best_epoch");
    if (loaded.best_epoch >= count || reader.count("ending") > static_cast<int>(Ending::interrupted)) {
        detail::fail("History: the best epoch or the ending is out of range");
    }
    loaded.ending = static_cast<Ending>(reader.count("ending"));
    *this = std::move(loaded);
}

}  // namespace spool::training
