// Sums over all the ways to align one sample's frames with its labels, in f64 and in logarithms.
#pragma once

#include <cstdint>
#include <span>

namespace spool::detail {

template <class T>
struct CtcSample {
    const T* log_probs;  ///< Of the first frame's classes.
    T* gradient;         ///< In the same layout, and holding zeros. Null if it is not wanted.
    std::int64_t frames;
    std::int64_t frame_stride;
    /// The labels with a blank before, between and after them. A path stays, moves on, or skips a blank that parts
    /// two different labels.
    std::span<const std::int64_t> states;
};

/// The negative log-likelihood. If no path fits it is infinite, and the gradient stays zero.
double ctc_sample_loss(const CtcSample<float>& sample);
double ctc_sample_loss(const CtcSample<double>& sample);

}  // namespace spool::detail
