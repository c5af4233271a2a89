// The JSON files of a model's folder. Each error names the file and the field.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <optional>
#include <spool/error.hpp>
#include <spool/io/files.hpp>
#include <string>

namespace language_model {

using Json = nlohmann::json;

inline std::string read_text(const std::filesystem::path& path) {
    const spool::io::Bytes bytes = spool::io::read_file(path);
    return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// What `interpret` makes of the file's object.
template <class Interpret>
auto read_json(const std::filesystem::path& path, const Interpret& interpret) {
    const std::string text = read_text(path);
    try {
        const Json root = Json::parse(text, [](int depth, Json::parse_event_t /*event*/, Json& /*value*/) {
            if (depth > 32) throw std::runtime_error("it is nested deeper than 32");
            return true;
        });
        if (!root.is_object()) throw std::runtime_error("it is not a JSON object");
        return interpret(root);
    } catch (const std::exception& error) {
        throw spool::FileError(path.string() + ": " + error.what());
    }
}

/// Null if it is absent.
inline const Json& field(const Json& object, const std::string& name) {
    static const Json none;
    return object.contains(name) ? object[name] : none;
}

[[noreturn]] inline void unsupported(const std::string& name, const Json& value) {
    if (value.is_null()) throw std::runtime_error(name + " is missing");
    throw std::runtime_error(name + " " + value.dump(-1, ' ', true).substr(0, 200) + " is not supported");
}

/// Refuses a field that is there and is none of `allowed`.
inline void require_one_of(const Json& object, const std::string& name, std::initializer_list<Json> allowed) {
    const Json& value = field(object, name);
    if (!value.is_null() && std::ranges::find(allowed, value) == allowed.end()) unsupported(name, value);
}

inline bool flag(const Json& object, const std::string& name, bool fallback = false) {
    require_one_of(object, name, {true, false});
    return field(object, name).is_null() ? fallback : object[name] == true;
}

inline double positive(const Json& object, const std::string& name, std::optional<double> fallback = {}) {
    const Json& value = field(object, name);
    if (value.is_null() && fallback) return *fallback;
    if (!value.is_number() || value <= 0) unsupported(name, value);
    return value;
}

inline std::int64_t whole(const Json& object, const std::string& name, std::optional<std::int64_t> fallback = {},
                          std::int64_t most = 1 << 24) {
    const Json& value = field(object, name);
    if (value.is_null() && fallback) return *fallback;
    if (!value.is_number_unsigned() || value < 1 || value > most) unsupported(name, value);
    return value;
}

}  // namespace language_model
