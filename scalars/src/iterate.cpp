// The loop runs on constants, and saves the state every √steps steps. The backward pass takes those stretches from last
// to first. It saves the states within one, and tapes as many steps at a time as fit the cache.
#include <cmath>
#include <spool/scalars/iterate.hpp>

#include "tape_memory.hpp"

namespace spool::detail {
namespace {

using scalars::Real;
using Doubles = std::vector<double>;

Doubles values_of(const Reals& numbers) { return {numbers.begin(), numbers.end()}; }

Reals run(const LoopStep& step, Reals state, const Reals& parameters, std::int64_t first, std::int64_t end) {
    for (std::int64_t number = first; number < end; ++number) state = step(state, parameters, number);
    return state;
}

class Loop {
public:
    Loop(LoopStep step, const Reals& start, const Reals& parameters, std::int64_t steps)
        : step_(std::move(step)),
          parameters_(values_of(parameters)),
          steps_(steps),
          stretch_(std::llround(std::ceil(std::sqrt(steps)))),
          saved_(states(values_of(start), 0, steps, stretch_)) {}

    [[nodiscard]] const Doubles& last() const { return saved_.back(); }

    /// The adjoints of the first state, and then those of the parameters.
    Doubles operator()(std::span<const double> seeds) const {
        Pass pass{{seeds.begin(), seeds.end()}, Doubles(parameters_.size())};
        for (std::size_t k = saved_.size() - 1; k-- > 0;) {
            const std::int64_t first = static_cast<std::int64_t>(k) * stretch_,
                               end = std::min(first + stretch_, steps_);
            const std::int64_t group = pass.steps_per_tape;
            std::vector<Doubles> inner = states(saved_[k], first, first + (end - first - 1) / group * group, group);
            inner.push_back(saved_[k + 1]);
            for (std::size_t j = inner.size() - 1; j-- > 0;) {
                const std::int64_t from = first + static_cast<std::int64_t>(j) * group;
                reverse(inner[j], inner[j + 1], from, std::min(from + group, end), pass);
            }
        }
        pass.state.insert(pass.state.end(), pass.parameters.begin(), pass.parameters.end());
        return std::move(pass.state);
    }

private:
    struct Pass {
        Doubles state, parameters;  // Adjoints.
        std::int64_t steps_per_tape = 1;
        double most_entries_per_step = 1;
    };

    /// `start`, and the state after each `stride` steps and at the end.
    [[nodiscard]] std::vector<Doubles> states(const Doubles& start, std::int64_t first, std::int64_t end,
                                              std::int64_t stride) const {
        const Reals parameters(parameters_.begin(), parameters_.end());
        Reals state(start.begin(), start.end());
        std::vector<Doubles> found{start};
        for (; first < end; first += stride) {
            state = run(step_, std::move(state), parameters, first, std::min(first + stride, end));
            if (!std::ranges::all_of(state, &Real::is_constant))
                fail<GraphError>(
                    "iterate: the step captures a number that is being differentiated; pass it among the parameters");
            found.push_back(values_of(state));
        }
        return found;
    }

    void reverse(const Doubles& start, const Doubles& reached, std::int64_t first, std::int64_t end, Pass& pass) const {
        scalars::Tape tape;
        TapeMemory& memory = TapeAccess::memory(tape);
        Reals state = tape.variables(start);
        state = run(step_, std::move(state), tape.variables(parameters_), first, end);
        // A product of matrices may round otherwise with constants, so this looks only for another function.
        const auto agree = [](const Real& a, double b) {
            return !(std::abs(a.value() - b) > 1e-6 * (1 + std::abs(b)));
        };
        if (!std::ranges::equal(state, reached, agree))
            fail<GraphError>(
                "iterate: step ", end - 1,
                " gives another state the second time; it must capture by value, and have no state of its own");
        for (const Real& y : state) memory.check("iterate", y);
        memory.pull_back(state, pass.state);
        memory.collect();
        pass.state.assign(memory.grads.begin(), memory.grads.begin() + std::ssize(start));
        for (std::size_t i = 0; i < parameters_.size(); ++i) pass.parameters[i] += memory.grads[start.size() + i];

        const auto room = static_cast<double>(std::min<std::int64_t>(scalars::tape_limit() / 4, 1 << 15));
        pass.most_entries_per_step =
            std::max(pass.most_entries_per_step, static_cast<double>(tape.size()) / static_cast<double>(end - first));
        pass.steps_per_tape = std::max<std::int64_t>(std::llround(room / pass.most_entries_per_step), 1);
    }

    LoopStep step_;
    Doubles parameters_;
    std::int64_t steps_, stretch_;
    std::vector<Doubles> saved_;
};

}  // namespace

void check_step_count(std::int64_t steps) {
    if (steps < 0) fail("iterate: the count of steps is ", steps);
}

Reals iterate_reals(LoopStep step, Reals state, const Reals& parameters, std::int64_t steps) {
    Reals inputs = state;
    inputs.insert(inputs.end(), parameters.begin(), parameters.end());
    TapeMemory* const tape = innermost_tape();
    // Other sweeps than the plain backward one need the loop's whole Jacobian, which costs a pass for each row.
    constexpr std::size_t most_rows = 16;
    const bool is_deferred = tape && tape->recorded == Recorded::everything;
    if (!tape || steps == 0 || std::ranges::all_of(inputs, &Real::is_constant) ||
        (!is_deferred && state.size() > most_rows))
        return run(step, std::move(state), parameters, 0, steps);

    for (const Real& x : inputs) tape->check("iterate", x);
    Loop loop(std::move(step), state, parameters, steps);
    state.assign(loop.last().begin(), loop.last().end());
    if (!is_deferred) {
        Doubles unit(state.size());
        for (std::size_t i = 0; i < state.size(); ++i) {
            unit[i] = 1;
            for (auto x = inputs.begin(); const double slope : loop(unit))
                state[i] = Real::chain(state[i].value(), state[i], 1, *x++, slope);
            unit[i] = 0;
        }
        return state;
    }
    TapeBlocks& blocks = tape->blocks;
    TapeBlock block = blocks.next(TapeBlock::Kind::later, state.size());
    block.pullback = std::make_shared<const Pullback>(std::move(loop));
    TapePlace place = tape->add_block(std::move(block));
    for (const Real& x : inputs) blocks.operands.push_back({TapeAccess::slope(x), index_of(TapeAccess::place(x))});
    for (Real& y : state) y = TapeAccess::number(y.value(), place++);
    return state;
}

}  // namespace spool::detail
