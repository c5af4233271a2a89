#include <spool/io/safetensors.hpp>
#include <spool/training/replicas.hpp>

#include "snapshot.hpp"

namespace spool::training {
namespace {

constexpr std::int64_t bucket_bytes = 4 << 20;

/// What differs between ranks.
RunState own_parts(const RunState& run) { return {.accumulator = run.accumulator, .generator = run.generator}; }

std::string rank_entry(int rank) { return "ranks." + std::to_string(rank); }

/// That of rank 0. It goes tensor by tensor, so that no rank holds it twice.
detail::Snapshot shared(Replicas& replicas, detail::Snapshot snapshot) {
    const auto send = [&](const NamedTensors& tensors, const io::Metadata& metadata) {
        return replicas.broadcast(io::to_safetensors(tensors, {.metadata = metadata}), 0);
    };
    const io::Bytes head = send({{"count", scalar(snapshot.tensors.size())}}, snapshot.metadata);
    snapshot.metadata = io::safetensors_metadata(head);
    auto next = snapshot.tensors.begin();
    for (auto left = io::from_safetensors(head).at("count").item<std::int64_t>(); left > 0; --left) {
        const io::Bytes bytes = send(replicas.rank() == 0 ? NamedTensors{*next++} : NamedTensors(), {});
        if (replicas.rank() == 0) continue;
        for (const auto& [name, value] : io::from_safetensors(bytes)) snapshot.tensors.add(name, value);
    }
    return snapshot;
}

void reduce_bucket(Replicas& replicas, const std::vector<Parameter>& bucket, double share) {
    std::vector<Tensor> parts;
    Shape sizes;
    for (const Parameter& parameter : bucket) {
        parts.push_back(flatten(parameter.has_grad() && share > 0 ? parameter.grad() : zeros_like(parameter)));
        sizes.push_back(parameter.numel());
    }
    parts = split(replicas.sum(cat(parts) * share), sizes);
    for (std::size_t i = 0; i < bucket.size(); ++i) bucket[i].set_grad(reshape(parts[i], bucket[i].shape()));
}

/// For gradients that are rows on every rank. Each rank gets the rows of all, and adds them up in the order of the
/// ranks.
void gather_rows(Replicas& replicas, const std::vector<Parameter>& tables, double share) {
    NamedTensors own;
    for (std::size_t i = 0; i < tables.size() && share > 0; ++i) {
        if (!tables[i].has_grad()) continue;
        const auto [ids, values] = tables[i].value().cell().rows();
        own.add(std::to_string(i), {{"ids", ids}, {"values", values * share}});
    }
    std::map<std::string, std::vector<Tensor>> all;
    for (int from = 0; from < replicas.size(); ++from) {
        const io::Bytes sent =
            replicas.broadcast(from == replicas.rank() ? io::to_safetensors(own) : io::Bytes(), from);
        for (const auto& [name, part] : io::from_safetensors(sent)) all[name].push_back(part);
    }
    for (std::size_t i = 0; i < tables.size(); ++i)
        tables[i].value().cell().set_rows(
            {cat(all[std::to_string(i) + ".ids"]), cat(all[std::to_string(i) + ".values"])});
}

}  // namespace

void Replicas::start(const RunState& run) {
    if (run.loader) run.loader->set_shard(rank(), size());
    if (size() == 1) return;
    detail::restore("rank 0", shared(*this, rank() == 0 ? detail::snapshot_of(run) : detail::Snapshot()), run);
    if (run.generator && rank() > 0) {
        const Generator::Block bits = run.generator->peek(0);
        *run.generator = Generator(std::uint64_t{bits[0]} << 32 | bits[1], static_cast<std::uint64_t>(rank()));
    }
}

void Replicas::average_gradients(const ParameterRegistry& parameters, double samples) {
    if (!(samples >= 0)) detail::fail("average_gradients: the count of samples is ", samples);
    const NoGrad no_grad;
    std::vector<double> counts{samples};
    for (const auto& [name, parameter] : parameters) {  // The ranks that have a gradient, and those with a dense one.
        const bool has_grad = parameter.has_grad() && samples > 0;
        counts.push_back(has_grad ? 1 : 0);
        counts.push_back(has_grad && !parameter.value().cell().rows().ids.defined() ? 1 : 0);
    }
    counts = sum(tensor(counts)).to_vector<double>();

    std::vector<Parameter> tables;
    std::vector<Parameter> bucket;
    std::int64_t bytes = 0;
    const auto send = [&] {
        if (!bucket.empty()) reduce_bucket(*this, std::exchange(bucket, {}), samples / counts[0]);
        bytes = 0;
    };
    std::size_t next = 1;
    for (const auto& [name, parameter] : parameters) {
        const bool has_grad = counts[next++] > 0;
        if (counts[next++] == 0) {
            has_grad ? tables.push_back(parameter) : parameter.zero_grad();
            continue;
        }
        if (bytes >= bucket_bytes || (!bucket.empty() && bucket[0].dtype() != parameter.dtype())) send();
        bucket.push_back(parameter);
        bytes += parameter.value().nbytes();
    }
    send();
    if (!tables.empty()) gather_rows(*this, tables, samples / counts[0]);
}

void Replicas::share_buffers(nn::Module& model) {
    const ParameterRegistry buffers = model.buffers();
    if (buffers.empty()) return;
    detail::put_back(io::from_safetensors(broadcast(io::to_safetensors(detail::values_of(buffers)), 0)), buffers);
}

void Replicas::save_checkpoint(const std::filesystem::path& path, const RunState& run) {
    NamedTensors extra = run.extra ? *run.extra : NamedTensors();
    for (int from = 1; from < size(); ++from) {
        const io::Bytes bytes = broadcast(from == rank() ? to_checkpoint(own_parts(run)) : io::Bytes(), from);
        extra.add(rank_entry(from),
                  tensor(std::span(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size())));
    }
    RunState whole = run;
    whole.extra = &extra;
    if (rank() == 0) training::save_checkpoint(path, whole);
    broadcast({}, 0);  // No rank goes on before the file is there.
}

void Replicas::load_checkpoint(const std::filesystem::path& path, const RunState& run) {
    if (run.loader) run.loader->set_shard(rank(), size());
    const detail::Snapshot saved = shared(*this, rank() == 0 ? detail::load_snapshot(path) : detail::Snapshot());
    NamedTensors extra;
    detail::restore(path.string(), saved, {.generator = nullptr, .extra = &extra});
    if (const auto ranks = std::ssize(extra.under("ranks")) + 1; ranks != size()) {
        detail::fail<FileError>(path.string(), ": the checkpoint is of ", ranks, " ranks, and there are ", size());
    }
    detail::restore(path.string(), saved, run);
    if (rank() > 0) from_checkpoint(std::as_bytes(extra.at(rank_entry(rank())).data<std::uint8_t>()), own_parts(run));
    for (int other = 1; run.extra && other < size(); ++other) run.extra->erase(rank_entry(other));
}

}  // namespace spool::training
