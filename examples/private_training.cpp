// Trains a classifier with differential privacy: each sample's gradient is clipped, and noise covers what is left of
// it. The noise comes from Spool's generator, which is not a cryptographic one, so this shows the method and protects
// nobody.
#include <cmath>
#include <cstdio>
#include <spool/spool.hpp>

using namespace spool;

namespace {

constexpr std::int64_t samples = 2000;
constexpr int steps = 100;
constexpr double max_norm = 1;
constexpr double noise_multiplier = 15;
constexpr double delta = 1e-5;

/// Whether points of the plane lie outside a circle that holds half of them.
Tensor labels_of(const Tensor& points) { return (sum(square(points), 1) > 2 * std::log(2.0)).to(DType::i64); }

/// The sum of the samples' gradients, each scaled down to `max_norm` over all parameters together.
NamedTensors clipped_sum(nn::Sequential& net, const Tensor& x, const Tensor& y) {
    const auto loss = [&](const std::vector<Tensor>& batch) { return cross_entropy(net(batch[0]), batch[1]); };
    const NamedTensors each = nn::per_sample_gradients(net, loss, {x, y});
    Tensor squares = zeros({x.size(0)});
    for (const auto& [name, gradients] : each) squares += sum(square(flatten(gradients, 1)), 1);
    const Tensor factors = minimum(max_norm / sqrt(squares), 1);
    NamedTensors total;
    for (const auto& [name, gradients] : each) {
        total.add(name, reshape(matmul(factors, flatten(gradients, 1)), select(gradients, 0, 0).shape()));
    }
    return total;
}

/// How far the sum moves when a sample that is far out and wrongly labelled joins. Privacy rests on this bound.
double influence_of_an_outlier(nn::Sequential& net, const Tensor& x, const Tensor& y) {
    const NamedTensors with = clipped_sum(net, cat({x, full({1, 2}, 50)}), cat({y, tensor({0})}));
    double squares = 0;
    for (const auto& [name, without] : clipped_sum(net, x, y)) squares += sum(square(with.at(name) - without)).item();
    return std::sqrt(squares);
}

}  // namespace

int main() {
    manual_seed(1);
    const Tensor x = randn({samples, 2});
    const Tensor y = labels_of(x);
    nn::Sequential net{nn::Linear(2, 16), nn::ReLU(), nn::Linear(16, 2)};
    optim::Adam optimizer(net.parameters(), {.lr = 0.03});
    for (int step = 0; step < steps; ++step) {
        for (const auto& [name, total] : clipped_sum(net, x, y)) {
            net.parameters().at(name).set_grad((total + noise_multiplier * max_norm * randn_like(total)) / samples);
        }
        optimizer.step();
    }

    // Each step is a Gaussian mechanism on the whole data. Their costs add up in zero-concentrated privacy.
    const double rho = steps / (2 * noise_multiplier * noise_multiplier);
    const double influence = influence_of_an_outlier(net, x, y);
    const Tensor unseen = randn({samples, 2});
    const double accuracy = mean((argmax(net(unseen), 1) == labels_of(unseen)).to(DType::f64)).item();
    std::printf("epsilon %.2f at delta %g\n", rho + 2 * std::sqrt(-rho * std::log(delta)), delta);
    std::printf("an outlier moves the clipped sum by %.3f, of at most %g\n", influence, max_norm);
    std::printf("test accuracy %.3f\n", accuracy);
    return influence <= max_norm * 1.001 && accuracy > 0.9 ? 0 : 1;
}
