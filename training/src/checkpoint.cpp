// Each part's state lies under the part's name. The metadata holds the format, its version, the model's layers and a
// checksum.
#include <zlib.h>

#include <boost/core/demangle.hpp>
#include <spool/detail/safetensors.hpp>
#include <typeinfo>

#include "snapshot.hpp"

namespace spool {
namespace {

using namespace detail;
using training::checkpoint_version;
using training::RunState;

constexpr const char* format_name = "spool-checkpoint";

// A checkpoint's checksum: the CRC-32 of the whole file, taken while its own eight digits in the metadata are zeros.
constexpr std::string_view blank = "00000000";

struct Crc {
    void operator()(std::span<const std::byte> bytes) {
        if (!bytes.empty()) value = crc32_z(value, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
    }
    [[nodiscard]] std::string digits() const { return text(std::setbase(16), std::setfill('0'), std::setw(8), value); }

    uLong value = 0;
};

/// The file of a snapshot, which must outlive it.
Output summed_file(const std::string& target, const Snapshot& snapshot) {
    io::SafetensorsOptions options{.metadata = snapshot.metadata};
    options.metadata["checksum"] = blank;
    Crc crc;
    safetensors_file(target, snapshot.tensors, options).write(std::ref(crc));
    options.metadata["checksum"] = crc.digits();
    return safetensors_file(target, snapshot.tensors, options);
}

void verify_checksum(const Input& file, const std::string& digits) {
    std::uint64_t header_size = 0;
    file.from(0)(std::as_writable_bytes(std::span(&header_size, 1)));
    std::string piece = file.text(0, sizeof header_size + header_size);
    constexpr std::string_view key = R"("checksum":")";
    if (const std::size_t at = piece.find(key); at != std::string::npos)
        piece.replace(at + key.size(), blank.size(), blank);
    Crc crc;
    for (std::size_t done = 0; !piece.empty(); piece = file.text(done += piece.size(), 1 << 20)) crc(bytes_in(piece));
    if (crc.digits() != digits)
        fail<FileError>(file.name(), ": the checkpoint is damaged: its bytes do not match its checksum");
}

struct Part {
    std::string name;
    NamedTensors state;
    std::function<void(const NamedTensors&)> load;
};

std::vector<Part> parts_of(const RunState& run) {
    std::vector<Part> parts;
    const auto add = [&](const char* name, auto* part) {
        if (part)
            parts.push_back({name, part->state(), [part](const NamedTensors& state) { part->load_state(state); }});
    };
    add("model", run.model);
    add("optimizer", run.optimizer);
    add("clipper", run.clipper);
    add("accumulator", run.accumulator);
    add("generator", run.generator);
    add("history", run.history);
    add("moving_average", run.moving_average);

    add("loader", run.loader);  // Last, because only a load that succeeds may leave it resuming.
    return parts;
}

/// A line for each layer. Only Spool's own have their kind there, so that users can rename their classes.
std::string layer_lines(const nn::Module& model) {
    std::string lines;
    model.walk([&](const nn::LayerPath& path, const nn::Module& layer) {
        const bool is_own = boost::core::demangle(typeid(layer).name()).starts_with("spool::nn::");
        if (!path.empty()) lines += path.to_string() + (is_own ? " (" + layer.kind() + ")\n" : "\n");
    });
    return lines;
}

void check_layers(const std::string& saved, const nn::Module& model) {
    std::istringstream theirs(saved);
    std::istringstream ours(layer_lines(model));
    const auto next = [](std::istream& lines) {
        std::string line;
        return std::getline(lines, line) ? "the layer " + line : "no further layer";
    };
    while (theirs || ours) {
        const std::string there = next(theirs);
        const std::string here = next(ours);
        if (there != here) fail("this is a checkpoint of another model: it has ", there, " where this one has ", here);
    }
}

int version_of(const std::string& source, io::Metadata& metadata) {
    if (metadata["format"] != format_name)
        fail<FileError>(source, ": this is not a checkpoint; load plain weights with load_safetensors");
    for (int version = 1; version <= checkpoint_version; ++version) {
        if (metadata["version"] == std::to_string(version)) return version;
    }
    fail<FileError>(source, ": the checkpoint has format version ", in_quotes(metadata["version"]),
                    ", and this Spool reads up to version ", checkpoint_version, "; a newer Spool wrote it");
}

Snapshot read_snapshot(const Input& file) {
    io::Metadata metadata = read_safetensors_metadata(file);
    // Versions 1 and 2 have no checksum, but damage may make a later one read as either.
    if (version_of(file.name(), metadata) > 2 || metadata.contains("checksum"))
        verify_checksum(file, metadata["checksum"]);
    return {std::move(metadata), read_safetensors(file)};
}

void load_parts(io::Metadata metadata, const NamedTensors& saved, const RunState& run) {
    const std::vector<Part> parts = parts_of(run);
    for (const Part& part : parts) {
        if (metadata["parts"].find(part.name) == std::string::npos) fail("the checkpoint holds no ", part.name);
    }
    if (run.model) check_layers(metadata["layers"], *run.model);
    NamedTensors extra = saved.under("extra");
    for (std::size_t loaded = 0; loaded < parts.size(); ++loaded) {
        try {
            parts[loaded].load(saved.under(parts[loaded].name));
        } catch (...) {
            for (std::size_t i = 0; i < loaded; ++i) parts[i].load(parts[i].state);
            throw;
        }
    }
    if (run.extra) *run.extra = std::move(extra);
}

/// A schedule is a function, so only what it gave for the last step can be compared.
NamedTensors schedule_of(const RunState& run) {
    if (!run.optimizer || run.optimizer->steps() == 0) return {};
    const double rate = run.optimizer->schedule().rate(run.optimizer->steps() - 1, run.optimizer->options().lr);
    return {{"the schedule's latest rate", scalar(rate)}};
}

}  // namespace

detail::Snapshot detail::snapshot_of(const RunState& run) {
    Snapshot snapshot{{{"format", format_name}, {"version", std::to_string(checkpoint_version)}}, {}};
    auto& [metadata, tensors] = snapshot;
    for (const Part& part : parts_of(run)) {
        tensors.add(part.name, part.state);
        metadata["parts"] += (metadata["parts"].empty() ? "" : " ") + part.name;
    }
    tensors.add("options", options_of(run));
    tensors.add("options", schedule_of(run));
    if (run.extra) tensors.add("extra", *run.extra);
    if (run.model) metadata["layers"] = layer_lines(*run.model);
    return snapshot;
}

detail::Snapshot detail::load_snapshot(const std::filesystem::path& path) { return read_snapshot(Input(path)); }

void detail::restore(const std::string& source, const Snapshot& saved, const RunState& run) {
    const NamedTensors theirs = saved.tensors.under("options");
    const NamedTensors given = options_of(run);
    try {
        load_parts(saved.metadata, saved.tensors, run);
    } catch (const MemoryError&) {
        throw;
    } catch (const Error& error) {
        std::string message = error.what();
        for (const std::string& change : option_changes(theirs, given, {})) message += "\n  " + change;
        fail<FileError>(source, ": ", message);
    }
    if (run.model) restore_lora_scales(theirs, *run.model);
    if (!run.changed_options) return;
    *run.changed_options = option_changes(theirs, given, options_of(run));
    const NamedTensors schedule = schedule_of(run);
    std::ranges::move(option_changes(theirs, schedule, schedule), std::back_inserter(*run.changed_options));
}

io::Bytes training::to_checkpoint(const RunState& run) {
    return with_memory_errors("to_checkpoint", [&] { return summed_file("to_checkpoint", snapshot_of(run)).bytes(); });
}

void training::from_checkpoint(std::span<const std::byte> bytes, const RunState& run) {
    restore("from_checkpoint", read_snapshot({"from_checkpoint", bytes}), run);
}

void training::save_checkpoint(const std::filesystem::path& path, const RunState& run) {
    with_memory_errors(path, [&] { summed_file(path, snapshot_of(run)).save(path); });
}

void training::load_checkpoint(const std::filesystem::path& path, const RunState& run) {
    restore(path.string(), load_snapshot(path), run);
}

}  // namespace spool
