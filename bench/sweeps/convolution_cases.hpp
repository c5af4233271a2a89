// What both sides of the convolution sweep share: the shapes, the numbers, the clock and the output.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <string_view>
#include <vector>

namespace sweep {

/// A square convolution with a bias, padded by half its kernel.
struct Case {
    const char* name;
    std::int64_t batch, in_channels, out_channels, size, kernel, stride, groups;

    [[nodiscard]] std::int64_t padding() const { return kernel / 2; }
    [[nodiscard]] std::int64_t out_size() const { return (size + 2 * padding() - kernel) / stride + 1; }
    [[nodiscard]] std::vector<std::int64_t> input() const { return {batch, in_channels, size, size}; }
    [[nodiscard]] std::vector<std::int64_t> weight() const {
        return {out_channels, in_channels / groups, kernel, kernel};
    }
    [[nodiscard]] std::vector<std::int64_t> output() const { return {batch, out_channels, out_size(), out_size()}; }
};

inline constexpr Case cases[] = {
    {"7x7/2, 3 to 64, 64x64", 32, 3, 64, 64, 7, 2, 1},     {"5x5, 6 to 16, 14x14", 32, 6, 16, 14, 5, 1, 1},
    {"3x3/2, 64 to 128, 16x16", 32, 64, 128, 16, 3, 2, 1}, {"3x3, 256 to 256, 4x4", 32, 256, 256, 4, 3, 1, 1},
    {"1x1, 96 to 24, 16x16", 32, 96, 24, 16, 1, 1, 1},     {"depthwise 3x3, 96, 16x16", 32, 96, 96, 16, 3, 1, 96},
    {"3x3, 1 to 32, 28x28", 32, 1, 32, 28, 3, 1, 1},       {"3x3, 32 to 64, 14x14", 32, 32, 64, 14, 3, 1, 1},
};

/// Reproducible values in [-1, 1).
inline std::vector<double> numbers(const std::vector<std::int64_t>& shape) {
    std::size_t count = 1;
    for (const std::int64_t size : shape) count *= static_cast<std::size_t>(size);
    std::vector<double> values(count);
    std::uint64_t state = count;
    for (double& value : values) {
        state = state * 6364136223846793005ULL + 1442695040888963407ULL;
        value = static_cast<double>(state >> 40) / (1 << 23) - 1;
    }
    return values;
}

struct Settings {
    int threads;
    bool f64;
    std::string_view variant;  ///< Spool's instruction set, or libtorch's layout. Empty for the default.
};

struct Passes {
    std::function<void()> forward;
    /// Computes the gradients of the input, the weight and the bias for the last `forward`.
    std::function<void()> backward;
    /// The sum of the norms of the output and the gradients, to show that both sides compute the same.
    std::function<double()> checksum;
};

inline double microseconds_of(const std::function<void()>& action) {
    const auto start = std::chrono::steady_clock::now();
    action();
    return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
}

inline double median(std::vector<double> values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
}

/// Usage: PROGRAM THREADS SECONDS f32|f64 [VARIANT].
/// Prints for each case, between tabs: its name, the median microseconds forward and backward, and the checksum.
inline int run(int argc, char** argv, Passes (*prepare)(const Case&, const Settings&)) {
    if (argc < 4) {
        std::fprintf(stderr, "usage: %s THREADS SECONDS f32|f64 [VARIANT]\n", argv[0]);
        return 2;
    }
    const Settings settings{std::atoi(argv[1]), std::string_view(argv[3]) == "f64", argc > 4 ? argv[4] : ""};
    const double budget = std::atof(argv[2]) * 1e6;
    for (const Case& each : cases) {
        const Passes passes = prepare(each, settings);
        for (int warm_up = 0; warm_up < 2; ++warm_up) {
            passes.forward();
            passes.backward();
        }
        std::vector<double> forward;
        std::vector<double> backward;
        for (double spent = 0; spent < budget || forward.size() < 3; spent += forward.back() + backward.back()) {
            forward.push_back(microseconds_of(passes.forward));
            backward.push_back(microseconds_of(passes.backward));
        }
        std::printf("%s\t%.1f\t%.1f\t%.7g\n", each.name, median(forward), median(backward), passes.checksum());
    }
    return 0;
}

}  // namespace sweep
