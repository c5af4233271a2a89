// spool_conformance FILE: runs op cases, one JSON object a line, against their expected values and derivatives.
// docs/ops.md describes the format.
#include <cmath>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>
#include <regex>
#include <sstream>

#include "cases.hpp"

namespace spool::conformance {
namespace {

using Json = nlohmann::ordered_json;
using Tensors = std::vector<Tensor>;

std::optional<double> special_number(const std::string& text) {
    if (text == "nan" || text == "inf" || text == "-inf") return std::stod(text);
    return std::nullopt;
}

/// Python writes numbers that are not finite as bare words, which JSON does not have.
Json parse_line(std::string line) {
    if (line.find("Infinity") != std::string::npos || line.find("NaN") != std::string::npos) {
        line = std::regex_replace(line, std::regex(R"(([:,\[] *)(-?)Infinity)"), R"($1"$2inf")");
        line = std::regex_replace(line, std::regex(R"(([:,\[] *)NaN)"), R"($1"nan")");
    }
    return Json::parse(line);
}

Tensor read_tensor(const Json& json, DType floating) {
    const Shape shape(json.at("shape").get<std::vector<std::int64_t>>());
    if (json.at("type") == "int") return tensor(json.at("data").get<std::vector<std::int64_t>>(), shape);
    std::vector<double> values;
    for (const Json& item : json.at("data")) {
        values.push_back(item.is_string()    ? std::stod(item.get<std::string>())
                         : item.is_boolean() ? double{item == true ? 1.0 : 0.0}
                                             : item.get<double>());
    }
    return tensor(values, shape).to(json.at("type") == "bool" ? DType::boolean : floating);
}

Value read_value(const Json& json, DType floating) {
    Value value;
    if (json.is_object()) value.tensor = read_tensor(json, floating);
    if (json.is_boolean()) value.number = json.get<bool>();
    if (json.is_number_integer()) value.number = json.get<std::int64_t>();
    if (json.is_number_float()) value.number = json.get<double>();
    if (json.is_string()) {
        value.text = json.get<std::string>();
        if (const auto number = special_number(*value.text)) value.number = *number;
    }
    if (json.is_array()) {
        value.list.emplace();
        for (const Json& item : json) value.list->push_back(read_value(item, floating));
    }
    return value;
}

void make_variables(Value& value, Tensors& variables) {
    if (value.tensor.defined()) variables.push_back(value.tensor = variable(value.tensor));
    if (!value.list) return;
    for (Value& item : *value.list) make_variables(item, variables);
}

void compare(const std::string& what, const Tensors& actual, const Json& expected, DType floating) {
    if (actual.size() != expected.size()) {
        throw Error(what + ": " + std::to_string(actual.size()) + " tensors, not " + std::to_string(expected.size()));
    }
    for (std::size_t k = 0; k < actual.size(); ++k) {
        const Tensor wanted = read_tensor(expected[k], DType::f64);
        double largest = 1;
        for (const double value : wanted.to_vector<double>()) {
            if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
        }
        const double tolerance = (floating == DType::f64 ? 1e-9 : 1e-4) * largest;
        if (actual[k].shape() == wanted.shape() &&
            actual[k].dtype() == (is_floating(wanted.dtype()) ? floating : wanted.dtype()) &&
            allclose(actual[k], wanted, {.rtol = 0, .atol = tolerance, .equal_nan = true})) {
            continue;
        }
        std::ostringstream message;
        message << what << ' ' << k << " in " << floating << "\n  got      " << actual[k].detach() << "\n  expected "
                << wanted;
        throw Error(message.str());
    }
}

/// A tensor like `x` whose element `i` is `wave(i + phase)`.
Tensor weights_like(const Tensor& x, Tensor (*wave)(Tensor), std::size_t phase) {
    return reshape(wave(arange(x.numel(), DType::f64) + phase), x.shape()).to(x.dtype());
}

void run_case(const Json& json, DType floating) {
    const auto op = op_table().find(json.at("op").get<std::string>());
    if (op == op_table().end()) throw Error("there is no op " + json.at("op").dump());
    std::map<std::string, Value> values;
    for (const auto& [name, argument] : json.at("args").items()) values[name] = read_value(argument, floating);
    Tensors variables;
    for (const Json& name : json.value("wrt", Json::array()))
        make_variables(values.at(name.get<std::string>()), variables);

    const Tensors outputs = op->second(Args(values)).tensors;
    compare("output", outputs, json.at("outputs"), floating);
    if (variables.empty() || !json.contains("first")) return;

    Tensors weights;
    Tensor loss = scalar(0, floating);
    for (std::size_t k = 0; k < outputs.size(); ++k) {
        if (!is_floating(outputs[k].dtype())) continue;
        weights.push_back(variable(weights_like(outputs[k], cos, k)));
        loss += sum(weights.back() * outputs[k]);
    }
    // Ops may take another path when the pass is itself recorded, so both are checked.
    compare("gradient", grad(loss, variables, {.retain_graph = true, .materialize_grads = true}), json["first"],
            floating);
    const Tensors first = grad(loss, variables, {.create_graph = true, .materialize_grads = true});
    compare("recorded gradient", first, json["first"], floating);
    if (!json.contains("second") || json["second"].is_null()) return;

    Tensor slope = scalar(0, floating);
    for (std::size_t j = 0; j < first.size(); ++j) slope += sum(weights_like(first[j], sin, j + 1) * first[j]);
    variables.insert(variables.end(), weights.begin(), weights.end());
    compare("second derivative", grad(slope, variables, {.materialize_grads = true}), json["second"], floating);
}

int run_file(const char* path) {
    std::ifstream file(path);
    if (!file) {
        std::cerr << "spool_conformance: cannot open " << path << '\n';
        return 2;
    }
    int passed = 0;
    int failed = 0;
    int number = 0;
    for (std::string line; std::getline(file, line);) {
        std::string name = "line " + std::to_string(++number);
        if (line.find_first_not_of(" \t\r") == std::string::npos) continue;
        try {
            const Json json = parse_line(line);
            if (json.contains("id")) name = json["id"].is_string() ? json["id"].get<std::string>() : json["id"].dump();
            run_case(json, DType::f64);
            if (json.value("f32", false)) run_case(json, DType::f32);
            ++passed;
        } catch (const std::exception& error) {
            std::cout << "FAILED " << name << ": " << error.what() << '\n';
            ++failed;
        }
    }
    std::cout << passed << " passed, " << failed << " failed\n";
    return failed == 0 && passed > 0 ? 0 : 1;
}

}  // namespace
}  // namespace spool::conformance

int main(int argc, char** argv) {
    if (argc == 2) return spool::conformance::run_file(argv[1]);
    std::cerr << "usage: spool_conformance FILE\n";
    return 2;
}
