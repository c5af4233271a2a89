#include "support/checks.hpp"

#include <algorithm>
#include <cmath>

namespace spool::testing {

Tensor sample(const Shape& shape, double low, double high) { return rand(shape, DType::f64) * (high - low) + low; }

Tensor counting(const Shape& shape) { return reshape(arange(shape.numel()), shape); }

Tensor strided(const Tensor& x) {
    Dims reversed;
    for (std::int64_t dim = x.dim() - 1; dim >= 0; --dim) reversed.push_back(dim);
    const Tensor flipped = permute(x.detach(), reversed);
    return permute(select(stack({full_like(flipped, 77), flipped}, -1), -1, 1), reversed);
}

Tensors transformed(Tensors inputs, const std::function<Tensor(const Tensor&)>& transform) {
    std::ranges::transform(inputs, inputs.begin(), transform);
    return inputs;
}

Tensor joined(const Tensors& outputs) {
    return cat(transformed(outputs, [](const Tensor& output) { return flatten(output); }));
}

bool close(const Tensor& actual, const Tensor& expected, double tolerance) {
    double largest = 1;
    for (const double value : expected.to_vector<double>()) {
        if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
    }
    return actual.shape() == expected.shape() &&
           allclose(actual, expected, {.rtol = 0, .atol = tolerance * largest, .equal_nan = true});
}

std::string error_of(const std::function<void()>& action) {
    try {
        action();
    } catch (const Error& error) {
        return error.what();
    }
    return "";
}

bool fails_with(const std::function<void()>& action, const std::vector<std::string>& words) {
    const std::string message = error_of(action);
    const auto found = [&](const std::string& word) { return message.find(word) != std::string::npos; };
    if (!message.empty() && std::ranges::all_of(words, found)) return true;
    MESSAGE("the error was: \"", message, "\"");
    return false;
}

void on_each_instruction_set(const std::function<void()>& action) {
    struct Restore {
        ~Restore() { set_instruction_set(instruction_sets().front()); }
    };
    const Restore restore;
    for (const std::string& name : instruction_sets()) {
        INFO("instruction set ", name);
        set_instruction_set(name);
        action();
    }
}

void check_reproducible(const std::function<Tensor()>& compute) {
    const auto bits = [&] {
        manual_seed(1);
        const std::vector<double> values = compute().to_vector<double>();
        return std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double));
    };
    const int threads = num_threads();
    set_num_threads(1);
    const std::string expected = bits();
    for (const int count : {2, 7}) {
        set_num_threads(count);
        CHECK_MESSAGE((bits() == expected), "on ", count, " threads");
    }
    set_num_threads(threads);
    if (std::ranges::count(instruction_sets(), "AVX2") > 0) {
        set_instruction_set("AVX2");
        CHECK_MESSAGE((bits() == expected), "on AVX2");
        set_instruction_set(instruction_sets().front());
    }
}

}  // namespace spool::testing
