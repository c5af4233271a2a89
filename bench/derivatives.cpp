// Jacobians, Hessians and per-sample gradients. derivatives.py has the same cases for torch.func and for JAX.
#include <spool/vmap.hpp>

#include "either.hpp"

using namespace either;

namespace {

/// All data is an argument, so that no compiler folds it.
Run timed(const Tensors& arguments, const Function& compute) {
    return [=, compute = prepared(compute)](bool check) {
        const Tensor result = compute(arguments);
        return check ? number(sum(abs(wide(result)))) : 0.0;
    };
}

/// The three weights of a network, then data of the given shapes.
Tensors weights_and(Int in, Int width, Int out, const std::vector<Sizes>& shapes) {
    Tensors all{data({width, in}, 0.3), data({width, width}, 0.15), data({out, width}, 0.3)};
    for (const Sizes& shape : shapes) all.push_back(data(shape));
    return all;
}

Tensor net(const Tensors& t, const Tensor& middle, const Tensor& x) {
    return linear(tanh(linear(tanh(linear(x, t[0])), middle)), t[2]);
}

Run jacobian_square() {
    return timed(weights_and(n(64), n(128), n(64), {{n(64)}}),
                 [](const Tensors& t) { return jacobian([&](const Tensor& x) { return net(t, t[1], x); }, t[3]); });
}

/// The residuals of a curve fit: many outputs, six inputs.
Run jacobian_tall() {
    return timed({data({n(2000)}), data({6})}, [](const Tensors& t) {
        const auto curve = [&](const Tensor& p) {
            const auto q = [&](Int i) { return select(p, 0, i); };
            return q(0) * exp(q(1) * t[0]) + q(2) * sin(q(3) * t[0] + q(4)) + q(5);
        };
        return jacobian(curve, t[1]);
    });
}

/// Four steps of diffusion with a reaction, on a ring.
Run jacobian_stencil() {
    const auto steps = [](Tensor u) {
        for (int i = 0; i < 4; ++i) u = u + 0.1 * (roll(u, 1, 0) + roll(u, -1, 0) - 2 * u + u * (1 - u * u));
        return u;
    };
    return timed({data({n(200)})}, [=](const Tensors& t) { return jacobian(steps, t[0]); });
}

Run hessian_logistic() {
    return timed({data({n(300), n(100)}), data({n(100)}, 0.2)}, [](const Tensors& t) {
        return hessian([&](const Tensor& w) { return sum(softplus(matmul(t[0], w))); }, t[1]);
    });
}

Run jvp_batch() {
    return timed(weights_and(n(64), n(128), n(64), {{n(128), n(64)}, {n(128), n(64)}}),
                 [](const Tensors& t) { return jvp([&](const Tensor& x) { return net(t, t[1], x); }, t[3], t[4]); });
}

Run hvp_weights() {
    return timed(weights_and(n(32), n(128), 10, {{n(64), n(32)}, {n(128), n(128)}}), [](const Tensors& t) {
        return hvp([&](const Tensor& b) { return sum(square(net(t, b, t[3]))); }, t[1], t[4]);
    });
}

/// The trace of a network's Hessian at each of many points.
Run laplacian() {
    return timed(weights_and(6, n(32), 1, {{n(128), 6}}), [](const Tensors& t) {
        const auto at_point = [&](const Tensors& in) {
            return sum(diagonal(hessian([&](const Tensor& x) { return sum(net(t, t[1], x)); }, in[0])));
        };
        return vmap(at_point, {t[3]});
    });
}

Run per_sample() {
    return timed(weights_and(n(32), n(64), 10, {{n(128), n(32)}, {n(128), 10}}), [](const Tensors& t) {
        const auto slope = [&](const Tensors& in) {
            return value_and_grad([&](const Tensor& b) { return sum(square(net(t, b, in[0]) - in[1])); }, t[1]).grad;
        };
        return vmap(slope, {t[3], t[4]});
    });
}

/// The gradients of many small models at once.
Run ensemble() {
    Tensors arguments = weights_and(8, 16, 1, {});
    arguments[1] = data({n(128), 16, 16}, 0.3);
    arguments.push_back(data({16, 8}));
    return timed(arguments, [](const Tensors& t) {
        const auto slope = [&](const Tensors& in) {
            return value_and_grad([&](const Tensor& b) { return sum(square(net(t, b, t[3]))); }, in[0]).grad;
        };
        return vmap(slope, {t[1]});
    });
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
