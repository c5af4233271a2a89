// The tape on which a thread's operations on `Real` are recorded. `value_and_grad` and its kin open one by themselves.
#pragma once

#include <cstdint>
#include <span>
#include <spool/error.hpp>
#include <spool/scalars/real.hpp>
#include <vector>

namespace spool::detail {
struct TapeMemory;
}

namespace spool::scalars {

/// Records on its thread from its construction to its end, except while a later tape is open there. It throws a
/// `GraphError` for a number of any other tape, and for whatever was computed from one.
class Tape {
public:
    [[nodiscard]] Tape();
    Tape(const Tape&) = delete;
    Tape& operator=(const Tape&) = delete;
    ~Tape();

    /// A new input, by which results can be differentiated.
    Real variable(double value);
    /// One for each of `values`.
    std::vector<Real> variables(std::span<const double> values);

    /// Finds the gradient of `output`, in place of the last one. The tape stays, for another output or more operations.
    void backward(const Real& output);
    /// The derivative of the last output by one variable.
    [[nodiscard]] double grad(const Real& variable) const;
    /// The same for all variables, in the order in which they were made.
    [[nodiscard]] std::vector<double> grads() const;

    /// The entries so far. Each takes 32 bytes, with its adjoint. A product of matrices counts its result's elements.
    [[nodiscard]] std::int64_t size() const;

private:
    friend struct detail::TapeAccess;

    detail::TapeMemory* memory_;
};

/// The most entries, and the most variables, of each tape that is opened from now on. It is 2^28 at first, and can be
/// up to 2^31 - 1. Past it, an operation throws a `MemoryError`.
void set_tape_limit(std::int64_t entries);
/// The limit in force.
std::int64_t tape_limit();

/// A thread keeps the memory of its ended tapes for its next ones. This returns it to the system.
void release_tape_memory();

}  // namespace spool::scalars
