// Convolution as one matrix product for each group, with a row for each position of each image.
#include <spool/detail/gemm.hpp>
#include "convolution/kernels/convolution.hpp"
#include "support/kernels/conv_scratch.hpp"

namespace spool::detail {
namespace {

/// The input as a matrix of [rows, groups * terms], and the output as one of [rows, groups * out_channels].
template <class T>
struct Matrices {
    /// Reads those of the two tensors that are not null.
    Matrices(const ConvSizes& sizes, const T* input, const T* output) : s(sizes) {
        if (input) for_inputs([&](T& entry, Index element) { entry = input[element]; });
        if (output) for_outputs([&](T& entry, Index element) { entry = output[element]; });
    }

    /// Calls `visit(entry, element)` for each entry of `inputs` that stands for an element of the input.
    template <class Visit>
    void for_inputs(const Visit& visit) const {
        const PoolVector<Link> links = links_of(s.windows);
        const Index in_channels = s.groups * s.in_channels;
        const Index taps = s.windows.taps();
        const Index size = s.windows.inputs();
        parallel_each(s.batch, grain_for(s.windows.outputs() * terms), [&](Index n) {
            for (const Link& link : links) {
                T* const entry = &inputs[(n * s.windows.outputs() + link.output) * terms + link.tap];
                const Index element = n * in_channels * size + link.input;
                for (Index c = 0; c < in_channels; ++c) visit(entry[c * taps], element + c * size);
            }
        });
    }

    /// The same for the output.
    template <class Visit>
    void for_outputs(const Visit& visit) const {
        const Index positions = s.windows.outputs();
        for (Index row = 0; row < rows; ++row) {
            const Index element = row / positions * channels * positions + row % positions;
            for (Index k = 0; k < channels; ++k) visit(outputs[row * channels + k], element + k * positions);
        }
    }

    const ConvSizes& s;
    Index rows = s.batch * s.windows.outputs();
    Index terms = s.groups * s.terms();
    Index channels = s.groups * s.out_channels;
    ZeroedScratch<T> inputs{Shape{rows, terms}.numel()};
    Scratch<T> outputs{rows * channels};
};

template <class T>
void compute_output(const ConvSizes& s, const T* input, const T* weight, const T* bias, T* output) {
    const Matrices<T> m(s, input, nullptr);
    for (Index group = 0; group < s.groups; ++group) {
        const Index k = group * s.out_channels;
        gemm<T>(m.rows, s.out_channels, s.terms(), {&m.inputs[group * s.terms()], m.terms, 1},
                {weight + k * s.terms(), 1, s.terms()}, {&m.outputs[k], m.channels},
                {.bias = bias ? bias + k : nullptr});
    }
    m.for_outputs([&](T entry, Index element) { output[element] = entry; });
}

template <class T>
void compute_input(const ConvSizes& s, const T* output, const T* weight, T* input) {
    const Matrices<T> m(s, nullptr, output);
    for (Index group = 0; group < s.groups; ++group) {
        const Index k = group * s.out_channels;
        gemm<T>(m.rows, s.terms(), s.out_channels, {&m.outputs[k], m.channels, 1},
                {weight + k * s.terms(), s.terms(), 1}, {&m.inputs[group * s.terms()], m.terms});
    }
    std::fill_n(input, s.input_size(), T{0});
    m.for_inputs([&](T entry, Index element) { input[element] += entry; });
}

template <class T>
void compute_weight(const ConvSizes& s, const T* input, const T* output, T* weight, T* bias) {
    const Matrices<T> m(s, input, output);
    for (Index group = 0; group < s.groups; ++group) {
        const Index k = group * s.out_channels;
        gemm<T>(s.out_channels, s.terms(), m.rows, {&m.outputs[k], 1, m.channels},
                {&m.inputs[group * s.terms()], m.terms, 1}, {weight + k * s.terms(), s.terms()});
    }
    const T one = 1;
    if (bias) gemm<T>(1, m.channels, m.rows, {&one, 0, 0}, {m.outputs.data(), m.channels, 1}, {bias, m.channels});
}

}  // namespace

constexpr ConvMethod lowered_method{{compute_output<float>, compute_input<float>, compute_weight<float>},
                                    {compute_output<double>, compute_input<double>, compute_weight<double>}};

}  // namespace spool::detail
