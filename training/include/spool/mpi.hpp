// Data-parallel training under `mpirun`, in the target spool::mpi.
//
//     mpi::World world;
//     training::fit(net, optimizer, loader, loss, {.epochs = 5, .replicas = &world});
#pragma once

#include <cstdint>
#include <spool/training/replicas.hpp>

namespace spool::mpi {

/// All processes of the job: just this one without `mpirun`. It starts MPI, and ends it, unless the program has started
/// it before. So a program has one `World`, or starts MPI itself.
///
/// Each call first checks that all ranks make the same one. Once a rank has destroyed its `World`, as on an exception,
/// the others throw instead of waiting for it.
class World final : public training::Replicas {
public:
    World();
    ~World() override;

    [[nodiscard]] int rank() const override { return rank_; }
    [[nodiscard]] int size() const override { return size_; }
    Tensor sum(Tensor values) override;
    io::Bytes broadcast(io::Bytes bytes, int from) override;

private:
    enum class Call : std::int64_t { leave, sum_f32, sum_f64, broadcast };

    /// What went wrong, or nothing.
    std::string disagreement(Call call, std::int64_t argument);
    void agree(Call call, std::int64_t argument);

    std::int64_t communicator_ = 0;  // As a Fortran handle, which keeps <mpi.h> out of this header.
    int rank_ = 0;
    int size_ = 1;
    bool started_mpi_ = false;
    bool in_step_ = true;
};

}  // namespace spool::mpi
