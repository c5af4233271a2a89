// Complex tensors, Fourier transforms and spectrograms, with PyTorch's conventions. Any length takes O(n log n).
//
//     const Tensor smooth = fft::irfft(fft::rfft(x) * gain, {.n = x.size(-1)});
#pragma once

#include <spool/ops/arithmetic.hpp>
#include <spool/ops/math.hpp>
#include <spool/ops/products.hpp>
#include <spool/ops/rearrange.hpp>
#include <spool/ops/subscripts.hpp>

namespace spool::fft {

/// Two tensors of one shape and type. Their arithmetic is composed of real ops, so every transform works on it.
struct Complex {
    Tensor real;  ///< The real part.
    Tensor imag;  ///< The imaginary part.

    /// Applies a linear function with real coefficients, such as a view or a sum, to both parts.
    [[nodiscard]] Complex map(const auto& function) const { return {function(real), function(imag)}; }
    /// With another real part, whose shape and type the imaginary one takes on.
    [[nodiscard]] Complex with_real(const Tensor& x) const { return {x, broadcast_to(imag.to(x.dtype()), x.shape())}; }
    /// A part, by the rules for a tensor.
    [[nodiscard]] Complex operator[](const indexing::Subscript& part) const { return {real[part], imag[part]}; }
};

inline Tensor abs(const Complex& z) { return hypot(z.real, z.imag); }       ///< The magnitude. Its gradient at 0 is 0.
inline Tensor angle(const Complex& z) { return atan2(z.imag, z.real); }     ///< The phase, from -π to π, likewise.
inline Complex conj(const Complex& z) { return {z.real, -z.imag}; }         ///< The conjugate.
inline Complex times_i(Complex z) { return {-std::move(z.imag), z.real}; }  ///< The product with i.
/// The numbers with these magnitudes and phases, which broadcast.
inline Complex polar(const Operand& size, const Tensor& phase) { return {size * cos(phase), size * sin(phase)}; }
/// e to the power of `z`.
inline Complex exp(const Complex& z) { return polar(spool::exp(z.real), z.imag); }

/// The sum. In all arithmetic, either side may be a real tensor or a number, and the two broadcast and promote.
inline Complex operator+(const Complex& a, const Complex& b) { return {a.real + b.real, a.imag + b.imag}; }
inline Complex operator+(const Complex& a, const Operand& b) { return a.with_real(a.real + b); }
inline Complex operator+(const Operand& a, const Complex& b) { return b + a; }
/// The negative, and the difference.
inline Complex operator-(const Complex& z) { return {-z.real, -z.imag}; }
inline Complex operator-(const Complex& a, const Complex& b) { return {a.real - b.real, a.imag - b.imag}; }
inline Complex operator-(const Operand& a, const Complex& b) { return -b + a; }
inline Complex operator-(const Complex& a, const Operand& b) { return a.with_real(a.real - b); }
/// The product, element by element.
inline Complex operator*(const Complex& a, const Operand& b) { return {a.real * b, a.imag * b}; }
inline Complex operator*(const Operand& a, const Complex& b) { return b * a; }
inline Complex operator*(const Complex& a, const Complex& b) { return a.real * b + times_i(a.imag * b); }
/// The quotient. It does not square the divisor, which might overflow.
inline Complex operator/(const Complex& a, const Operand& b) { return {a.real / b, a.imag / b}; }
inline Complex operator/(const Complex& a, const Complex& b) { return a * (conj(b) / abs(b)) / abs(b); }
inline Complex operator/(const Operand& a, const Complex& b) { return a * (conj(b) / abs(b)) / abs(b); }

/// The matrix product. Either factor may be real.
inline Complex matmul(const Complex& a, const Tensor& b) { return {matmul(a.real, b), matmul(a.imag, b)}; }
inline Complex matmul(const Tensor& a, const Complex& b) { return {matmul(a, b.real), matmul(a, b.imag)}; }
inline Complex matmul(const Complex& a, const Complex& b) { return matmul(a.real, b) + times_i(matmul(a.imag, b)); }

/// Prints both parts.
std::ostream& operator<<(std::ostream& out, const Complex& z);

/// What a transform takes: a real tensor, a `Complex`, or its two parts in braces.
struct Signal : Complex {
    Signal(const Tensor& real_part, const Tensor& imag_part = {}) : Complex{real_part, imag_part} {}
    Signal(const Complex& z) : Complex(z) {}
};

/// Which direction is divided by the length. With `ortho`, both are divided by its root.
enum class Norm : std::uint8_t { backward, ortho, forward };

/// The options of a transform along one dimension.
struct FftOptions {
    std::optional<std::int64_t> n{};  ///< The signal's length. The input is cut, or padded with zeros, to fit.
    std::int64_t dim = -1;            ///< The dimension.
    Norm norm = Norm::backward;       ///< The scaling.
};

Complex fft(const Signal& x, const FftOptions& options = {});   ///< The discrete Fourier transform.
Complex ifft(const Signal& x, const FftOptions& options = {});  ///< Its inverse.
Complex rfft(const Tensor& x, const FftOptions& options = {});  ///< The first n / 2 + 1 bins, which fix the others.
Tensor irfft(const Signal& x, const FftOptions& options = {});  ///< Its inverse. An odd length needs `n`.

/// The options of a transform along several dimensions.
struct FftnOptions {
    Shape s{};                   ///< The signal's length along each of them, or -1 for its default.
    Dims dim{};                  ///< By default the last two for `fft2`, and for `fftn` as many as `s` has, or all.
    Norm norm = Norm::backward;  ///< The scaling.
};

Complex fft2(const Signal& x, const FftnOptions& options = {});   ///< `fft` along two dimensions.
Complex ifft2(const Signal& x, const FftnOptions& options = {});  ///< Its inverse.
Complex rfft2(const Tensor& x, const FftnOptions& options = {});  ///< The same with half of the last dimension.
Tensor irfft2(const Signal& x, const FftnOptions& options = {});  ///< Its inverse.
Complex fftn(const Signal& x, const FftnOptions& options = {});   ///< `fft` along any number of dimensions.
Complex ifftn(const Signal& x, const FftnOptions& options = {});  ///< Its inverse.
Complex rfftn(const Tensor& x, const FftnOptions& options = {});  ///< The same with half of the last dimension.
Tensor irfftn(const Signal& x, const FftnOptions& options = {});  ///< Its inverse.

/// Moves the frequency zero to the middle of `dims`, by default of all.
Tensor fftshift(const Tensor& x, const Dims& dims = {});
inline Complex fftshift(const Complex& z, const Dims& d = {}) { return {fftshift(z.real, d), fftshift(z.imag, d)}; }
/// Moves it back.
Tensor ifftshift(const Tensor& x, const Dims& dims = {});
inline Complex ifftshift(const Complex& z, const Dims& d = {}) { return {ifftshift(z.real, d), ifftshift(z.imag, d)}; }

Tensor fftfreq(std::int64_t n, double d = 1, DType dtype = DType::f32);   ///< Of each bin, for samples `d` apart.
Tensor rfftfreq(std::int64_t n, double d = 1, DType dtype = DType::f32);  ///< The same for `rfft`.

/// A raised cosine. A periodic window suits `stft`: it is the symmetric one of `n + 1` points, without the last.
Tensor hann_window(std::int64_t n, DType dtype = DType::f32, bool periodic = true);
Tensor hamming_window(std::int64_t n, DType dtype = DType::f32, bool periodic = true);   ///< One that ends at 0.08.
Tensor blackman_window(std::int64_t n, DType dtype = DType::f32, bool periodic = true);  ///< A sum of two cosines.
Tensor bartlett_window(std::int64_t n, DType dtype = DType::f32, bool periodic = true);  ///< A triangle.

/// The options of `stft` and `istft`.
struct StftOptions {
    std::optional<std::int64_t> hop_length{};  ///< From one frame to the next. By default a quarter of `n_fft`.
    std::optional<std::int64_t> win_length{};  ///< By default that of `window`, or else `n_fft`.
    Tensor window{};                           ///< By default ones. A short one lies in the middle of the frame.
    bool center = true;                        ///< Pads both ends, so that frame `t` lies around `t * hop_length`.
    PadMode pad_mode = PadMode::reflect;       ///< What that padding holds.
    bool normalized = false;                   ///< Divides the spectra by the root of `n_fft`.
    std::optional<bool> onesided{};            ///< Keeps `n_fft / 2 + 1` bins. By default for a real signal.
    std::optional<std::int64_t> length{};      ///< For `istft`: the signal's length.
};

/// The spectra of frames of `n_fft` samples: [..., samples] gives [..., bins, frames].
Complex stft(const Signal& x, std::int64_t n_fft, const StftOptions& options = {});
/// The real signal whose spectra come closest to these. Throws if the windows leave a gap.
Tensor istft(const Complex& spectra, std::int64_t n_fft, const StftOptions& options = {});

/// The options of `mel_filter_bank`.
struct MelOptions {
    double f_min = 0;               ///< Where the first filter starts, in Hz.
    std::optional<double> f_max{};  ///< Where the last ends. By default at half the sample rate.
    bool slaney_scale = false;      ///< A scale that is linear below 1 kHz, in place of HTK's.
    bool slaney_norm = false;       ///< Gives each filter the area 1, in place of the height 1.
    DType dtype = DType::f32;       ///< The result's type.
};

/// Triangular filters as [n_mels, n_fft / 2 + 1], so `matmul(bank, power)` is a mel spectrogram.
Tensor mel_filter_bank(std::int64_t n_mels, std::int64_t n_fft, double sample_rate, const MelOptions& options = {});

}  // namespace spool::fft
