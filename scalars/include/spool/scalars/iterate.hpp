// A long loop whose gradient needs a few saved states, and not its whole tape.
//
//     const auto step = [](const auto& state, const auto& rates, std::int64_t /*number*/) {
//         return std::vector{state[0] - 1e-6 * rates[0] * state[0]};
//     };
//     const std::vector<scalars::Real> last = scalars::iterate(step, {x[0]}, {x[1]}, 1'000'000);
#pragma once

#include <cstdint>
#include <functional>
#include <spool/scalars/real.hpp>
#include <vector>

namespace spool::detail {

using Reals = std::vector<scalars::Real>;
using LoopStep = std::function<Reals(const Reals& state, const Reals& parameters, std::int64_t number)>;

void check_step_count(std::int64_t steps);
Reals iterate_reals(LoopStep step, Reals state, const Reals& parameters, std::int64_t steps);

}  // namespace spool::detail

namespace spool::scalars {

/// Sets `state = step(state, parameters, number)` for each number from 0 below `steps`, and returns the last state.
///
/// The backward pass runs a copy of `step` again, after the function around it has returned, so `step` captures by
/// value. Whatever is to be differentiated goes into `parameters`. On other numbers than `Real`, it is a plain loop.
template <class Step, class Number = Real>
std::vector<Number> iterate(Step step, std::vector<Number> state, const std::vector<Number>& parameters,
                            std::int64_t steps) {
    detail::check_step_count(steps);
    if constexpr (std::is_same_v<Number, Real>) {
        return detail::iterate_reals(std::move(step), std::move(state), parameters, steps);
    } else {
        for (std::int64_t number = 0; number < steps; ++number) state = step(state, parameters, number);
        return state;
    }
}

}  // namespace spool::scalars
