// Whole training steps, on both sides: see either.hpp. models.py has the same cases for JAX and torch.compile.
#include "either.hpp"

using namespace either;

namespace {

using Weight = Trainer::Weight;

struct Dense {
    Dense(Trainer& t, Int in, Int out) : w(t.weight({out, in}, in)), b(t.weight({out}, in)) {}
    Tensor operator()(const Tensor& x) const { return linear(x, w, b); }
    Weight w, b;
};

struct Conv {
    Conv(Trainer& t, Int in, Int out, Int size, Int step = 1, Int parts = 1)
        : w(t.weight({out, in / parts, size, size}, in / parts * size * size)),
          stride(step),
          pad(size / 2),
          groups(parts) {}
    Tensor operator()(const Tensor& x) const {
        return EITHER(conv2d(x, w, {}, {.stride = stride, .padding = pad, .groups = groups}),
                      conv2d(x, w, {}, stride, pad, 1, groups));
    }
    Weight w;
    Int stride, pad, groups;
};

struct Affine {
    Affine(Trainer& t, Int size) : w(t.keep(data({size}, 0.1) + 1)), b(t.keep(data({size}, 0.1))) {}
    Tensor by_batch(const Tensor& x) const {
        return EITHER(batch_norm(x, {}, {}, w, b, {.training = true}),
                      batch_norm(x, w, b, {}, {}, true, 0.1, 1e-5, false));
    }
    Tensor by_group(const Tensor& x) const { return group_norm(x, 4, w, b); }
    Weight w, b;
};

Tensor class_loss(const Tensor& x, const Tensor& y) { return EITHER(cross_entropy, cross_entropy_loss)(x, y); }

/// A residual block, then an inverted one with a depthwise convolution.
Run resnet() {
    const auto t = std::make_shared<Trainer>();
    const Conv stem(*t, 3, 24, 3), a(*t, 24, 24, 3), up(*t, 24, 96, 1), deep(*t, 96, 96, 3, 2, 96), down(*t, 96, 40, 1);
    const Affine n0(*t, 24), n1(*t, 24), n2(*t, 96), n3(*t, 96), n4(*t, 40);
    const Dense head(*t, 40, 10);
    const Tensor x = data({n(16), 3, n(32), n(32)}), y = ids({n(16)}, 10);
    return training_on(t, {x, y}, [=](const Tensors& in) {
        Tensor h = relu(n0.by_batch(stem(in[0])));
        h = relu(h + n1.by_batch(a(h)));
        h = n4.by_batch(down(hardswish(n3.by_batch(deep(hardswish(n2.by_batch(up(h))))))));
        return class_loss(head(mean(h, {2, 3})), in[1]);
    });
}

/// A denoising U-Net of two levels.
Run unet() {
    const auto t = std::make_shared<Trainer>();
    const Conv first(*t, 1, 16, 3), down(*t, 16, 32, 3, 2), mid(*t, 32, 32, 3), join(*t, 48, 16, 3), out(*t, 16, 1, 1);
    const Affine n0(*t, 16), n1(*t, 32), n2(*t, 32), n3(*t, 16);
    const Int side = 2 * n(20);
    const Tensor x = data({n(8), 1, side, side}), y = data({n(8), 1, side, side});
    return training_on(t, {x, y}, [=](const Tensors& in) {
        const Tensor skip = silu(n0.by_group(first(in[0])));
        Tensor h = silu(n2.by_group(mid(silu(n1.by_group(down(skip))))));
        h = EITHER(interpolate(h, {.size = {side, side}}), upsample_nearest2d(h, {side, side}));
        return mse_loss(out(silu(n3.by_group(join(cat({h, skip}, 1))))), in[1]);
    });
}

/// Two rounds of attention over the edges of a random graph.
Run graph() {
    const auto t = std::make_shared<Trainer>();
    const Int nodes = n(2000), edges = nodes * 10, width = 32;
    const Dense l1(*t, width, width), s1(*t, width, 1), l2(*t, width, width), s2(*t, width, 1), head(*t, width, 7);
    const Tensors batch{data({nodes, width}), ids({edges}, nodes), ids({edges}, nodes), ids({nodes}, 7)};
    return training_on(t, batch, [=](const Tensors& in) {
        const Tensor &from = in[1], &to = in[2];
        const auto round = [&](const Tensor& h, const Dense& layer, const Dense& score) {
            const Tensor z = layer(h), s = score(z);
            const Tensor e = exp(leaky_relu(index_select(s, 0, from) + index_select(s, 0, to)));
            const Tensor share = e / index_select(index_add(zeros_like(s), 0, to, e), 0, to);
            return elu(index_add(zeros_like(z), 0, to, index_select(z, 0, from) * share));
        };
        return class_loss(head(round(round(in[0], l1, s1), l2, s2)), in[3]);
    });
}

/// A Llama block with a tied vocabulary: RMS norm, rotary positions and a gated unit.
Run llama() {
    const auto t = std::make_shared<Trainer>();
    const Int tokens = n(128), width = 192, words = 4000;
    const Weight table = t->weight({words, width}, width), g1 = t->weight({width}, 1), g2 = t->weight({width}, 1);
    const Dense q(*t, width, width), k(*t, width, width), v(*t, width, width), o(*t, width, width);
    const Dense gate(*t, width, 512), up(*t, width, 512), down(*t, 512, width);
    const Tensor x = ids({2 * tokens}, words), y = ids({2 * tokens}, words), angle = data({tokens, 64}, 3);
    const auto heads = [=](const Tensor& h) { return transpose(reshape(h, {2, tokens, 3, 64}), 1, 2); };
    return training_on(t, {x, y, cos(angle), sin(angle)}, [=](const Tensors& in) {
        const auto turn = [&](const Tensor& h) {
            return h * in[2] + cat({-slice(h, 3, 32, 64), slice(h, 3, 0, 32)}, 3) * in[3];
        };
        Tensor h = embedding(table, in[0]);
        Tensor z = rms_norm(h, {width}, g1);
        const Tensor qs = turn(heads(q(z))), ks = turn(heads(k(z))), vs = heads(v(z));
        z = EITHER(scaled_dot_product_attention(qs, ks, vs, {.is_causal = true}),
                   scaled_dot_product_attention(qs, ks, vs, {}, 0, true));
        h = h + o(reshape(transpose(z, 1, 2), {2 * tokens, width}));
        z = rms_norm(h, {width}, g2);
        return class_loss(linear(h + down(silu(gate(z)) * up(z)), table), in[1]);
    });
}

/// A Gaussian policy and a value network, with the clipped objective.
Run policy() {
    const auto t = std::make_shared<Trainer>();
    const Dense p1(*t, 17, 64), p2(*t, 64, 64), p3(*t, 64, 6), v1(*t, 17, 64), v2(*t, 64, 64), v3(*t, 64, 1);
    const Weight spread = t->weight({6}, 9);
    const Int batch = n(64);
    return training_on(t, {data({batch, 17}), data({batch, 6}), data({batch}), data({batch}) - 1},
                       [=](const Tensors& in) {
                           const Tensor &seen = in[0], &done = in[1], &gain = in[2], &old = in[3];
                           const Tensor z = (done - p3(tanh(p2(tanh(p1(seen)))))) / exp(spread);
                           const Tensor ratio = exp(sum(square(z) * -0.5 - spread, 1) - old);
                           const Tensor value = squeeze(v3(tanh(v2(tanh(v1(seen))))), 1);
                           return mse_loss(value, gain) - mean(minimum(ratio * gain, clamp(ratio, 0.8, 1.2) * gain));
                       });
}

/// Masses fitted through four steps of gravity between all pairs.
Run bodies() {
    const auto t = std::make_shared<Trainer>();
    const Int count = n(128);
    const Weight mass = t->weight({count, 1}, 1);
    const Tensor start = data({count, 3}), speed = data({count, 3}), goal = data({count, 3});
    return training_on(t, {start, speed, goal}, [=](const Tensors& in) {
        Tensor p = in[0], v = in[1];
        for (int step = 0; step < 4; ++step) {
            const Tensor d = unsqueeze(p, 0) - unsqueeze(p, 1);
            v = v + sum(d * pow(sum(square(d), 2, true) + 0.1, -1.5) * softplus(mass), 1) * 0.001;
            p = p + v * 0.05;
        }
        return mse_loss(p, in[2]);
    });
}

/// A wave speed fitted through twenty steps of a five-point stencil.
Run waves() {
    const auto t = std::make_shared<Trainer>();
    const Int side = n(128);
    const Weight speed = t->weight({side, side}, 1);
    const Tensor start = data({side, side}), goal = data({side, side});
    return training_on(t, {start, goal}, [=](const Tensors& in) {
        const Tensor c = sigmoid(speed) * 0.2;
        Tensor before = in[0], u = in[0];
        for (int step = 0; step < 20; ++step) {
            const Tensor around = roll(u, {1}, {0}) + roll(u, {-1}, {0}) + roll(u, {1}, {1}) + roll(u, {-1}, {1});
            before = std::exchange(u, u * 2 - before + c * (around - u * 4));
        }
        return mse_loss(u, in[1]);
    });
}

/// The likelihood of a Kalman filter with four states, over 100 measurements.
Run kalman() {
    const auto t = std::make_shared<Trainer>();
    const Weight a = t->weight({4, 4}, 4), h = t->weight({2, 4}, 4), q = t->weight({4}, 1), r = t->weight({2}, 1);
    return training_on(t, {data({n(100), 2, 1}), data({4, 1})}, [=](const Tensors& in) {
        const Tensor drift = diag_embed(exp(q)), noise = diag_embed(exp(r));
        Tensor x = in[1], p = drift, loss = sum(zeros_like(x));
        for (const Tensor& z : unbind(in[0])) {
            x = matmul(a, x);
            p = matmul(matmul(a, p), transpose(a, 0, 1)) + drift;
            const Tensor hp = matmul(h, p), s = matmul(hp, transpose(h, 0, 1)) + noise, miss = z - matmul(h, x);
            const Tensor gain = transpose(EITHER(solve, linalg_solve)(s, hp), 0, 1);
            loss = loss + log(EITHER(det, linalg_det)(s)) + sum(miss * EITHER(solve, linalg_solve)(s, miss));
            x = x + matmul(gain, miss);
            p = p - matmul(gain, hp);
        }
        return loss;
    });
}

/// The marginal likelihood of a Gaussian process.
Run process() {
    const auto t = std::make_shared<Trainer>();
    const Int points = n(400);
    const Weight reach = t->weight({4}, 4), noise = t->weight({1}, 4);
    const Tensor x = data({points, 4}, 2), y = data({points, 1}), one = diag_embed(ones_like(squeeze(y, 1)));
    return training_on(t, {x, y, one}, [=](const Tensors& in) {
        const Tensor z = in[0] * exp(reach), norms = sum(square(z), 1, true);
        const Tensor k =
            exp(matmul(z, transpose(z, 0, 1)) - (norms + transpose(norms, 0, 1)) * 0.5) + in[2] * exp(noise);
        const Tensor l = EITHER(cholesky, linalg_cholesky)(k);
        return sum(in[1] * cholesky_solve(in[1], l)) * 0.5 + sum(log(diagonal(l)));
    });
}

/// A convolutional critic with a penalty on its gradient, so second derivatives of convolutions.
Run critic() {
    const auto t = std::make_shared<Trainer>();
    const Conv c1(*t, 1, 16, 3, 2), c2(*t, 16, 32, 3, 2);
    const Dense head(*t, 32 * 7 * 7, 1);
    return training_on(t, {data({n(32), 1, 28, 28})}, [=](const Tensors& in) {
        const Tensor x = leaf(in[0]);
        const Tensor score = head(flatten(leaky_relu(c2(leaky_relu(c1(x)))), 1));
        const Tensor slope = gradients(score, {x}, ones_like(score), true)[0];
        return mean(score) + mean(square(sqrt(sum(square(flatten(slope, 1)), 1)) - 1)) * 10;
    });
}

/// A neural ODE: twenty Runge-Kutta steps of a small field.
Run flow() {
    const auto t = std::make_shared<Trainer>();
    const Dense l1(*t, 2, 32), l2(*t, 32, 2);
    return training_on(t, {data({n(16), 2}), data({n(16), 2})}, [=](const Tensors& in) {
        const auto field = [&](const Tensor& u) { return l2(tanh(l1(u))); };
        Tensor u = in[0];
        for (int step = 0; step < 20; ++step) {
            const Tensor a = field(u), b = field(u + a * 0.05), c = field(u + b * 0.05), d = field(u + c * 0.1);
            u = u + (a + (b + c) * 2 + d) * (0.1 / 6);
        }
        return mse_loss(u, in[1]);
    });
}

/// A recurrent cell that no library has fused, over fifty steps.
Run cell() {
    const auto t = std::make_shared<Trainer>();
    const Dense input(*t, 16, 96), again(*t, 32, 96), head(*t, 32, 1);
    return training_on(t, {data({50, n(16), 16}), data({n(16), 32}), data({n(16), 1})}, [=](const Tensors& in) {
        Tensor h = in[1];
        for (const Tensor& x : unbind(in[0])) {
            const Tensor z = input(x) + again(h);
            const Tensor keep = sigmoid(slice(z, 1, 0, 32)), rate = softplus(slice(z, 1, 32, 64));
            h = keep * h * exp(-rate) + (1 - keep) * tanh(slice(z, 1, 64, 96));
        }
        return mse_loss(head(h), in[2]);
    });
}

/// A mixture of twenty Gaussians with diagonal spreads.
Run mixture() {
    const auto t = std::make_shared<Trainer>();
    const Weight centres = t->weight({20, 8}, 1), spreads = t->weight({20, 8}, 9), shares = t->weight({20}, 1);
    return training_on(t, {data({n(2000), 1, 8}, 2)}, [=](const Tensors& in) {
        const Tensor z = (in[0] - centres) * exp(-spreads);
        return -mean(logsumexp(sum(square(z) * -0.5 - spreads, 2) + log_softmax(shares, 0), 1));
    });
}

/// Steers a cart with a pole over fifty steps, in tensors of single numbers.
Run steering() {
    const auto t = std::make_shared<Trainer>();
    const Weight forces = t->weight({n(50)}, 1);
    return training_on(t, {data({4}, 0.3)}, [=](const Tensors& in) {
        const Tensors start = unbind(in[0]);
        Tensor x = start[0], v = start[1], angle = start[2], spin = start[3], cost = x * 0;
        for (const Tensor& force : unbind(forces)) {
            const Tensor s = sin(angle), c = cos(angle), push = (force + spin * spin * s * 0.05) / 1.1;
            const Tensor turn = (s * 9.8 - c * push) / (0.667 - c * c * 0.045);
            x = x + v * 0.02, v = v + (push - turn * c * 0.045) * 0.02;
            angle = angle + spin * 0.02, spin = spin + turn * 0.02;
            cost = cost + x * x + angle * angle + force * force * 0.01;
        }
        return cost;
    });
}

}  // namespace

int main(int argc, char** argv) {
    return either::run(argc, argv, [] {
        return Cases{{"resnet", resnet},   {"unet", unet},        {"graph", graph}, {"llama", llama},
                     {"policy", policy},   {"bodies", bodies},    {"waves", waves}, {"kalman", kalman},
                     {"process", process}, {"critic", critic},    {"flow", flow},   {"cell", cell},
                     {"mixture", mixture}, {"steering", steering}};
    });
}
