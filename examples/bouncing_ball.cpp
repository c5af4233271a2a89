// Trains a network through a simulator with events. The network is told where and when a ball should hit the floor for
// the third time, and gives the velocity to throw it with. No right answers are known: the loss is how far the
// simulated ball misses. The last line gives the largest miss on new targets, in metres or seconds.
#include <array>
#include <iostream>
#include <spool/scalars.hpp>
#include <spool/spool.hpp>
#include <vector>

using namespace spool;

namespace {

constexpr double gravity = 9.81;
constexpr double drag = 0.03;
constexpr double restitution = 0.8;
constexpr double grip = 0.1;  // The share of its forward speed that the ball loses at a bounce.

/// The place and the time of the third bounce. It is plain C++, and runs on `double` too.
template <class T>
std::array<T, 2> throw_ball(T vx, T vy) {
    using std::hypot, std::sqrt;
    T x = 0, y = 1, time = 0;
    for (int bounces = 0; bounces < 3;) {
        const T resistance = drag * hypot(vx, vy);
        const T ax = -resistance * vx, ay = -resistance * vy - gravity;

        // A step that would end below the floor ends on it. Its length then depends on the throw, and that carries the
        // derivative of the event's time. A bounce at the end of a whole step would give a wrong gradient.
        T step = 0.02;
        const bool lands = y + step * (vy + step * ay / 2) < 0;
        if (lands) step = 2 * y / (sqrt(vy * vy - 2 * ay * y) - vy);

        x += step * (vx + step * ax / 2);
        y += step * (vy + step * ay / 2);
        vx += step * ax;
        vy += step * ay;
        time += step;
        if (lands) {
            y = 0;
            vx *= 1 - grip;
            vy *= -restitution;
            ++bounces;
        }
    }
    return {x, time};
}

/// The simulator as an op: a row of velocities in, a row of place and time out.
Tensor landings(const Tensor& velocities) {
    const auto throw_all = [](const std::vector<scalars::Real>& v) {
        std::vector<scalars::Real> results;
        for (std::size_t i = 0; i < v.size(); i += 2) {
            for (const scalars::Real& result : throw_ball(v[i], v[i + 1])) results.push_back(result);
        }
        return results;
    };
    return reshape(scalars::apply(throw_all, velocities), velocities.shape());
}

}  // namespace

int main() {
    manual_seed(1);
    const auto op = [](const std::vector<Tensor>& in) { return landings(in[0]); };
    const GradcheckReport report = gradcheck(op, {tensor({3.0, 2.0, 4.0, 5.0}, {2, 2})});
    std::cout << report << '\n';
    if (!report.passed) return 1;

    // The network sees numbers from -1 to 1. They stand for 4 to 8 metres, and 2 to 3 seconds.
    nn::Sequential net{nn::Linear(2, 32), nn::Tanh(), nn::Linear(32, 2)};
    const auto misses = [&](std::int64_t count) {
        const Tensor wishes = 2 * rand({count, 2}) - 1;
        const Tensor targets = tensor({6.F, 2.5F}) + tensor({2.F, 0.5F}) * wishes;
        return landings(3 + net(wishes)) - targets;
    };

    constexpr int steps = 1500;
    optim::Adam optimizer(net.parameters(), {.lr = 0.02});
    for (int step = 0; step < steps; ++step) {
        optimizer.set_lr(0.02 * (steps - step) / steps);
        const Tensor loss = mean(square(misses(16)));
        loss.backward();
        optimizer.step();
        optimizer.zero_grad();
        if (step % 300 == 0) std::cout << "step " << step << ": loss " << loss.item() << '\n';
    }

    const NoGrad no_grad;
    const double worst = amax(abs(misses(500))).item();
    std::cout << "largest miss " << worst << '\n';
    return worst < 0.15 ? 0 : 1;
}
