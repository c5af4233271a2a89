#include "recording.hpp"

#include <queue>

#include "sweep.hpp"
#include "tape_memory.hpp"

namespace spool::detail {
namespace {

/// Nothing flows from a zero, even through an infinite or undefined derivative.
double flow(double amount, double derivative) { return amount == 0 ? 0 : amount * derivative; }

}  // namespace

Recording::Recording(const char* caller, const scalars::VectorFunction& function, std::vector<double> at)
    : inputs_(std::move(at)) {
    scalars::Tape tape;
    std::vector<scalars::Real> x = tape.variables(inputs_);
    RealOutputs result = function(x);
    outputs_ = std::move(result.numbers);
    shape_ = result.shape;

    const auto count = static_cast<std::size_t>(tape.size());
    const std::size_t unused = tape.memory_->capacity - count;
    // Only an entry that no output uses can hold an index of another tape.
    const auto renumber = [&](std::size_t index) {
        return static_cast<std::uint32_t>(index > unused && index - unused <= count + inputs_.size() ? index - unused
                                                                                                     : 0);
    };
    entries_.reserve(count + 1);
    entries_.emplace_back();
    for (const TapeEntry& entry : std::span(tape.memory_->entries + unused + 1, count)) {
        entries_.push_back({entry.by_a, entry.by_b, renumber(entry.a), renumber(entry.b)});
    }
    for (scalars::Real& y : outputs_) {
        tape.check(caller, y);
        y.place_ = renumber(index_of(y.place_));
    }
}

std::vector<double> Recording::pull_back(std::span<const double> seeds) const {
    std::vector<double> adjoints(first_variable() + inputs_.size());
    for (std::size_t i = 0; i < seeds.size(); ++i) adjoints[outputs_[i].place_] += flow(seeds[i], outputs_[i].slope_);
    sweep_backward(entries_.data(), adjoints.data(), 1, first_variable());
    return {adjoints.end() - std::ssize(inputs_), adjoints.end()};
}

std::vector<double> Recording::push_forward(std::span<const double> tangents) const {
    std::vector<double> all(first_variable() + inputs_.size());
    std::ranges::copy(tangents, all.end() - std::ssize(inputs_));
    for (std::size_t i = first_variable(); --i > 0;) {
        const TapeEntry& entry = entries_[i];
        all[i] = flow(all[entry.a], entry.by_a) + flow(all[entry.b], entry.by_b);
    }
    std::vector<double> found;
    for (const scalars::Real& y : outputs_) found.push_back(flow(all[y.place_], y.slope_));
    return found;
}

/// A reverse sweep for each row, which visits only what that row reaches. The variables come last, in their order.
scalars::SparseMatrix Recording::sparse_jacobian() const {
    scalars::SparseMatrix matrix{.rows = std::ssize(outputs_), .cols = std::ssize(inputs_)};
    std::vector<std::optional<double>> adjoints(first_variable() + inputs_.size());
    std::priority_queue<std::size_t, std::vector<std::size_t>, std::greater<>> reached;
    const auto add = [&](std::size_t index, double share) {
        if (index == 0) return;
        if (!adjoints[index]) reached.push(index);
        adjoints[index] = adjoints[index].value_or(0) + share;
    };
    for (const scalars::Real& y : outputs_) {
        add(y.place_, y.slope_);
        while (!reached.empty()) {
            const std::size_t index = reached.top();
            reached.pop();
            const double adjoint = *std::exchange(adjoints[index], std::nullopt);
            if (index < first_variable()) {
                add(entries_[index].a, flow(adjoint, entries_[index].by_a));
                add(entries_[index].b, flow(adjoint, entries_[index].by_b));
            } else {
                matrix.columns.push_back(static_cast<std::int64_t>(index - first_variable()));
                matrix.values.push_back(adjoint);
            }
        }
        matrix.row_starts.push_back(std::ssize(matrix.values));
    }
    return matrix;
}

}  // namespace spool::detail
