// Data-parallel training: each process holds the same model, and takes a share of each batch. <spool/mpi.hpp> has the
// transport. All processes make the same calls in the same order.
//
//     world.start({.model = &net, .optimizer = &optimizer, .loader = &loader});
//     for (const training::Batch& batch : loader) {
//         if (loader.batch_samples() > 0) loss(batch).backward();
//         world.average_gradients(optimizer.parameters(), loader.batch_samples());
//         optimizer.step();
//         optimizer.zero_grad();
//         world.share_buffers(net);
//     }
#pragma once

#include <filesystem>
#include <spool/training/checkpoint.hpp>

namespace spool::training {

/// The processes of a run. A transport, such as `mpi::World`, overrides the first four functions.
class Replicas {
public:
    Replicas() = default;
    Replicas(const Replicas&) = delete;
    Replicas& operator=(const Replicas&) = delete;
    virtual ~Replicas() = default;

    /// This process's number, from 0.
    [[nodiscard]] virtual int rank() const = 0;
    /// The number of processes.
    [[nodiscard]] virtual int size() const = 0;
    /// The sum of an `f32` or `f64` tensor over the ranks, with the same bits on each.
    virtual Tensor sum(Tensor values) = 0;
    /// The bytes that rank `from` passed.
    virtual io::Bytes broadcast(io::Bytes bytes, int from) = 0;

    /// Shards the loader, gives every rank the state of rank 0, and then a stream of random numbers of its own.
    void start(const RunState& run);
    /// Replaces each gradient by its mean over the ranks, each weighted by its samples. A few messages carry them all.
    /// A parameter that has a gradient on no rank gets none, and one that has only rows keeps rows.
    void average_gradients(const ParameterRegistry& parameters, double samples);
    /// Gives every rank the buffers of rank 0.
    void share_buffers(nn::Module& model);

    /// Rank 0 writes and reads the file. It holds each rank's generator and accumulator, so it needs as many ranks.
    void save_checkpoint(const std::filesystem::path& path, const RunState& run);
    /// Gives each rank its part of such a file.
    void load_checkpoint(const std::filesystem::path& path, const RunState& run);
};

}  // namespace spool::training
