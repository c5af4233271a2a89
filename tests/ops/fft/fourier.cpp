// Fourier transforms against the sums that define them, and complex pairs against std::complex.
#include <complex>
#include <numbers>
#include <spool/fft.hpp>
#include <sstream>

#include "support/checks.hpp"

namespace spool::testing {
namespace {

using fft::Complex;

Tensor both(const Complex& z) { return stack({z.real, z.imag}); }
Complex complex_sample(const Shape& shape) { return {sample(shape), sample(shape)}; }

/// By a matrix of roots of unity, along `dim`, which is first cut or padded to `n`.
Complex by_definition(const Complex& z, std::int64_t dim, std::int64_t n, double sign = -1) {
    const Tensor turns = remainder(outer(arange(n), arange(n)), n).to(DType::f64) * (2 * std::numbers::pi / n);
    const Complex rows = z.map([&](const Tensor& x) { return pad(transpose(x, dim, -1), {0, n - x.size(dim)}); });
    const Tensor c = cos(turns), s = sign * sin(turns);
    return {transpose(matmul(rows.real, c) - matmul(rows.imag, s), dim, -1),
            transpose(matmul(rows.real, s) + matmul(rows.imag, c), dim, -1)};
}

}  // namespace

TEST_CASE("fft: the table of ops") {
    const Tensor x = sample({2, 6}), y = sample({2, 6}), cube = sample({2, 3, 2}), other = sample({2, 3, 2});
    check_ops({
        {"fft", {x, y}, [](In in) { return both(fft::fft({in[0], in[1]})); }},
        {"fft of a real signal, padded to a prime", {x}, [](In in) { return both(fft::fft(in[0], {11, 0})); }},
        {"ifft, cut", {x, y}, [](In in) { return both(fft::ifft({in[0], in[1]}, {4, 1, fft::Norm::ortho})); }},
        {"rfft", {x}, [](In in) { return both(fft::rfft(in[0])); }},
        {"the imaginary part of rfft", {sample({5})}, [](In in) { return fft::rfft(in[0]).imag; }},
        {"irfft", {x, y}, [](In in) { return fft::irfft({in[0], in[1]}); }},
        {"irfft of real bins", {x}, [](In in) { return fft::irfft(in[0], {.n = 7}); }},
        {"fft2", {x, y}, [](In in) { return both(fft::fft2({in[0], in[1]})); }},
        {"ifft2", {x, y}, [](In in) { return both(fft::ifft2({in[0], in[1]})); }},
        {"rfft2", {cube}, [](In in) { return both(fft::rfft2(in[0])); }},
        {"irfft2", {cube, other}, [](In in) { return fft::irfft2({in[0], in[1]}); }},
        {"fftn", {cube}, [](In in) { return both(fft::fftn(in[0])); }},
        {"ifftn", {cube, other}, [](In in) { return both(fft::ifftn({in[0], in[1]}, {.dim = {2, 0}})); }},
        {"rfftn", {cube}, [](In in) { return both(fft::rfftn(in[0], {.s = {2, 5}})); }},
        {"irfftn", {cube, other}, [](In in) { return fft::irfftn({in[0], in[1]}, {.s = {2, -1, 3}}); }},
        {"fftshift", {cube}, [](In in) { return fft::fftshift(in[0]); }},
        {"ifftshift", {cube}, [](In in) { return fft::ifftshift(in[0], 1); }},
        {"stft", {x, sample({3})}, [](In in) { return both(fft::stft(in[0], 4, {.hop_length = 2, .window = in[1]})); }},
        {"istft",
         {cube, other, sample({4}, 0.5, 1)},
         [](In in) { return fft::istft({in[0], in[1]}, 4, {.hop_length = 3, .window = in[2]}); }},
        {"abs and angle", {x, y}, [](In in) { return abs(Complex{in[0], in[1]}) + angle(Complex{in[0], in[1]}); }},
        {"polar, exp and a quotient",
         {x, y},
         [](In in) { return both(times_i(fft::polar(in[0], in[1])) / conj(exp(Complex{in[0], in[1]}))); }},
        {"a complex matmul",
         {x, y},
         [](In in) { return both(matmul(Complex{in[0], in[1]}, Complex{transpose(in[1]), transpose(in[0])})); }},
    });
}

TEST_CASE("fft: every small length, and some of each larger kind, on each instruction set") {
    std::vector<std::int64_t> lengths{64, 105, 127, 143, 256, 343, 360};
    for (std::int64_t n = 1; n <= 40; ++n) lengths.push_back(n);
    for (const std::int64_t n : lengths) {
        INFO("length ", n);
        const Complex z = complex_sample({n % 5 * 9 + 1, n});
        const Tensor expected = both(by_definition(z, 1, n));
        const Complex narrow = z.map([](const Tensor& x) { return x.to(DType::f32); });
        on_each_instruction_set([&] {
            CHECK(close(both(fft::fft(z)), expected, 1e-14));
            CHECK(close(both(fft::fft(narrow)).to(DType::f64), expected, 1e-6));
            const Complex columns = z.map([](const Tensor& x) { return repeat(transpose(x), {2, 1, 1}); });
            CHECK(close(transpose(both(fft::fft(columns, {.dim = 1})[1])), expected, 1e-14));
        });
        CHECK(close(both(fft::ifft(z)), both(by_definition(z, 1, n, 1)) / n, 1e-14));
        const Complex half = fft::rfft(z.real);
        CHECK(close(both(half), slice(both(by_definition({z.real, 0 * z.real}, 1, n)), -1, 0, n / 2 + 1), 1e-14));
        CHECK(close(fft::irfft(half, {.n = n}), z.real, 1e-14));
    }
}

TEST_CASE("fft: a long signal, smooth or prime, of two tones") {
    for (const std::int64_t n : {1 << 16, 3 * 5 * 7 * 7 * 32, 100003}) {
        const auto tone = [&](std::int64_t bin) {
            return fft::polar(1, remainder(arange(n) * bin, n).to(DType::f64) * (2 * std::numbers::pi / n));
        };
        Tensor expected = zeros({2, n}, DType::f64);
        expected.set({0, 17}, 1), expected.set({0, n - 4321}, 3);
        CHECK(close(both(fft::fft(tone(17) + 3 * tone(n - 4321), {.norm = fft::Norm::forward})), expected, 1e-14));
    }
}

TEST_CASE("fft: lengths, dimensions and norms") {
    const Complex z = complex_sample({3, 4, 5});
    CHECK(close(both(fft::fft(z, {7, 0})), both(by_definition(z, 0, 7))));
    CHECK(close(both(fft::fft(z, {3, -2, fft::Norm::ortho})), both(by_definition(z, 1, 3)) / std::sqrt(3)));
    CHECK(close(both(fft::ifft(z, {.norm = fft::Norm::forward})), both(by_definition(z, 2, 5, 1))));
    const Complex plane = by_definition(by_definition(z, 2, 5), 1, 4);
    CHECK(close(both(fft::fft2(z)), both(plane)));
    CHECK(close(both(fft::fftn(z)), both(by_definition(plane, 0, 3))));
    CHECK(close(both(fft::fftn(z, {.s = {-1, 5}})), both(plane)));
    CHECK(close(both(fft::ifft2(plane)), both(z)));
    CHECK(close(both(fft::ifftn(fft::fftn(z))), both(z)));
    CHECK(close(both(fft::rfftn(z.real, {.dim = {2, 1}})), slice(both(fft::fft2(z.real)), 2, 0, 3)));
    CHECK(close(fft::irfftn(fft::rfftn(z.real), {.s = {3, 4, 5}}), z.real));
    CHECK(fft::irfft2(z).shape() == Shape{3, 4, 8});
    // The imaginary parts of the first bin and of the middle one have no real signal.
    CHECK(close(fft::irfft({tensor({4.0, 0.0, 8.0}), tensor({5.0, 0.0, 7.0})}), tensor({3.0, -1.0, 3.0, -1.0})));
    CHECK(fft::rfft(arange(4)).real.dtype() == DType::f32);
    CHECK(fft::fft({ones({2}), ones({2}, DType::f64)}).real.dtype() == DType::f64);
    CHECK(fft::rfft(zeros({0, 6})).imag.shape() == Shape{0, 4});
    CHECK(equal(both(fft::fft(zeros({0}), {.n = 2})), zeros({2, 2})));
    CHECK(angle(fft::rfft(-ones({22}, DType::f64))).at({0}) == std::numbers::pi);
}

TEST_CASE("fft: a signal's bits depend on neither its neighbours, the threads nor the vectors' width") {
    for (const std::int64_t n : {60, 61}) {
        Tensor x = sample({700, n}).to(DType::f32);
        check_reproducible([&] { return both(fft::rfft(x)); });
        x.set({4, 0}, not_a_number);
        CHECK(equal(both(fft::rfft(x)[5]), both(fft::rfft(x[5]))));
    }
}

TEST_CASE("fft: frequencies and shifts") {
    CHECK(close(fft::fftfreq(5, 0.5, DType::f64), tensor({0.0, 0.4, 0.8, -0.8, -0.4})));
    CHECK(equal(fft::fftfreq(4), tensor({0.f, 0.25f, -0.5f, -0.25f})));
    CHECK(equal(fft::rfftfreq(4), tensor({0.f, 0.25f, 0.5f})));
    CHECK(equal(fft::fftshift(tensor({{0, 1, 2}, {3, 4, 5}})), tensor({{5, 3, 4}, {2, 0, 1}})));
    CHECK(equal(fft::ifftshift(tensor({{0, 1, 2}, {3, 4, 5}}), -1), tensor({{1, 2, 0}, {4, 5, 3}})));
    const Complex z = complex_sample({5});
    CHECK(equal(both(fft::ifftshift(fft::fftshift(z))), both(z)));
}

TEST_CASE("fft: complex arithmetic is that of std::complex") {
    const std::complex<double> u(0.3, -1.2), v(-2, 0.7);
    const auto pair = [](std::complex<double> z) { return Complex{scalar(z.real()), scalar(z.imag())}; };
    const Complex a = pair(u), b = pair(v);
    const std::pair<Complex, std::complex<double>> cases[] = {{a + b, u + v},
                                                              {a - b, u - v},
                                                              {a * b, u * v},
                                                              {a / b, u / v},
                                                              {a + 2, u + 2.0},
                                                              {a - 2, u - 2.0},
                                                              {a * 2, u * 2.0},
                                                              {a / 2, u / 2.0},
                                                              {2 + a, 2.0 + u},
                                                              {2 - a, 2.0 - u},
                                                              {2 * a, 2.0 * u},
                                                              {2 / a, 2.0 / u},
                                                              {-a, -u},
                                                              {exp(a), exp(u)},
                                                              {conj(a), conj(u)},
                                                              {b.real - a, v.real() - u},
                                                              {a * 1e300 / (b * 1e300), u / v},
                                                              {fft::polar(2, a.real), std::polar(2.0, u.real())}};
    for (const auto& [actual, expected] : cases) CHECK(close(both(actual), both(pair(expected)), 1e-14));
    CHECK(angle(b).item() == doctest::Approx(std::arg(v)));

    const Complex wide = Complex{ones({3}), ones({3})} + zeros({2, 1}, DType::f64);
    CHECK(equal(wide.imag, ones({2, 3}, DType::f64)));
    CHECK(wide.imag.dtype() == DType::f64);
    CHECK(wide[{indexing::Slice(), 0}].imag.shape() == Shape{2});
    const Complex m = complex_sample({2, 2}), w = complex_sample({2});
    CHECK(close(both(matmul(m, w)), sum(both(m * w), -1)));
    CHECK(close(both(matmul(m, w.real)), sum(both(m * w.real), -1)));
    CHECK(close(both(matmul(m.real, w)), sum(both(m.real * w), -1)));

    const Complex origin{variable(scalar(0.0)), variable(scalar(0.0))};
    CHECK(equal(stack(grad(abs(origin) + angle(origin), {origin.real, origin.imag})), tensor({0.0, 0.0})));
    std::ostringstream printed, parts;
    printed << a;
    parts << a.real << "\n+ i * " << a.imag;
    CHECK(printed.str() == parts.str());
}

TEST_CASE("fft: errors") {
    CHECK(fails_with([] { fft::fft(scalar(1.0)); }, {"fft", "dimension"}));
    CHECK(fails_with([] { fft::rfft(ones({3}), {.n = -1}); }, {"rfft", "-1"}));
    CHECK(fails_with([] { fft::rfft(ones({3, 0})); }, {"rfft", "length 0", "[3, 0]"}));
    CHECK(fails_with([] { fft::irfft(ones({1})); }, {"irfft", "length 0"}));
    CHECK(fails_with([] { fft::ifft({ones({3}), ones({2})}); }, {"ifft", "[3]", "[2]"}));
    CHECK(fails_with([] { fft::fft2(ones({3})); }, {"fft2", "[3]"}));
    CHECK(fails_with([] { fft::fftn(ones({3, 3}), {.dim = {1, -1}}); }, {"fftn"}));
    CHECK(fails_with([] { fft::fftn(ones({3, 3}), {.s = {2, 2}, .dim = 1}); }, {"fftn", "[2, 2]", "[1]"}));
    CHECK(fails_with([] { fft::fftshift(ones({3}), 1); }, {"fftshift"}));
    CHECK(fails_with([] { fft::fftfreq(0); }, {"fftfreq", "0"}));
}

}  // namespace spool::testing
