// One call of a function of numbers, on a tape that stays open for the sweeps, and its way from and to tensors.
#pragma once

#include <spool/detail/layout.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/visit.hpp>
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

/// Contiguous, and not copied if it is so already.
inline Tensor in_doubles(const Tensor& x) { return packed(x.detach().to(DType::f64)); }

template <class Numbers>
Tensor tensor_of(const Numbers& numbers, const Shape& shape, DType dtype) {
    const Tensor result = allocate(shape, dtype);
    visit_float(dtype, [&]<class T>(T) {
        std::ranges::transform(numbers, raw_mut<T>(result), [](const auto& x) { return static_cast<T>(x); });
    });
    return result;
}

}  // namespace spool::detail
