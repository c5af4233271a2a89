// Fails unless a small CNN learns.
#include <iostream>
#include <spool/spool.hpp>

using namespace spool;

int main() {
    manual_seed(0);
    const Tensor images = randn({32, 2, 6, 6});
    const Tensor labels = argmax(mean(images, {2, 3}), 1);
    nn::Sequential net{nn::Conv2d(2, 8, 3, {.padding = 1}), nn::GELU(), nn::Flatten(), nn::Linear(288, 2)};
    optim::AdamW optimizer(net.parameters(), {.lr = 0.01});
    double loss = 0;
    for (int step = 0; step < 30; ++step)
        loss = optimizer.step([&] { return cross_entropy(net(images), labels); }).item();
    std::cout << "loss " << loss << " on " << instruction_sets()[0] << '\n';
    return loss < 0.01 ? 0 : 1;
}
