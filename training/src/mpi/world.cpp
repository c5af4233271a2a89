#include <mpi.h>

#include <algorithm>
#include <array>
#include <spool/detail/storage.hpp>
#include <spool/detail/visit.hpp>
#include <spool/mpi.hpp>
#include <spool/threads.hpp>

namespace spool::mpi {
namespace {

using detail::fail;

constexpr std::int64_t longest_message = 1 << 27;  // MPI counts in int.

MPI_Comm from_handle(std::int64_t handle) { return MPI_Comm_f2c(static_cast<MPI_Fint>(handle)); }

std::string failure(int code) {
    std::array<char, MPI_MAX_ERROR_STRING> reason{};
    int length = 0;
    MPI_Error_string(code, reason.data(), &length);
    return detail::text("MPI failed with code ", code, ": ", reason.data());
}

void check(int code) {
    if (code != MPI_SUCCESS) fail("mpi::World: ", failure(code));
}

void check_thread() {
    int level = 0;
    int is_main = 0;
    check(MPI_Query_thread(&level));
    check(MPI_Is_thread_main(&is_main));
    if (is_main == 0 && level < MPI_THREAD_SERIALIZED)
        fail("mpi::World: only the thread that started MPI may call it; start it with MPI_THREAD_SERIALIZED");
}

template <class Send>
void in_messages(std::int64_t count, const Send& send) {
    for (std::int64_t first = 0; first < count; first += longest_message) {
        check(send(first, static_cast<int>(std::min(longest_message, count - first))));
    }
}

}  // namespace

World::World() {
    int flag = 0;
    check(MPI_Finalized(&flag));
    if (flag != 0) fail("mpi::World: MPI has ended and cannot start again; keep one World for the whole program");
    check(MPI_Initialized(&flag));
    started_mpi_ = flag == 0;
    if (started_mpi_) {
        check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &flag));
        if (flag < MPI_THREAD_FUNNELED && num_threads() > 1)
            fail("mpi::World: this MPI allows no threads; call set_num_threads(1) first");
    }
    check_thread();
    MPI_Comm own = MPI_COMM_NULL;  // Apart from any messages of the program's own.
    check(MPI_Comm_dup(MPI_COMM_WORLD, &own));
    check(MPI_Comm_set_errhandler(own, MPI_ERRORS_RETURN));
    communicator_ = MPI_Comm_c2f(own);
    check(MPI_Comm_rank(own, &rank_));
    check(MPI_Comm_size(own, &size_));
}

// A destructor has nobody to tell of a failure.
World::~World() {
    int has_ended = 0;
    if (MPI_Finalized(&has_ended) != MPI_SUCCESS || has_ended != 0) return;
    if (in_step_) disagreement(Call::leave, 0);
    MPI_Comm own = from_handle(communicator_);
    MPI_Comm_free(&own);
    if (started_mpi_) MPI_Finalize();
}

std::string World::disagreement(Call call, std::int64_t argument) {
    // One maximum gives the greatest and the least of each number.
    const auto code = static_cast<std::int64_t>(call);
    std::array<std::int64_t, 5> extremes{code, -code, argument, -argument, call == Call::leave ? rank_ : -1};
    const int status =
        MPI_Allreduce(MPI_IN_PLACE, extremes.data(), extremes.size(), MPI_INT64_T, MPI_MAX, from_handle(communicator_));
    in_step_ = status == MPI_SUCCESS && extremes[0] == -extremes[1] && extremes[2] == -extremes[3];
    if (status != MPI_SUCCESS) return failure(status);
    if (in_step_) return "";
    return extremes[4] >= 0 ? detail::text("rank ", extremes[4], " has left")
                            : "the ranks made different calls, or differ in their models";
}

void World::agree(Call call, std::int64_t argument) {
    check_thread();
    const std::string fault = in_step_ ? disagreement(call, argument) : "an earlier call failed";
    if (!fault.empty()) fail("mpi::World: ", fault);
}

Tensor World::sum(Tensor values) {
    detail::require_floating("mpi::World::sum", values);
    Tensor total = detail::take_value(values);
    detail::make_exclusive(total);
    agree(total.dtype() == DType::f32 ? Call::sum_f32 : Call::sum_f64, total.numel());
    detail::visit_float(total.dtype(), [&]<class T>(T) {
        in_messages(total.numel(), [&](std::int64_t first, int count) {
            return MPI_Allreduce(MPI_IN_PLACE, detail::raw_mut<T>(total) + first, count,
                                 std::is_same_v<T, float> ? MPI_FLOAT : MPI_DOUBLE, MPI_SUM,
                                 from_handle(communicator_));
        });
    });
    return total;
}

io::Bytes World::broadcast(io::Bytes bytes, int from) {
    if (from < 0 || from >= size_) fail("mpi::World: there is no rank ", from, " among ", size_);
    agree(Call::broadcast, from);
    std::int64_t length = std::ssize(bytes);
    check(MPI_Bcast(&length, 1, MPI_INT64_T, from, from_handle(communicator_)));
    bytes.resize(static_cast<std::size_t>(length));
    in_messages(length, [&](std::int64_t first, int count) {
        return MPI_Bcast(bytes.data() + first, count, MPI_BYTE, from, from_handle(communicator_));
    });
    return bytes;
}

}  // namespace spool::mpi
