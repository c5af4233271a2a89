// Programs of other kinds than the training steps of models.cpp, each plain and through `compile`.
//
//     spool_compiled [SCALE [NAME]]
//
// prints for each the microseconds of a value with its gradients, and the milliseconds of the first compiled call. With
// a name it prints that case's program too.
#include <cmath>
#include <cstdio>
#include <spool/compile.hpp>
#include <spool/distributions.hpp>
#include <spool/spool.hpp>

#include "best_time.hpp"

using namespace spool;
using Tensors = std::vector<Tensor>;

namespace {

struct Case {
    std::string name;
    Tensors weights, data;
    /// It takes the weights and then the data.
    std::function<Tensor(const Tensors&)> loss;
};

Tensor planar_flows(const Tensors& in) {
    Tensor z = in[3], log_volume = scalar(0.0F);
    for (std::int64_t k = 0; k < in[0].size(0); ++k) {
        const Tensor h = tanh(matmul(z, in[0][k]) + in[2][k]);
        z = z + unsqueeze(h, 1) * in[1][k];
        log_volume = log_volume + log(abs(1 + (1 - square(h)) * sum(in[0][k] * in[1][k])));
    }
    return mean(0.5 * sum(square(z), 1) - log_volume);
}

Tensor total_variation(const Tensors& in) {
    const Tensor inner = slice(slice(in[0], 1, 1), 2, 1);
    const Tensor down = inner - slice(slice(in[0], 1, 0, -1), 2, 1),
                 across = inner - slice(slice(in[0], 1, 1), 2, 0, -1);
    return mean(square(in[0] - in[1])) + 0.1 * mean(sqrt(square(down) + square(across) + 1e-4));
}

Tensor ray_marching(const Tensors& in) {
    Tensor depth = zeros({in[2].size(0), 1});
    for (int step = 0; step < 12; ++step) {
        const Tensor point = depth * in[2];
        const Tensor ball = sqrt(sum(square(point - in[0]), 1, keepdim) + 1e-6) - in[1];
        depth = depth + 0.5 * minimum(ball, slice(point, 1, 1, 2) + 1);
    }
    return mean(square(depth - 1));
}

Tensor rotation_chain(const Tensors& in) {
    Tensor pose = in[1];
    for (const Tensor& angle : unbind(in[0])) {
        const Tensor c = cos(angle), s = sin(angle), zero = zeros_like(c);
        const Tensor turn = stack({c, -s, zero, zero, zero, zero + 1, -s, -c, zero}, -1);
        pose = matmul(pose, reshape(turn, in[1].shape()));
    }
    return mean(square(pose - 0.3));
}

Tensor adaptive_filter(const Tensors& in) {
    Tensor level = zeros_like(in[0]), trend = level, error = level;
    const Tensor a = sigmoid(in[0]), b = sigmoid(in[1]);
    for (const Tensor& seen : unbind(in[2])) {
        const Tensor miss = seen - level - trend;
        level = level + trend + a * miss, trend = trend + a * b * miss, error = error + abs(miss);
    }
    return mean(error);
}

Tensor bayesian_regression(const Tensors& in) {
    const distributions::Normal prior(zeros_like(in[0]), ones_like(in[0])), noise(matmul(in[2], in[0]), exp(in[1]));
    return -sum(prior.log_prob(in[0])) - sum(noise.log_prob(in[3]));
}

std::vector<Case> cases(double scale) {
    const auto n = [scale](double usual) { return std::max<std::int64_t>(2, std::llround(usual * scale)); };
    const std::int64_t side = std::llround(150 * std::sqrt(scale));
    return {
        {"planar flows", {randn({8, 2}) * 0.3, randn({8, 2}) * 0.3, randn({8})}, {randn({n(500), 2})}, planar_flows},
        {"total variation", {rand({3, side, side})}, {rand({3, side, side})}, total_variation},
        {"ray marching", {randn({3}), rand({1})}, {randn({n(3000), 3}) * 0.5}, ray_marching},
        {"rotation chain", {randn({7, n(200)})}, {randn({n(200), 3, 3})}, rotation_chain},
        {"one rotation chain", {randn({n(30)})}, {randn({3, 3})}, rotation_chain},
        {"adaptive filter", {randn({24}), randn({24})}, {randn({n(150), 24})}, adaptive_filter},
        {"regression", {randn({10}), randn({1})}, {randn({n(700), 10}), randn({n(700)})}, bayesian_regression}};
}

}  // namespace

int main(int argc, char** argv) {
    set_num_threads(1);
    std::printf("%-20s %10s %10s %7s %10s\n", "case", "plain us", "compiled", "ratio", "first ms");
    for (const Case& each : cases(argc > 1 ? std::stod(argv[1]) : 1)) {
        if (argc > 2 && each.name != argv[2]) continue;
        Tensors weights, inputs;
        for (const Tensor& weight : each.weights) weights.push_back(inputs.emplace_back(variable(weight)));
        inputs.insert(inputs.end(), each.data.begin(), each.data.end());
        const auto fast = compile(each.loss);
        const auto start = std::chrono::steady_clock::now();
        const Tensor gradient = grad(fast(inputs), weights)[0];
        const std::chrono::duration<double, std::milli> first = std::chrono::steady_clock::now() - start;
        const Tensor expected = grad(each.loss(inputs), weights)[0];
        if (!allclose(gradient, expected, {.atol = 1e-3 * amax(abs(expected)).item()}))
            return std::puts("the gradients differ"), 1;
        const double plain = microseconds([&] { grad(each.loss(inputs), weights); });
        const double compiled = microseconds([&] { grad(fast(inputs), weights); });
        std::printf("%-20s %10.1f %10.1f %7.2f %10.1f %s\n", each.name.c_str(), plain, compiled, plain / compiled,
                    first.count(), fast.report().obstacle.c_str());
        if (argc > 2) std::fputs(fast.program().c_str(), stdout);
    }
}
