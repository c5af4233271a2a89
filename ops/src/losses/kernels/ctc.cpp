#include "losses/kernels/ctc.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <spool/detail/pool.hpp>

namespace spool::detail {
namespace {

constexpr double impossible = -std::numeric_limits<double>::infinity();

double log_of_sum(double a, double b, double c) {
    if (b > a) std::swap(a, b);
    if (c > a) std::swap(a, c);
    if (a == impossible) return a + b + c;  // That keeps a NaN.
    return a + std::log(1 + std::exp(b - a) + std::exp(c - a));
}

template <class T>
double sum_over_paths(const CtcSample<T>& sample) {
    const auto [log_probs, gradient, frames, stride, states] = sample;
    const std::int64_t count = std::ssize(states);
    const auto may_skip_to = [&sample, count](std::int64_t s) {
        return s >= 2 && s < count && sample.states[s] != sample.states[s - 2];
    };

    // Row t has the paths over the first t frames, by their last state, after two columns that nothing reaches.
    const std::int64_t width = count + 2;
    const std::int64_t rows = gradient ? frames + 1 : 2;
    PoolVector<double> table(static_cast<std::size_t>(rows * width), impossible);
    const auto row = [&](std::int64_t t) { return table.data() + t % rows * width + 2; };
    row(0)[0] = 0;
    for (std::int64_t t = 0; t < frames; ++t) {
        const double* const before = row(t);
        double* const after = row(t + 1);
        for (std::int64_t s = 0; s < count; ++s) {
            after[s] = log_of_sum(before[s], before[s - 1], may_skip_to(s) ? before[s - 2] : impossible) +
                       log_probs[t * stride + states[s]];
        }
    }
    const double total = log_of_sum(row(frames)[count - 1], row(frames)[count - 2], impossible);
    if (!gradient || total == impossible) return -total;

    // The ways to finish from each state. A class's derivative is minus the share of the paths that take it.
    PoolVector<double> rest(static_cast<std::size_t>(width), impossible);
    rest[count - 1] = 0;
    for (std::int64_t t = frames; t-- > 0;) {
        const double* const reached = row(t + 1);
        for (std::int64_t s = 0; s < count; ++s) {
            const double onward = log_of_sum(rest[s], rest[s + 1], may_skip_to(s + 2) ? rest[s + 2] : impossible);
            gradient[t * stride + states[s]] -= static_cast<T>(std::exp(reached[s] + onward - total));
            rest[s] = onward + log_probs[t * stride + states[s]];
        }
    }
    return -total;
}

}  // namespace

double ctc_sample_loss(const CtcSample<float>& sample) { return sum_over_paths(sample); }
double ctc_sample_loss(const CtcSample<double>& sample) { return sum_over_paths(sample); }

}  // namespace spool::detail
