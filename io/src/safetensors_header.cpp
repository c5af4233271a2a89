#include "safetensors_header.hpp"

#include <nlohmann/json.hpp>
#include <spool/detail/fail.hpp>

namespace spool::detail {
namespace {

using Json = nlohmann::json;

// In the order of `Stored`.
constexpr std::array<std::string_view, 13> type_names{"BOOL", "U8",  "I8",  "U16",  "I16", "U32", "I32",
                                                      "U64",  "I64", "F16", "BF16", "F32", "F64"};
constexpr std::string_view metadata_key = "__metadata__";
constexpr std::size_t prefix = sizeof(std::uint64_t);

/// Reads the header as it streams by. A document tree would lose the order, hide repeated names, and grow without
/// bound on nesting.
class HeaderReader final : public Json::json_sax_t {
public:
    HeaderReader(std::string_view source, SafetensorsHeader& header) : source_(source), header_(header) {}

    bool start_object(std::size_t /*size*/) override {
        if (depth_ >= 2) return nest_unknown();
        ++depth_;
        type_.reset();
        shape_.reset();
        offsets_.reset();
        return true;
    }
    bool end_object() override {
        if (--depth_ == 1 && name_ != metadata_key) add_entry();
        return true;
    }
    bool start_array(std::size_t /*size*/) override {
        if (depth_ != 2 || !list()) return nest_unknown();
        ++depth_;
        list()->emplace();
        return true;
    }
    bool end_array() override {
        --depth_;
        return true;
    }
    bool key(std::string& text) override {
        if (depth_ == 1 && !names_.insert(text).second)
            fail<FileError>(source_, ": ", in_quotes(text), " is there twice");
        if (depth_ <= 2) (depth_ == 1 ? name_ : field_) = std::move(text);
        return true;
    }
    bool string(std::string& text) override {
        if (depth_ == 2 && name_ == metadata_key) {
            header_.metadata[field_] = std::move(text);
        } else if (depth_ == 2 && field_ == "dtype") {
            type_ = std::move(text);
        } else {
            skip_unknown();
        }
        return true;
    }
    bool number_unsigned(std::uint64_t value) override {
        if (depth_ != 3 || !list()) return skip_unknown();
        if ((*list())->rank() == max_rank) refuse(text("has more than ", max_rank, " dimensions"));
        if (value > std::numeric_limits<std::int64_t>::max()) refuse("has a size that is out of range");
        (*list())->push_back(static_cast<std::int64_t>(value));
        return true;
    }
    bool null() override { return (depth_ == 1 && name_ == metadata_key) || skip_unknown(); }
    bool boolean(bool /*value*/) override { return skip_unknown(); }
    bool number_integer(std::int64_t /*value*/) override { return skip_unknown(); }
    bool number_float(double /*value*/, const std::string& /*text*/) override { return skip_unknown(); }
    bool binary(Json::binary_t& /*value*/) override { return skip_unknown(); }
    bool parse_error(std::size_t position, const std::string& /*token*/, const Json::exception& /*error*/) override {
        fail<FileError>(source_, ": the safetensors header is not valid JSON, at its byte ", position);
    }

private:
    [[noreturn]] void refuse(const std::string& fault) const {
        fail<FileError>(source_, ": ", in_quotes(name_), " ", fault);
    }

    std::optional<Shape>* list() {
        if (name_ == metadata_key) return nullptr;
        return field_ == "shape" ? &shape_ : field_ == "data_offsets" ? &offsets_ : nullptr;
    }

    /// As in the reference reader, an entry may have further fields.
    bool skip_unknown() {
        if (depth_ == 0) fail<FileError>(source_, ": the safetensors header is not a JSON object");
        if (depth_ == 1) refuse("is not a JSON object");
        if (name_ == metadata_key || field_ == "dtype" || list()) refuse("has a malformed " + in_quotes(field_));
        return true;
    }
    bool nest_unknown() {
        constexpr int deepest = 16;
        skip_unknown();
        if (++depth_ > deepest) refuse(text("is nested deeper than ", deepest));
        return true;
    }

    void add_entry() {
        if (!type_ || !shape_ || !offsets_ || offsets_->rank() != 2)
            refuse("needs a dtype, a shape and two data_offsets");
        const auto begin = static_cast<std::size_t>((*offsets_)[0]);
        const auto end = static_cast<std::size_t>((*offsets_)[1]);
        const auto* const found = std::ranges::find(type_names, *type_);
        if (found == type_names.end()) {
            if (end < begin || type_->empty()) refuse("has a malformed dtype or data_offsets");
            return header_.entries.push_back({name_, {}, *shape_, begin, end, *type_});
        }
        const auto type = static_cast<Stored>(found - type_names.begin());
        const std::size_t bytes = stored_bytes(text(source_, ": ", in_quotes(name_)), *shape_, type);
        if (end < begin || end - begin != bytes) {
            refuse(text("is ", *shape_, ", which takes ", bytes, " bytes, but its data_offsets are ", *offsets_));
        }
        header_.entries.push_back({name_, type, *shape_, begin, end});
    }

    std::string_view source_;
    SafetensorsHeader& header_;
    std::set<std::string> names_;
    int depth_ = 0;
    std::string name_;
    std::string field_;
    std::optional<std::string> type_;
    std::optional<Shape> shape_;
    std::optional<Shape> offsets_;
};

void check_ranges(const std::string& source, const SafetensorsHeader& header, std::size_t data_size) {
    std::vector<const SafetensorsEntry*> entries;
    for (const SafetensorsEntry& entry : header.entries) entries.push_back(&entry);
    std::ranges::sort(entries, {}, [](const SafetensorsEntry* entry) { return std::pair(entry->begin, entry->end); });
    std::size_t covered = 0;
    for (const SafetensorsEntry* entry : entries) {
        if (entry->begin != covered) {
            fail<FileError>(source, ": ", in_quotes(entry->name),
                            entry->begin < covered ? " overlaps" : " leaves a gap after", " the data before it");
        }
        covered = entry->end;
    }
    if (covered != data_size) {
        fail<FileError>(source, ": the header describes ", covered, " bytes of data, but there are ", data_size,
                        covered > data_size ? "; the file is cut short" : "");
    }
}

}  // namespace

SafetensorsHeader read_safetensors_header(const Input& input) {
    const std::string& source = input.name();
    if (input.size() < prefix) fail<FileError>(source, ": ", input.size(), " bytes are too few for a safetensors file");
    std::uint64_t length = 0;
    input.from(0)(std::as_writable_bytes(std::span(&length, 1)));
    if (length > max_safetensors_header) {
        if (input.text(0, 12) == "version http")
            fail<FileError>(source, ": this is a Git LFS pointer; `git lfs pull` fetches the file itself");
        fail<FileError>(source, ": not a safetensors file: its header would take ", length, " bytes, and the limit is ",
                        max_safetensors_header);
    }
    if (length > input.size() - prefix) fail<FileError>(source, ": the file is cut short inside its header");
    SafetensorsHeader header{.data_start = prefix + length};
    HeaderReader reader(source, header);
    Json::sax_parse(input.text(prefix, length), &reader);
    check_ranges(source, header, input.size() - header.data_start);
    return header;
}

std::string format_safetensors_header(std::string_view target, const SafetensorsHeader& header) {
    std::string json;
    const auto add = [&](std::string_view name, const Json& value) {
        try {
            json += (json.empty() ? "" : ",") + Json(name).dump() + ":" + value.dump();
        } catch (const Json::type_error&) {
            fail<FileError>(target, ": ", in_quotes(name), " has text that is not UTF-8");
        }
    };
    if (!header.metadata.empty()) add(metadata_key, header.metadata);
    for (const SafetensorsEntry& entry : header.entries) {
        if (entry.name == metadata_key) fail<FileError>(target, ": a tensor may not be named ", metadata_key);
        add(entry.name, {{"dtype", type_names[static_cast<std::size_t>(entry.type)]},
                         {"shape", std::vector(entry.shape.begin(), entry.shape.end())},
                         {"data_offsets", {entry.begin, entry.end}}});
    }
    json = "{" + json + "}";
    json.append((prefix - json.size() % prefix) % prefix, ' ');
    const std::uint64_t length = json.size();
    if (length > max_safetensors_header)
        fail<FileError>(target, ": the header is past ", max_safetensors_header, " bytes");
    return std::string(reinterpret_cast<const char*>(&length), prefix) + json;
}

}  // namespace spool::detail
