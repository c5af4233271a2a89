// RNN, GRU and LSTM. Spool's own ops run the usual settings, and a loop over the steps runs all others.
#include <functional>
#include <spool/detail/utf8.hpp>

#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

enum Input : std::uint8_t { sequence, input_weights, state_weights, biases, lengths, first_h, first_c, peepholes };
enum class Direction : std::uint8_t { forward, reverse, both };

using Names = std::vector<std::string>;
using Activation = std::function<Tensor(const Tensor&)>;

/// The alphas or the betas of the activations. Each takes the next only if it has a use for it.
struct Coefficients {
    double next(double otherwise) { return used < values.size() ? values[used++] : otherwise; }

    std::vector<double> values;
    std::size_t used = 0;
};

Activation activation_named(const std::string& name, Coefficients& alphas, Coefficients& betas) {
    if (name == "Sigmoid") return sigmoid;
    if (name == "Tanh") return tanh;
    if (name == "Relu") return relu;
    if (name == "Softsign") return softsign;
    if (name == "Softplus") return [](const Tensor& x) { return softplus(x); };
    if (name == "LeakyRelu") return [a = alphas.next(0.01F)](const Tensor& x) { return leaky_relu(x, a); };
    if (name == "ThresholdedRelu") return [a = alphas.next(1)](const Tensor& x) { return threshold(x, a, 0); };
    if (name == "Elu") return [a = alphas.next(1)](const Tensor& x) { return elu(x, a); };
    if (name == "Affine") return [a = alphas.next(1), b = betas.next(0)](const Tensor& x) { return x * a + b; };
    if (name == "ScaledTanh")
        return [a = alphas.next(1), b = betas.next(1)](const Tensor& x) { return tanh(x * b) * a; };
    if (name == "HardSigmoid")
        return [a = alphas.next(0.2F), b = betas.next(0.5)](const Tensor& x) { return clamp(x * a + b, 0, 1); };
    fail<FileError>("there is no activation ", in_quotes(name));
}

/// One direction of a node. Its gates are in ONNX's order, and its sequence is [steps, batch, inputs].
struct Pass {
    const Call& call;
    Tensor x;
    bool reverse;
    RecurrentWeights weights{};
    Tensor peepholes{};
    Tensors first_states{};  ///< `h`, and an LSTM's `c`. One that is undefined is zeros.
    Names names{};
    std::vector<Activation> activations{};

    [[nodiscard]] bool is_plain() const { return !call.has("clip") && !call.has(lengths) && !x.empty(); }
    [[nodiscard]] std::int64_t hidden() const { return weights.weight_hh.size(1); }

    [[nodiscard]] Tensor gate(std::size_t activation, const Tensor& total) const {
        const double bound = call.real("clip", 0);
        return activations[activation](call.has("clip") ? clamp(total, -bound, bound) : total);
    }

    /// The weights with their gates in another order.
    [[nodiscard]] RecurrentWeights reordered(const Dims& order) const {
        const auto moved = [&](const Tensor& stacked) {
            if (!stacked.defined()) return stacked;
            return flatten(take(unflatten(stacked, 0, {order.rank(), hidden()}), 0, tensor(order)), 0, 1);
        };
        return {moved(weights.weight_ih), moved(weights.weight_hh), moved(weights.bias_ih), moved(weights.bias_hh)};
    }

    /// Gives the output and then the last states. `step` takes the input's share of the gates, and the states.
    Tensors loop(const std::function<Tensors(const Tensor&, const Tensors&)>& step) const {
        const Tensor all_shares = linear(x, weights.weight_ih, weights.bias_ih);
        // With no step or no sample, the states stay as they are.
        const Tensors shares = all_shares.empty() ? Tensors() : unbind(all_shares);
        Tensors states = first_states;
        for (Tensor& state : states) {
            if (!state.defined()) state = zeros({x.size(1), hidden()}, all_shares.dtype());
        }
        Tensors outputs(shares.size());
        for (std::size_t i = 0; i < shares.size(); ++i) {
            const std::size_t t = reverse ? shares.size() - 1 - i : i;
            Tensors next = step(shares[t], states);
            outputs[t] = next[0];
            if (call.has(lengths)) {
                const Tensor is_running = unsqueeze(call[lengths], 1) > t;
                outputs[t] = where(is_running, next[0], 0);
                for (std::size_t s = 0; s < next.size(); ++s) next[s] = where(is_running, next[s], states[s]);
            }
            states = std::move(next);
        }
        states.insert(states.begin(), outputs.empty() ? narrow(all_shares, 2, 0, hidden()) : stack(outputs));
        return states;
    }
};

Tensors run_rnn(const Pass& pass) {
    if (pass.is_plain() && (pass.names[0] == "Tanh" || pass.names[0] == "Relu")) {
        const auto fused = pass.names[0] == "Tanh" ? rnn_tanh : rnn_relu;
        const auto [output, h] = fused(pass.x, pass.first_states[0], pass.weights, {pass.reverse});
        return {output, h};
    }
    return pass.loop([&](const Tensor& share, const Tensors& states) {
        return Tensors{pass.gate(0, share + linear(states[0], pass.weights.weight_hh, pass.weights.bias_hh))};
    });
}

/// The gates are update, reset and new.
Tensors run_gru(const Pass& pass) {
    const bool resets_last = pass.call.flag("linear_before_reset");
    if (pass.is_plain() && resets_last && pass.names == Names{"Sigmoid", "Tanh"}) {
        const auto [output, h] = gru(pass.x, pass.first_states[0], pass.reordered({1, 0, 2}), {pass.reverse});
        return {output, h};
    }
    const Tensors weights = chunk(pass.weights.weight_hh, 3);
    const Tensors bias = pass.weights.bias_hh.defined() ? chunk(pass.weights.bias_hh, 3) : Tensors(3);
    return pass.loop([&](const Tensor& share, const Tensors& states) {
        const Tensor& h = states[0];
        const Tensors shares = chunk(share, 3, 1);
        const Tensor update = pass.gate(0, shares[0] + linear(h, weights[0], bias[0]));
        const Tensor reset = pass.gate(0, shares[1] + linear(h, weights[1], bias[1]));
        const Tensor recalled =
            resets_last ? reset * linear(h, weights[2], bias[2]) : linear(reset * h, weights[2], bias[2]);
        return Tensors{(1 - update) * pass.gate(1, shares[2] + recalled) + update * h};
    });
}

/// The gates are input, output, forget and cell. The first three may have peepholes.
Tensors run_lstm(const Pass& pass) {
    const bool is_coupled = pass.call.flag("input_forget");
    if (pass.is_plain() && !is_coupled && !pass.peepholes.defined() && pass.names == Names{"Sigmoid", "Tanh", "Tanh"}) {
        const auto [output, h, c] =
            lstm(pass.x, pass.first_states[0], pass.first_states[1], pass.reordered({0, 2, 3, 1}), {pass.reverse});
        return {output, h, c};
    }
    const Tensors holes = pass.peepholes.defined() ? chunk(pass.peepholes, 3) : Tensors();
    return pass.loop([&](const Tensor& share, const Tensors& states) {
        const Tensors totals = chunk(share + linear(states[0], pass.weights.weight_hh, pass.weights.bias_hh), 4, 1);
        const auto gate = [&](std::size_t index, const Tensor& cell) {
            return pass.gate(0, holes.empty() ? totals[index] : totals[index] + holes[index] * cell);
        };
        const Tensor input = gate(0, states[1]);
        const Tensor c = (is_coupled ? 1 - input : gate(2, states[1])) * states[1] + input * pass.gate(1, totals[3]);
        return Tensors{gate(1, c) * pass.activations[2](c), c};
    });
}

struct Cell {
    std::int64_t gates;
    std::size_t states;
    Names activations;
    Tensors (*run)(const Pass&);
};

void check_inputs(const Call& call, const Cell& cell, std::int64_t directions, bool batch_first) {
    const Tensor& x = call[sequence];
    const Tensor& r = call[state_weights];
    if (x.dim() != 3 || r.dim() != 3 || r.empty())
        fail<ShapeError>("needs an X and a non-empty R of rank 3, not ", x.shape(), " and ", r.shape());
    const std::int64_t batch = x.size(batch_first ? 0 : 1);
    const std::int64_t hidden = r.size(2);
    if (call.integer("hidden_size", hidden) != hidden)
        fail<ShapeError>("the hidden_size ", call.integer("hidden_size"), " is not that of R, ", r.shape());
    const Shape state = batch_first ? Shape{batch, directions, hidden} : Shape{directions, batch, hidden};
    require_shape("W", call[input_weights], {directions, cell.gates * hidden, x.size(2)});
    require_shape("R", r, {directions, cell.gates * hidden, hidden});
    if (call.has(biases)) require_shape("B", call[biases], {directions, 2 * cell.gates * hidden});
    if (call.has(lengths)) require_shape("sequence_lens", call[lengths], {batch});
    if (call.has(first_h)) require_shape("initial_h", call[first_h], state);
    if (call.has(first_c)) require_shape("initial_c", call[first_c], state);
    if (call.has(peepholes)) require_shape("P", call[peepholes], {directions, 3 * hidden});
    if (!(call.real("clip", 0) >= 0)) fail<FileError>("the clip cannot be ", call.real("clip", 0));
}

Names activation_names(const Call& call, const Cell& cell, std::int64_t directions) {
    Names names = cell.activations;
    if (directions == 2) names.insert(names.end(), cell.activations.begin(), cell.activations.end());
    const auto given = call.node.attribute<Names>("activations", names);
    if (given.size() < names.size()) fail<FileError>("needs ", names.size(), " activations, not ", given.size());
    return given;
}

Tensors recurrent(const Call& call, const Cell& cell) {
    const auto direction = call.choice<Direction>("direction", {"forward", "reverse", "bidirectional"});
    const std::int64_t directions = direction == Direction::both ? 2 : 1;
    const bool batch_first = call.flag("layout");
    check_inputs(call, cell, directions, batch_first);
    const Names names = activation_names(call, cell, directions);
    const Tensor x = batch_first ? transpose(call[sequence], 0, 1) : call[sequence];
    const std::int64_t state_axis = batch_first ? 1 : 0;

    Coefficients alphas{call.node.attribute<std::vector<double>>("activation_alpha", {})};
    Coefficients betas{call.node.attribute<std::vector<double>>("activation_beta", {})};
    std::vector<Tensors> results(1 + cell.states);
    for (std::int64_t d = 0; d < directions; ++d) {
        const auto own = [&](std::size_t input, std::int64_t axis = 0) {
            return call.has(input) ? select(call[input], axis, d) : Tensor();
        };
        const Tensors bias = call.has(biases) ? chunk(own(biases), 2) : Tensors(2);
        const RecurrentWeights weights{own(input_weights), own(state_weights), bias[0], bias[1]};
        Pass pass{call, x, d == 1 || direction == Direction::reverse, weights, own(peepholes)};
        for (std::size_t s = 0; s < cell.states; ++s) pass.first_states.push_back(own(first_h + s, state_axis));
        for (std::size_t a = 0; a < cell.activations.size(); ++a) {
            pass.names.push_back(names[d * cell.activations.size() + a]);
            pass.activations.push_back(activation_named(pass.names.back(), alphas, betas));
        }
        const Tensors found = cell.run(pass);
        for (std::size_t i = 0; i < results.size(); ++i) results[i].push_back(found[i]);
    }
    const Tensor y = stack(results[0], 1);
    Tensors outputs{batch_first ? permute(y, {2, 0, 1, 3}) : y};
    for (std::size_t i = 1; i < results.size(); ++i) outputs.push_back(stack(results[i], state_axis));
    return outputs;
}

}  // namespace

Family recurrent_family() {
    const std::vector<InputUse> uses{with_grad, with_grad, with_grad, with_grad, no_grad, no_grad};
    return {
        {"RNN", uses, [](const Call& c) { return recurrent(c, {1, 1, {"Tanh"}, run_rnn}); }},
        {"GRU", uses, [](const Call& c) { return recurrent(c, {3, 1, {"Sigmoid", "Tanh"}, run_gru}); }},
        {"LSTM",
         {with_grad, with_grad, with_grad, with_grad, no_grad, no_grad, no_grad, with_grad},
         [](const Call& c) { return recurrent(c, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, run_lstm}); }},
    };
}

}  // namespace spool::detail::onnx_operators
