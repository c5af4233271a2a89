// Jacobians, Hessians and per-sample gradients.
#include "either.hpp"

#include <spool/vmap.hpp>

using namespace either;

namespace {

Run timed(const std::function<Tensor()>& compute) {
    return [=](bool check) {
        const Tensor result = compute();
        return check ? number(sum(abs(wide(result)))) : 0.0;
    };
}

struct Net {
    Net(Int in, Int width, Int out)
        : a(data({width, in}, 0.3)), b(data({width, width}, 0.15)), c(data({out, width}, 0.3)) {}
    Tensor with(const Tensor& middle, const Tensor& x) const {
        return linear(tanh(linear(tanh(linear(x, a)), middle)), c);
    }
    Tensor operator()(const Tensor& x) const { return with(b, x); }
    Tensor a, b, c;
};

Run jacobian_square() {
    const Net net(n(64), n(128), n(64));
    const Tensor x = data({n(64)});
    return timed([=] { return jacobian(net, x); });
}

/// The residuals of a curve fit: many outputs, six inputs.
Run jacobian_tall() {
    const Tensor t = data({n(2000)}), at = data({6});
    const auto curve = [=](const Tensor& p) {
        const auto q = [&](Int i) { return select(p, 0, i); };
        return q(0) * exp(q(1) * t) + q(2) * sin(q(3) * t + q(4)) + q(5);
    };
    return timed([=] { return jacobian(curve, at); });
}

/// Four steps of diffusion with a reaction, on a ring.
Run jacobian_stencil() {
    const Tensor at = data({n(200)});
    const auto steps = [](Tensor u) {
        for (int i = 0; i < 4; ++i) u = u + 0.1 * (roll(u, 1, 0) + roll(u, -1, 0) - 2 * u + u * (1 - u * u));
        return u;
    };
    return timed([=] { return jacobian(steps, at); });
}

Run hessian_logistic() {
    const Tensor x = data({n(300), n(100)}), at = data({n(100)}, 0.2);
    return timed([=] { return hessian([&](const Tensor& w) { return sum(softplus(matmul(x, w))); }, at); });
}

Run jvp_batch() {
    const Net net(n(64), n(128), n(64));
    const Tensor x = data({n(128), n(64)}), way = data({n(128), n(64)});
    return timed([=] { return jvp(net, x, way); });
}

Run hvp_weights() {
    const Net net(n(32), n(128), 10);
    const Tensor x = data({n(64), n(32)}), way = data({n(128), n(128)});
    return timed([=] { return hvp([&](const Tensor& b) { return sum(square(net.with(b, x))); }, net.b, way); });
}

/// The trace of a network's Hessian at each of many points.
Run laplacian() {
    const Net net(6, n(32), 1);
    const Tensor points = data({n(128), 6});
    const auto at_point = [=](const Tensors& in) {
        return sum(diagonal(hessian([&](const Tensor& x) { return sum(net(x)); }, in[0])));
    };
    return timed([=] { return vmap(at_point, {points}); });
}

Run per_sample() {
    const Net net(n(32), n(64), 10);
    const Tensor x = data({n(128), n(32)}), y = data({n(128), 10});
    const auto slope = [=](const Tensors& in) {
        return value_and_grad([&](const Tensor& b) { return sum(square(net.with(b, in[0]) - in[1])); }, net.b).grad;
    };
    return timed([=] { return vmap(slope, {x, y}); });
}

/// The gradients of many small models at once.
Run ensemble() {
    const Net net(8, 16, 1);
    const Tensor members = data({n(128), 16, 16}, 0.3), x = data({16, 8});
    const auto slope = [=](const Tensors& in) {
        return value_and_grad([&](const Tensor& b) { return sum(square(net.with(b, x))); }, in[0]).grad;
    };
    return timed([=] { return vmap(slope, {members}); });
}

}  // namespace

int main(int argc, char** argv) {
    return run(argc, argv, []() -> Cases {
        return {{"jacobian_square", jacobian_square},
                {"jacobian_tall", jacobian_tall},
                {"jacobian_stencil", jacobian_stencil},
                {"hessian_logistic", hessian_logistic},
                {"jvp_batch", jvp_batch},
                {"hvp_weights", hvp_weights},
                {"laplacian", laplacian},
                {"per_sample", per_sample},
                {"ensemble", ensemble}};
    });
}
