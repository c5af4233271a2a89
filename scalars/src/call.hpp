// One call of a function of numbers, on a tape that stays open for the sweeps.
#pragma once

#include <spool/scalars/derivatives.hpp>

#include "tape_memory.hpp"

namespace spool::detail {

struct TapedCall {
    /// `caller` names the error if the function uses a number of another tape. The inputs have the indices from 1.
    TapedCall(const char* caller, const scalars::VectorFunction& function, const std::vector<double>& at,
              Recorded recorded)
        : outputs([&] {
              memory.recorded = recorded;
              std::vector<scalars::Real> x = tape.variables(at);
              return function(x);
          }()) {
        for (const scalars::Real& y : outputs.numbers) memory.check(caller, y);
    }

    scalars::Tape tape;
    TapeMemory& memory = TapeAccess::memory(tape);
    RealOutputs outputs;
};

inline std::size_t index_of(const scalars::Real& x) { return index_of(TapeAccess::place(x)); }

/// The tangent of `y`, from those of the tape's indices.
inline double tangent_of(const scalars::Real& y, const double* tangents) {
    return flow(tangents[index_of(y)], TapeAccess::slope(y));
}

}  // namespace spool::detail
