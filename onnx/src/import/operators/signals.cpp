// Fourier transforms and windows. A last axis holds the real part, and then any imaginary one.
#include <spool/detail/composing.hpp>

#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

/// In `f64`. In `f32` a weak bin may cancel to exactly 0, and exported models take its phase as atan(imag / real).
fft::Signal signal_of(const Tensor& x) {
    if (x.dim() < 2 || x.size(-1) < 1 || x.size(-1) > 2) fail<ShapeError>("needs 1 or 2 parts last, not ", x.shape());
    return {select(x, -1, 0).to(DType::f64), x.size(-1) == 2 ? select(x, -1, 1) : Tensor()};
}

Tensor spectrum(const Call& call) {
    const fft::Signal x = signal_of(call[0]);
    const Index axis = call.opset < 20 ? call.integer("axis", 1) : call.has(2) ? call.integer_in(2) : -2;
    fft::FftOptions options{.dim = wrap_axis(axis, call[0].dim())};
    if (call.has(1)) options.n = call.integer_in(1);
    const bool inverse = call.flag("inverse"), onesided = call.flag("onesided");
    if (onesided && inverse) return unsqueeze(fft::irfft(x, options), -1).to(call[0].dtype());
    if (onesided && x.imag.defined()) fail<ShapeError>("a complex signal has no one-sided spectrum");
    const fft::Complex z = onesided ? fft::rfft(x.real, options) : (inverse ? fft::ifft : fft::fft)(x, options);
    return stack({z.real, z.imag}, -1).to(call[0].dtype());
}

Tensor frame_spectra(const Call& call) {
    const fft::Signal x = signal_of(call[0].dim() == 2 ? unsqueeze(call[0], -1) : call[0]);
    const Index length = call.has(3) ? call.integer_in(3) : call.has(2) ? call[2].numel() : x.real.size(-1);
    fft::StftOptions options{.hop_length = call.integer_in(1), .win_length = length, .window = call.optional(2)};
    options.center = false;
    options.onesided = call.flag("onesided", true);
    const fft::Complex z = fft::stft(x, length, options);
    return stack({transpose(z.real), transpose(z.imag)}, -1).to(call[0].dtype());
}

/// ONNX's Hamming window ends at 4 / 46, and not at 0.08. That `floor` lifts the window, and its peak stays at 1.
template <Tensor (*window)(Index, DType, bool), int floor = 0>
Values window_values(const Call& call) {
    const Index size = call.integer_in(0);
    const bool periodic = call.flag("periodic", true);
    // A periodic window of one point is the first of two. In PyTorch it is 1.
    const Tensor heights = size == 1 && periodic ? zeros({1}, DType::f64) : window(size, DType::f64, periodic);
    return {converted((floor + (46 - floor) * heights) / 46, call.type("output_datatype", io::OnnxType::f32))};
}

}  // namespace

Family signal_family() {
    return {{"DFT", {with_grad, no_grad, no_grad}, spectrum},
            {"STFT", {with_grad, no_grad, with_grad, no_grad}, frame_spectra},
            {"HannWindow", {no_grad}, window_values<fft::hann_window>},
            {"HammingWindow", {no_grad}, window_values<fft::hann_window, 4>},
            {"BlackmanWindow", {no_grad}, window_values<fft::blackman_window>}};
}

}  // namespace spool::detail::onnx_operators
