// Learns to predict one column of a CSV file from the others, and predicts it for a new file.
//
//     tabular train iris.csv --target species --model iris.safetensors
//     tabular predict new.csv --model iris.safetensors
#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>
#include <spool/spool.hpp>

using namespace spool;

namespace {

struct Settings {
    std::filesystem::path table;
    std::filesystem::path model = "tabular.safetensors";
    std::string target;
    std::vector<std::string> features;
    bool classify = false;
    int epochs = 200;
    std::uint64_t seed = 0;
    io::CsvOptions csv{.missing_as_nan = true};
};

/// A column of numbers or, if it has `classes`, of names.
struct Column {
    std::string name;
    std::vector<std::string> classes;

    [[nodiscard]] std::int64_t width() const { return classes.empty() ? 1 : std::ssize(classes); }
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Column, name, classes)

/// What a saved model must know about its table.
struct Schema {
    std::vector<Column> features;
    Column target;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Schema, features, target)

Column describe(const io::Table& table, const std::string& name, bool as_classes) {
    if (table.is_numeric(name) && !as_classes) return {*table.find(name), {}};
    const io::Classes found = table.classes(name);
    const std::vector<std::string>& classes = found.names;
    // Such a column holds identifiers, or numbers with units.
    if (std::ssize(classes) > std::min<std::int64_t>(100, table.rows() / 2)) {
        throw FileError(
            "the column \"" + name + "\" has " + std::to_string(classes.size()) + " different texts, such as \"" +
            classes[0] +
            "\": too many for classes. Save numbers without units or spaces, or choose the columns with --features");
    }
    std::cout << "classes of " << *table.find(name) << ": " << io::csv_line(classes);
    for (const std::string& doubt : found.doubts()) std::cout << "  warning: " << doubt << '\n';
    return {*table.find(name), classes};
}

Schema schema_of(const io::Table& table, const Settings& settings) {
    Schema schema{.features = {}, .target = describe(table, settings.target, settings.classify)};
    std::set<std::optional<std::string>> chosen;
    for (const std::string& name : settings.features) chosen.insert(table.find(name));
    for (const std::int64_t number : table.unnamed_columns())
        std::cout << "left out column " << number << ": it has no name\n";
    for (const std::string& name : table.columns()) {
        if (name == schema.target.name) continue;
        if (!chosen.empty() && !chosen.contains(name)) {
            std::cout << "left out " << name << ": it is not among the features\n";
        } else if (table.count_missing(name) == table.rows()) {
            std::cout << "left out " << name << ": it has no values\n";
        } else {
            schema.features.push_back(describe(table, name, false));
        }
    }
    // The order of a file's columns makes no difference.
    const auto lower = [](unsigned char c) { return std::tolower(c); };
    std::ranges::sort(schema.features, [&](const Column& a, const Column& b) {
        return std::ranges::lexicographical_compare(a.name, b.name, {}, lower, lower);
    });
    if (schema.features.empty()) throw FileError(settings.table.string() + ": has no column beside the target");
    return schema;
}

/// In f64 until they are standardized: a column such as a timestamp differs only in its last digits. A missing number
/// is NaN, for the caller to fill in.
Tensor features_of(const io::Table& table, const Schema& schema, std::ostream& notes) {
    std::vector<Tensor> parts;
    for (const auto& [name, classes] : schema.features) {
        parts.push_back(classes.empty() ? table.numbers({name}, DType::f64)
                                        : one_hot(table.classes(name, classes).codes, std::ssize(classes)));
        if (const std::int64_t count = classes.empty() ? table.count_missing(name) : 0; count > 0)
            notes << "filled in " << count << " missing values of " << name << " with its mean\n";
    }
    return cat(parts, 1).to(DType::f64);
}

struct Model : nn::Layer {
    nn::Standardize inputs;
    nn::Sequential net;
    nn::Standardize outputs;

    Model(std::int64_t in, std::int64_t out)
        : inputs(in),
          net(nn::Linear(in, 64), nn::ReLU(), nn::Linear(64, 64), nn::ReLU(), nn::Linear(64, out)),
          outputs(out) {
        to(DType::f64);
    }
    void members(nn::Members& add) override {
        add("inputs", inputs);
        add("net", net);
        add("outputs", outputs);
    }
    Tensor forward(const Tensor& x) override { return outputs.inverse(net(inputs(x))); }
};

void train(Settings settings) {
    manual_seed(settings.seed);
    settings.csv.columns = settings.features;
    settings.csv.columns.push_back(settings.target);
    const io::Table table = io::read_csv(settings.table, settings.csv);
    if (table.rows() < 10) throw FileError(settings.table.string() + ": needs at least 10 rows to train on");
    const Schema schema = schema_of(table, settings);
    const bool classifies = !schema.target.classes.empty();
    Tensor x = features_of(table, schema, std::cout);
    x = where(isnan(x), sum(where(isnan(x), 0, x), 0) / sum(logical_not(isnan(x)), 0), x);
    const Tensor y = classifies ? table.classes(settings.target).codes : table.numbers({settings.target}, DType::f64);
    const Tensor rows = flatten(nonzero(flatten(y == y)));
    if (rows.numel() < table.rows())
        std::cout << "left out " << table.rows() - rows.numel() << " rows whose " << schema.target.name
                  << " is missing\n";
    if (rows.numel() < 10) throw FileError(settings.table.string() + ": needs at least 10 rows with a target");

    const std::vector<training::Dataset> parts = training::Dataset{x, y}.subset(rows).split({0.8, 0.2});
    const training::Batch known = parts[0].fetch(arange(parts[0].size()));
    Model model(x.size(1), schema.target.width());
    model.inputs.fit(known[0]);
    if (!classifies) model.outputs.fit(known[1]);

    training::DataLoader batches(parts[0], {.batch_size = 32, .shuffle = true});
    const training::DataLoader held_out(parts[1], {.batch_size = 256});
    const auto loss = [&](const training::Batch& batch) {
        const Tensor guess = model(batch[0]);
        return classifies ? cross_entropy(guess, batch[1]) : mse_loss(model.outputs(guess), model.outputs(batch[1]));
    };
    optim::AdamW optimizer(model.parameters(), {.lr = 3e-3});
    const training::History history =
        training::fit(model, optimizer, batches, loss,
                      {.epochs = settings.epochs, .validation = &held_out, .early_stopping = {{.patience = 20}}});

    io::save_safetensors(settings.model, model.state(), {.metadata = {{"schema", nlohmann::json(schema).dump()}}});
    const training::Metric metric =
        classifies ? training::Metric{"accuracy", training::accuracy} : training::Metric{"R2", training::r2_score};
    std::cout << rows.numel() << " rows, " << schema.features.size() << " features, " << history.epochs.size()
              << " epochs\nheld-out " << metric.name << ' '
              << training::evaluate(model, held_out, loss, {.metrics = {metric}}).metrics.at(metric.name) << '\n';
}

void predict(Settings settings) {
    io::Metadata metadata = io::load_safetensors_metadata(settings.model);
    if (!metadata.contains("schema")) throw FileError(settings.model.string() + ": was not saved by `tabular train`");
    const auto schema = nlohmann::json::parse(metadata["schema"]).get<Schema>();
    for (const Column& column : schema.features) settings.csv.columns.push_back(column.name);
    Tensor x = features_of(io::read_csv(settings.table, settings.csv), schema, std::cerr);

    Model model(x.size(1), schema.target.width());
    model.load_state(io::load_safetensors(settings.model));
    x = where(isnan(x), model.inputs.inverse(zeros_like(x)), x);
    const std::vector<std::string>& classes = schema.target.classes;
    std::cout << io::csv_line({schema.target.name});
    for (const Tensor& guess : unbind(training::predict(model, x))) {
        if (classes.empty()) {
            std::cout << nlohmann::json(guess.item()) << '\n';
        } else {
            std::cout << io::csv_line({classes[argmax(guess).item<std::size_t>()]});
        }
    }
}

}  // namespace

int main(int argc, char** argv) try {
    Settings settings;
    CLI::App app("Trains on a CSV file, or predicts for one.");
    app.require_subcommand(1)->option_defaults()->always_capture_default();
    CLI::App* const training = app.add_subcommand("train", "Learn a column, and save the model");
    CLI::App* const predicting = app.add_subcommand("predict", "Print that column for each row of a new file");
    for (CLI::App* command : {training, predicting}) {
        command->add_option("table", settings.table, "A CSV file with a header row")->required();
        command->add_option("--model", settings.model, "The model's file");
        command->add_option("--separator", settings.csv.separator, "For a file that is ambiguous");
        command->add_option("--decimal-mark", settings.csv.decimal_mark, "For a file that is ambiguous");
        command->add_option("--header-line", settings.csv.header_line, "For a file that is ambiguous");
    }
    training->add_option("--target", settings.target, "The column to predict")->required();
    training->add_option("--features", settings.features, "The columns to use; by default all the others");
    training->add_flag("--classify", settings.classify, "Take the target's numbers as classes");
    training->add_option("--epochs", settings.epochs, "The most passes over the rows")->check(CLI::PositiveNumber);
    training->add_option("--seed", settings.seed, "The same seed gives the same bits");
    CLI11_PARSE(app, argc, argv);
    training->parsed() ? train(settings) : predict(settings);
} catch (const std::exception& error) {
    std::cerr << "tabular: " << error.what() << '\n';
    return 1;
}
