#include <spool/detail/subgraph.hpp>

#include "losses/loss_reduction.hpp"
#include "support/common.hpp"
#include "support/lengths.hpp"
#include "support/selection.hpp"

namespace spool {

using namespace detail;

namespace {

constexpr double never = -std::numeric_limits<double>::infinity();

/// A checked batch. The integer tensors are contiguous.
struct CtcBatch {
    Tensor log_probs;  ///< [frames, samples, classes]
    /// For each sample, its labels with a blank before, between and after them, filled up with blanks. A path stays,
    /// moves on, or skips a blank that parts two different labels.
    Tensor states;
    Tensor frames;
    Tensor labels;  ///< How many each sample has.
};

/// A row of `width` states for each of `lengths`, from a row of `targets` each, or from one vector of them all.
Tensor states_of(const Tensor& targets, const Tensor& lengths, std::int64_t width, std::int64_t classes,
                 std::int64_t blank) {
    static constexpr Definition definition =
        general_op<states_of>("ctc_states", [](BatchedCall& b) { return folding(b, {0, 0}, {0}); }, {.checks = true});
    Op op(definition, targets, lengths, attribute("width", width), attribute("classes", classes),
          attribute("blank", blank));
    const Tensor given = packed(targets);
    const std::int64_t* next = raw<std::int64_t>(given);
    Tensor states = full({lengths.numel(), width}, blank, DType::i64);
    std::int64_t* row = raw_mut<std::int64_t>(states);
    for (const std::int64_t count : op.stands_in() ? std::vector<std::int64_t>() : lengths.to_vector<std::int64_t>()) {
        for (std::int64_t i = 0; i < count; ++i) {
            const std::int64_t label = row[2 * i + 1] = next[i];
            if (label < 0 || label >= classes)
                fail<ShapeError>("ctc_loss: target ", label, " is out of range for ", classes, " classes");
            if (label == blank) fail("ctc_loss: a target cannot be the blank, ", blank);
        }
        row += width;
        next += targets.dim() == 1 ? count : targets.size(1);
    }
    return op.result(std::move(states));
}

/// The most labels that a sample may have. In one vector of targets only the lengths tell, so `vmap` loops over those.
std::int64_t most_labels(const Op& op, const Tensor& targets, const Tensor& lengths) {
    if (targets.dim() == 2) return targets.size(1);
    if (const auto total = sum(lengths).item<std::int64_t>(); total != targets.numel())
        op.fail("the target_lengths add up to ", total, ", but there are ", targets.numel(), " targets");
    return lengths.empty() ? 0 : amax(lengths).item<std::int64_t>();
}

double log_of_sum(double a, double b, double c) {
    if (b > a) std::swap(a, b);
    if (c > a) std::swap(a, c);
    if (a == never) return a + b + c;  // That keeps a NaN.
    return a + std::log(1 + std::exp(b - a) + (c == never ? 0 : std::exp(c - a)));
}

/// One sample's negative log-likelihood, summed in f64 over all the ways to align its frames with its labels. Frames
/// lie `stride` apart. It adds to any `gradient`, unless no path fits and the result is infinite.
template <class T>
double sum_over_paths(const T* log_probs, T* gradient, std::int64_t frames, std::int64_t stride,
                      std::span<const std::int64_t> states) {
    const std::int64_t count = std::ssize(states);
    const auto may_skip_to = [&](std::int64_t s) { return s >= 2 && s < count && states[s] != states[s - 2]; };

    // Row t has the paths over the first t frames, by their last state, after two columns that nothing reaches.
    const std::int64_t width = count + 2;
    const std::int64_t rows = gradient ? frames + 1 : 2;
    PoolVector<double> table(static_cast<std::size_t>(rows * width), never);
    const auto row = [&](std::int64_t t) { return table.data() + t % rows * width + 2; };
    row(0)[0] = 0;
    for (std::int64_t t = 0; t < frames; ++t) {
        const double* const before = row(t);
        double* const after = row(t + 1);
        for (std::int64_t s = 0; s < count; ++s) {
            after[s] = log_of_sum(before[s], before[s - 1], may_skip_to(s) ? before[s - 2] : never) +
                       log_probs[t * stride + states[s]];
        }
    }
    const double total = log_of_sum(row(frames)[count - 1], row(frames)[count - 2], never);
    if (!gradient || total == never) return -total;

    // The ways to finish from each state. A class's derivative is minus the share of the paths that take it.
    PoolVector<double> rest(static_cast<std::size_t>(width), never);
    rest[count - 1] = 0;
    for (std::int64_t t = frames; t-- > 0;) {
        const double* const reached = row(t + 1);
        for (std::int64_t s = 0; s < count; ++s) {
            const double onward = log_of_sum(rest[s], rest[s + 1], may_skip_to(s + 2) ? rest[s + 2] : never);
            gradient[t * stride + states[s]] -= static_cast<T>(std::exp(reached[s] + onward - total));
            rest[s] = onward + log_probs[t * stride + states[s]];
        }
    }
    return -total;
}

/// The kernel's twin in plain ops, frame by frame.
Tensor unrolled_losses(const CtcBatch& batch) {
    const auto& [log_probs, states, frames, labels] = batch;
    const Tensor running = unsqueeze(reshape(arange(log_probs.size(0)), {log_probs.size(0), 1}) < frames, 2);
    const Tensor taken = gather(log_probs, 2, broadcast_to(states, {log_probs.size(0), -1, -1}));
    const std::vector<Tensor> emitted = unbind(where(running, taken, 0).to(DType::f64));
    const auto shifted = [](const Tensor& x, int by, Scalar value) {
        return narrow(pad(x, {by, 0}, {.value = value}), 1, 0, x.size(1));
    };
    const Tensor may_skip = states != shifted(states, 2, 0);
    Tensor paths = broadcast_to(where(arange(states.size(1)) == 0, scalar(0.0), never), states.shape());
    for (std::size_t t = 0; t < emitted.size(); ++t) {
        const Tensor moved = logaddexp(shifted(paths, 1, never), where(may_skip, shifted(paths, 2, never), never));
        paths = where(select(running, 0, static_cast<std::int64_t>(t)), logaddexp(paths, moved) + emitted[t], paths);
    }
    const Tensor total = gather(logaddexp(paths, shifted(paths, 1, never)), 1, unsqueeze(2 * labels, 1));
    return -flatten(where(total == never, never, total)).to(log_probs.dtype());
}

/// Each sample's loss, and as a note its `slopes`, if those are wanted.
std::array<Tensor, 2> sample_losses(const CtcBatch& batch, bool with_slopes) {
    static constexpr Definition definition = general_op<[](Call c) {
        return sample_losses({c[0], contiguous(c[1]), contiguous(c[2]), contiguous(c[3])},
                             c["slopes"].as<bool>() || needs_grad(c[0]));
    }>("ctc_paths", [](BatchedCall& b) { return folding(b, {1, 0, 0, 0}, {0, 1}); });
    Op op(definition, batch.log_probs, batch.states, batch.frames, batch.labels, attribute("slopes", with_slopes));
    const Tensor scores = packed(batch.log_probs);
    const std::int64_t samples = scores.size(1);
    const std::int64_t classes = scores.size(2);
    const std::int64_t width = batch.states.size(1);
    Tensor losses = allocate({samples}, scores.dtype());
    Tensor slopes = with_slopes ? zeros_like(scores) : Tensor();
    parallel_each(samples, grain_for(64 * (scores.size(0) + 1) * width), [&](std::int64_t i) {
        const std::int64_t first = scores.empty() ? 0 : i * classes;
        const std::span states(raw<std::int64_t>(batch.states) + i * width, 2 * raw<std::int64_t>(batch.labels)[i] + 1);
        visit_float(scores.dtype(), [&]<class T>(T) {
            raw_mut<T>(losses)[i] = static_cast<T>(
                sum_over_paths(raw<T>(scores) + first, with_slopes ? raw_mut<T>(slopes) + first : nullptr,
                               raw<std::int64_t>(batch.frames)[i], samples * classes, states));
        });
    });
    op.note(slopes);
    const auto derivative = [batch, slopes](const Tensor& g) {
        if (!grad_enabled() || slopes.empty()) return slopes * unsqueeze(g, 1);
        const Tensor own = clone(batch.log_probs);
        return grad_at_boundary({unrolled_losses({own, batch.states, batch.frames, batch.labels})}, {g}, {own})[0];
    };
    return {record(op, std::move(losses), wrt(batch.log_probs, derivative)), slopes};
}

}  // namespace

Tensor ctc_loss(const Tensor& log_probs, const Tensor& targets, const Tensor& input_lengths,
                const Tensor& target_lengths, const CtcLossOptions& options) {
    Op op("ctc_loss", log_probs, targets, input_lengths, target_lengths, attribute("blank", options.blank),
          attribute("reduction", options.reduction), attribute("zero_infinity", options.zero_infinity));
    const bool batched = log_probs.dim() == 3;
    if (!batched && log_probs.dim() != 2)
        op.fail("needs log-probabilities of [frames, batch, classes] or [frames, classes], not ", log_probs.shape());
    const Tensor scores = as_floating(batched ? log_probs : unsqueeze(log_probs, 1));
    const std::int64_t samples = scores.size(1);
    if (options.blank < 0 || options.blank >= scores.size(2))
        op.fail("the blank, ", options.blank, ", is out of range for ", scores.size(2), " classes");
    const Tensor rows = integer_indices(op, batched ? targets : unsqueeze(targets, 0));
    if (rows.dim() != 1 && (rows.dim() != 2 || rows.size(0) != samples))
        op.fail("for ", log_probs.shape(), " the targets need a row for each sample or one vector, not ",
                targets.shape());

    const Tensor labels = checked_lengths(op, "target_lengths", target_lengths, samples, rows.size(-1));
    const Tensor frames = checked_lengths(op, "input_lengths", input_lengths, samples, scores.size(0));
    const Tensor states = states_of(rows, labels, 2 * most_labels(op, rows, labels) + 1, scores.size(2), options.blank);
    Tensor losses = sample_losses({scores, states, frames, labels}, needs_grad(scores))[0];
    if (options.zero_infinity) losses = where(losses == -never, 0, losses);
    if (options.reduction == Reduction::mean) losses = std::move(losses) / clamp(labels, 1);
    return op.result(reduce_losses(batched ? losses : squeeze(losses, 0), options.reduction));
}

}  // namespace spool
