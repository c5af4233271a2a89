// Windows, short-time transforms and mel filters, all composed of other ops.
#include <spool/detail/composing.hpp>

namespace spool::fft {

using namespace detail;

namespace {

/// A window is `a + b * cos(π u) + c * cos(2 π u) - d * |u|`, as `u` runs from -1 to 1.
enum : std::uint8_t { hann, hamming, blackman, bartlett };
constexpr double terms[][4] = {{0.5, 0.5}, {0.54, 0.46}, {0.42, 0.5, 0.08}, {1, 0, 0, 1}};

Tensor window(int kind, Index n, DType dtype, bool periodic) {
    if (n < 0 || !is_floating(dtype)) fail("fft: a window needs a length and a floating type, not ", n, " and ", dtype);
    const auto [a, b, c, d] = terms[kind];
    const Tensor u = arange(n, DType::f64) * 2 / (periodic ? n : n - 1) - 1, phase = std::acos(-1.0) * u;
    return n == 1 ? ones({1}, dtype) : (a + b * cos(phase) + c * cos(2 * phase) - d * abs(u)).to(dtype);
}

/// The window as a column of `n_fft`, after a check of the options that `stft` and `istft` share.
Tensor frame_window(const Op& op, Index n_fft, Index hop, const StftOptions& options, DType dtype) {
    const Index size = options.win_length.value_or(options.window.defined() ? options.window.numel() : n_fft);
    if (hop < 1) op.fail("hop_length must be positive, not ", hop);
    if (size < 1 || size > n_fft) op.fail("the window's length must be from 1 to n_fft, ", n_fft, ", not ", size);
    const Tensor weights = options.window.defined() ? options.window : ones({size}, wider(dtype, DType::f32));
    if (weights.shape() != Shape{size}) op.fail("the window must be [", size, "], not ", weights.shape());
    return unsqueeze(pad(weights, {(n_fft - size) / 2, (n_fft - size + 1) / 2}), 1);
}

/// The sample at each place of [n, frames].
Tensor places(Index n, Index frames, Index hop) { return flatten(unsqueeze(arange(n), 1) + arange(frames) * hop); }

}  // namespace

Tensor hann_window(Index n, DType dtype, bool periodic) { return window(hann, n, dtype, periodic); }
Tensor hamming_window(Index n, DType dtype, bool periodic) { return window(hamming, n, dtype, periodic); }
Tensor blackman_window(Index n, DType dtype, bool periodic) { return window(blackman, n, dtype, periodic); }
Tensor bartlett_window(Index n, DType dtype, bool periodic) { return window(bartlett, n, dtype, periodic); }

Complex stft(const Signal& x, Index n_fft, const StftOptions& options) {
    Op op("stft", x.real, x.imag, options.window);
    const Index hop = options.hop_length.value_or(n_fft / 4);
    const Tensor weights = frame_window(op, n_fft, hop, options, x.real.dtype());
    const bool is_real = !x.imag.defined(), onesided = options.onesided.value_or(is_real);
    if (onesided && !is_real) op.fail("a complex signal has no one-sided spectrum");
    if (!is_real && x.imag.shape() != x.real.shape()) op.fail("the parts differ: ", x.real.shape(), x.imag.shape());
    const Index margin = options.center ? n_fft / 2 : 0, samples = x.real.dim() > 0 ? x.real.size(-1) : 0;
    if (samples == 0 || samples + 2 * margin < n_fft || (options.pad_mode == PadMode::reflect && samples <= margin))
        op.fail("a signal of ", x.real.shape(), " is too short for an n_fft of ", n_fft);
    const Index frames = (samples + 2 * margin - n_fft) / hop + 1;
    const auto framed = [&](Tensor part) {
        if (margin > 0) part = pad(part, {margin, margin}, {.mode = options.pad_mode});
        return unflatten(index_select(part, -1, places(n_fft, frames, hop)), -1, {n_fft, frames}) * weights;
    };
    const FftOptions down{n_fft, -2, options.normalized ? Norm::ortho : Norm::backward};
    Complex z = onesided ? rfft(framed(x.real), down) : fft(is_real ? Signal(framed(x.real)) : x.map(framed), down);
    op.end({&z.real, &z.imag});
    return z;
}

Tensor istft(const Complex& spectra, Index n_fft, const StftOptions& options) {
    Op op("istft", spectra.real, spectra.imag, options.window);
    const Index hop = options.hop_length.value_or(n_fft / 4);
    const Tensor weights = frame_window(op, n_fft, hop, options, spectra.real.dtype());
    const Shape& shape = spectra.real.shape();
    const Index bins = shape.rank() < 2 ? 0 : shape.end()[-2];
    const Index wanted = options.onesided.value_or(bins != n_fft) ? n_fft / 2 + 1 : n_fft;
    if (bins != wanted || shape.back() == 0) op.fail("needs spectra of [..., ", wanted, ", frames], not ", shape);
    const Index frames = shape.back(), covered = n_fft + (frames - 1) * hop;
    const Index start = options.center ? n_fft / 2 : 0, length = options.length.value_or(covered - 2 * start);
    if (length < 0 || length > max_elements) op.fail("the length cannot be ", length);
    const auto overlapped = [&](const Tensor& columns) {
        const Tensor flat = flatten(columns, -2), silence = pad(narrow(flat.detach(), -1, 0, 0), {0, covered});
        return slice(index_add(silence, -1, places(n_fft, frames, hop), flat), -1, start, start + length);
    };
    const Tensor cover = overlapped(broadcast_to(square(weights), {n_fft, frames}));
    require_all("istft", cover > 1e-11, "the squared windows must add up to more than 0 at each sample");
    const Tensor pieces = irfft(spectra, {n_fft, -2, options.normalized ? Norm::ortho : Norm::backward}) * weights;
    return op.result(pad(overlapped(pieces) / cover, {0, length - cover.numel()}));
}

Tensor mel_filter_bank(Index n_mels, Index n_fft, double sample_rate, const MelOptions& options) {
    const double low = options.f_min, high = options.f_max.value_or(sample_rate / 2);
    if (n_mels < 1 || n_fft < 1 || !(sample_rate > 0 && low >= 0 && low < high) || !is_floating(options.dtype))
        fail("mel_filter_bank: cannot make ", n_mels, " filters of ", options.dtype, " from ", low, " to ", high,
             " Hz, for an n_fft of ", n_fft, " at ", sample_rate, " Hz");
    // Each scale is right up to a factor. Slaney's has 15 mels up to 1 kHz, and then 27 for each factor of 6.4.
    const double growth = 15 * std::log(6.4) / 27;
    const auto mel_of = [&](double hz) {
        return !options.slaney_scale ? std::log1p(hz / 700) : hz < 1e3 ? hz / 1e3 : 1 + std::log(hz / 1e3) / growth;
    };
    const Tensor mels = unsqueeze(linspace(mel_of(low), mel_of(high), n_mels + 2, DType::f64), 1);
    const Tensor hz = options.slaney_scale ? 1e3 * where(mels < 1, mels, exp((mels - 1) * growth)) : 700 * expm1(mels);
    const Tensor left = narrow(hz, 0, 0, n_mels), peak = narrow(hz, 0, 1, n_mels), right = narrow(hz, 0, 2, n_mels);
    const Tensor bins = rfftfreq(n_fft, 1 / sample_rate, DType::f64);
    const Tensor bank = relu(minimum((bins - left) / (peak - left), (right - bins) / (right - peak)));
    return (options.slaney_norm ? bank * 2 / (right - left) : bank).to(options.dtype);
}

}  // namespace spool::fft
