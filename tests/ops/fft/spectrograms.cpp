// Windows, short-time transforms and mel filters. Their rows in the table of ops are with the other transforms'.
#include <spool/fft.hpp>

#include "support/checks.hpp"

namespace spool::testing {

TEST_CASE("fft: windows") {
    const DType f64 = DType::f64;
    CHECK(close(fft::hann_window(4, f64), tensor({0.0, 0.5, 1.0, 0.5})));
    CHECK(close(fft::hann_window(4, f64, false), tensor({0.0, 0.75, 0.75, 0.0})));
    CHECK(close(fft::hamming_window(4, f64), tensor({0.08, 0.54, 1.0, 0.54})));
    CHECK(close(fft::blackman_window(5, f64, false), tensor({0.0, 0.34, 1.0, 0.34, 0.0})));
    CHECK(close(fft::bartlett_window(5, f64), tensor({0.0, 0.4, 0.8, 0.8, 0.4})));
    CHECK(equal(fft::hann_window(1), ones({1})));
    CHECK(fft::hann_window(0).empty());
    CHECK(fails_with([] { fft::hann_window(-1); }, {"window", "-1"}));
    CHECK(fails_with([] { fft::hamming_window(4, DType::i64); }, {"window", "i64"}));
}

TEST_CASE("fft: each column of stft is the transform of one frame") {
    const Tensor x = sample({2, 3, 23}), y = sample({2, 3, 23}), window = sample({5});
    const fft::Complex z = fft::stft(x, 8, {.hop_length = 3, .window = window, .normalized = true});
    const fft::Complex two_sided = fft::stft({x, y}, 7, {.hop_length = 9, .center = false});
    REQUIRE(z.real.shape() == Shape{2, 3, 5, 8});
    REQUIRE(two_sided.real.shape() == Shape{2, 3, 7, 2});
    const Tensor padded = pad(x, {4, 4}, {.mode = PadMode::reflect});
    for (std::int64_t frame = 0; frame < 8; ++frame) {
        const fft::Complex expected = fft::rfft(narrow(padded, -1, 3 * frame, 8) * pad(window, {1, 2})) / std::sqrt(8);
        CHECK(close(select(z.real, -1, frame), expected.real));
        CHECK(close(select(z.imag, -1, frame), expected.imag));
    }
    CHECK(close(select(two_sided.imag, -1, 1), fft::fft({narrow(x, -1, 9, 7), narrow(y, -1, 9, 7)}).imag));
}

TEST_CASE("fft: istft undoes stft") {
    const Tensor x = sample({2, 50}), hann = fft::hann_window(12, DType::f64);
    const std::vector<fft::StftOptions> settings{
        {.window = hann, .length = 50},
        {.hop_length = 5, .window = hann, .pad_mode = PadMode::constant, .normalized = true},
        {.hop_length = 2, .win_length = 7, .onesided = false},
        {.hop_length = 2, .center = false}};
    for (const fft::StftOptions& options : settings)
        CHECK(close(fft::istft(fft::stft(x, 12, options), 12, options), x));
    CHECK(close(fft::istft(fft::stft(x, 9), 9, {.length = 50}), x));
    CHECK(close(fft::istft(fft::stft(x, 12, {.hop_length = 2, .center = false}), 12,
                           {.hop_length = 2, .center = false, .length = 53}),
                pad(x, {0, 3})));
}

TEST_CASE("fft: mel filters") {
    // On HTK's scale, 700 Hz lies midway between 0 and 2100 Hz.
    const Tensor triangle = tensor({{0.0, 0.5, 1.0, 0.75, 0.5, 0.25, 0.0}});
    CHECK(close(fft::mel_filter_bank(1, 12, 4200, {.dtype = DType::f64}), triangle));
    CHECK(close(fft::mel_filter_bank(1, 12, 4200, {.slaney_norm = true, .dtype = DType::f64}), triangle / 1050));
    // Slaney's is linear below 1 kHz, and geometric above.
    const auto slaney = [](std::int64_t n_fft, double rate, double low) {
        return fft::mel_filter_bank(1, n_fft, rate, {.f_min = low, .slaney_scale = true, .dtype = DType::f64});
    };
    CHECK(close(slaney(8, 1600, 0), tensor({{0.0, 0.5, 1.0, 0.5, 0.0}})));
    CHECK(close(slaney(8, 8000, 1000), tensor({{0.0, 0.0, 1.0, 0.5, 0.0}})));
    CHECK(slaney(2, 12800, 0).shape() == Shape{1, 2});
    // Between the first peak and the last, neighbours add up to 1.
    CHECK(close(slice(sum(fft::mel_filter_bank(40, 400, 16000), 0), 0, 2, 180), ones({178}), 1e-6));
}

TEST_CASE("fft: errors of spectrograms") {
    const Tensor x = ones({20});
    CHECK(fails_with([&] { fft::stft(x, 3); }, {"stft", "hop_length", "0"}));
    CHECK(fails_with([&] { fft::stft(x, 8, {.window = ones({9})}); }, {"stft", "8", "9"}));
    CHECK(fails_with([&] { fft::stft(x, 8, {.win_length = 6, .window = ones({8})}); }, {"stft", "[6]", "[8]"}));
    CHECK(fails_with([&] { fft::stft(x, 40); }, {"stft", "[20]", "too short"}));
    CHECK(fails_with([&] { fft::stft(x, 21, {.center = false}); }, {"stft", "too short"}));
    CHECK(fails_with([&] { fft::stft({x, x}, 8, {.onesided = true}); }, {"stft", "one-sided"}));
    CHECK(fails_with([&] { fft::istft(fft::stft(x, 8), 12); }, {"istft", "7, frames", "[5, 11]"}));
    CHECK(fails_with([&] { fft::istft({x, x}, 8); }, {"istft", "[20]"}));
    CHECK(fails_with([&] { fft::istft(fft::stft(x, 8), 8, {.window = fft::hann_window(8), .center = false}); },
                     {"istft", "windows"}));
    CHECK(fails_with([] { fft::mel_filter_bank(4, 16, 100, {.f_min = 60}); }, {"mel_filter_bank", "60"}));
}

}  // namespace spool::testing
