#include <cmath>
#include <limits>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

struct Cell {
    std::string name;
    std::int64_t gates;
};

const std::vector<Cell> cells{{"lstm", 4}, {"gru", 3}, {"rnn_tanh", 1}, {"rnn_relu", 1}};

struct Sizes {
    std::int64_t steps, batch, inputs, hidden;
};

/// x, h0, weight_ih, weight_hh, bias_ih, bias_hh, and for an LSTM c0.
Tensors draw(const Cell& cell, Sizes n, DType dtype = DType::f64) {
    const double bound = 1 / std::sqrt(static_cast<double>(n.hidden + 1));
    const std::int64_t rows = cell.gates * n.hidden;
    Tensors in{
        sample({n.steps, n.batch, n.inputs}),    sample({n.batch, n.hidden}), sample({rows, n.inputs}, -bound, bound),
        sample({rows, n.hidden}, -bound, bound), sample({rows}, -1, 1),       sample({rows}, -1, 1)};
    if (cell.name == "lstm") in.push_back(sample({n.batch, n.hidden}));
    for (Tensor& input : in) input = input.to(dtype);
    return in;
}

Tensors run(const Cell& cell, In in, bool reverse = false) {
    const RecurrentWeights weights{in[2], in[3], in[4], in[5]};
    if (cell.name == "lstm") {
        const auto [output, h, c] = lstm(in[0], in[1], in[6], weights, {.reverse = reverse});
        return {output, h, c};
    }
    const auto layer = cell.name == "gru" ? gru : cell.name == "rnn_tanh" ? rnn_tanh : rnn_relu;
    const auto [output, h] = layer(in[0], in[1], weights, {.reverse = reverse});
    return {output, h};
}

/// The cells' equations, with one product for each gate.
Tensors by_definition(const Cell& cell, In in, bool reverse) {
    Tensors outputs = unbind(in[0]);
    Tensor h = in[1];
    Tensor c = in.back();
    const std::int64_t hidden = h.size(1);
    const auto product = [&](const Tensor& rows, std::size_t weight, int gate) {
        return matmul(rows, transpose(narrow(in[weight], 0, gate * hidden, hidden))) +
               narrow(in[weight + 2], 0, gate * hidden, hidden);
    };
    for (std::size_t i = 0; i < outputs.size(); ++i) {
        Tensor& x = outputs[reverse ? outputs.size() - 1 - i : i];
        const auto total = [&](int gate) { return product(x, 2, gate) + product(h, 3, gate); };
        if (cell.name == "lstm") {
            c = sigmoid(total(1)) * c + sigmoid(total(0)) * tanh(total(2));
            h = sigmoid(total(3)) * tanh(c);
        } else if (cell.name == "gru") {
            const Tensor update = sigmoid(total(1));
            h = (1 - update) * tanh(product(x, 2, 2) + sigmoid(total(0)) * product(h, 3, 2)) + update * h;
        } else {
            h = cell.name == "rnn_tanh" ? tanh(total(0)) : relu(total(0));
        }
        x = h;
    }
    return cell.name == "lstm" ? Tensors{stack(outputs), h, c} : Tensors{stack(outputs), h};
}

/// The outputs, then every input's gradient.
Tensors with_gradients(decltype(run)* layer, const Cell& cell, Tensors in, bool reverse) {
    for (Tensor& input : in) input = variable(input);
    Tensors results = layer(cell, in, reverse);
    for (const Tensor& gradient : grad(sum(square(joined(results))), in)) results.push_back(gradient);
    return results;
}

}  // namespace

TEST_CASE("recurrent: derivatives") {
    manual_seed(1);
    const std::string own_weights = "the kernel takes one set of weights";
    for (const Cell& cell : cells) {
        const auto row = [&](const char* variant, TensorFunction function) {
            return OpRow{cell.name + variant, draw(cell, {3, 2, 2, 2}), std::move(function), own_weights};
        };
        const Tensors fixed = draw(cell, {3, 2, 2, 2});
        const auto with_fixed_weights = [&](In in) {
            Tensors all = fixed;
            std::ranges::copy(in, all.begin());
            return joined(run(cell, all));
        };
        check_ops({{cell.name + " with fixed weights", {fixed[0], fixed[1]}, with_fixed_weights}});

        check_ops({row("", [&](In in) { return joined(run(cell, in)); }),
                   row(" reversed", [&](In in) { return joined(run(cell, in, true)); }),
                   row(" last state only", [&](In in) { return run(cell, in).back(); })});
    }
    check_ops({{"lstm with one tensor in several places, and no biases",
                {sample({2, 2, 2}), sample({8, 2})},
                [](In in) {
                    const Tensor state = select(in[0], 0, 0);
                    return lstm(in[0], state, state, {in[1], in[1]}).output;
                },
                own_weights}});
}

TEST_CASE("recurrent: the kernels agree with the equations at awkward sizes") {
    manual_seed(2);
    for (const Cell& cell : cells) {
        for (const Sizes sizes : {Sizes{1, 1, 1, 1}, {4, 8, 5, 17}, {3, 53, 3, 33}, {2, 7, 20, 150}, {3, 2, 0, 64}}) {
            INFO(cell.name, " with a hidden size of ", sizes.hidden);
            const bool reverse = sizes.batch % 2 == 1;
            const Tensors in = draw(cell, sizes);
            Tensors narrowed = in;
            for (Tensor& input : narrowed) input = input.to(DType::f32);
            const Tensors expected = with_gradients(by_definition, cell, in, reverse);
            on_each_instruction_set([&] {
                const Tensors doubles = with_gradients(run, cell, in, reverse);
                const Tensors floats = with_gradients(run, cell, narrowed, reverse);
                for (std::size_t i = 0; i < expected.size(); ++i) {
                    CHECK_MESSAGE(close(doubles[i], expected[i], 1e-12), "result ", i);
                    CHECK_MESSAGE(close(floats[i], expected[i], 1e-4), "result ", i);
                }
            });
        }
    }
}

TEST_CASE("recurrent: the same bits whether threads share out samples or columns") {
    for (const Cell& cell : {cells[0], cells[1]}) {
        for (const Sizes sizes : {Sizes{12, 29, 9, 70}, {2, 5, 4, 270}}) {
            check_reproducible([&] { return joined(with_gradients(run, cell, draw(cell, sizes, DType::f32), false)); });
        }
    }
}

TEST_CASE("recurrent: absent states and biases are zeros") {
    manual_seed(3);
    for (const Cell& cell : cells) {
        Tensors absent = draw(cell, {3, 2, 4, 5});
        Tensors zeroed = absent;
        for (std::size_t i = 1; i < absent.size(); ++i) {
            if (i == 2 || i == 3) continue;
            zeroed[i] = zeros_like(absent[i]);
            absent[i] = Tensor();
        }
        CHECK(equal(joined(run(cell, absent)), joined(run(cell, zeroed))));
    }
}

TEST_CASE("recurrent: a retained graph gives the same gradient again, whatever happens to the output") {
    manual_seed(4);
    Tensors in = draw(cells[0], {3, 2, 4, 5});
    in[3] = variable(in[3]);
    const Tensor output = run(cells[0], in)[0];
    const Tensor first = grad(sum(output), in[3], {.retain_graph = true});
    Tensor written = output.detach();
    written *= 2;
    CHECK(equal(grad(sum(output), in[3]), first));
}

TEST_CASE("recurrent: gates saturate, and NaN stays within its sample") {
    manual_seed(5);
    for (const Cell& cell : cells) {
        Tensors in = draw(cell, {2, 3, 1, 4}, DType::f32);
        in[0].set({0, 0, 0}, 1e30);
        in[0].set({0, 1, 0}, std::numeric_limits<float>::quiet_NaN());
        const Tensor output = run(cell, in)[0];
        CHECK(close(output, by_definition(cell, in, false)[0], 1e-5));
        CHECK(equal(sum(isfinite(output), {0, 2}), tensor({8, 0, 8})));
    }
}

TEST_CASE("recurrent: empty sequences, batches and states") {
    for (const Cell& cell : cells) {
        for (const Sizes n : {Sizes{0, 2, 3, 4}, {2, 0, 3, 4}, {2, 2, 3, 0}}) {
            const Tensors in = draw(cell, n);
            const Tensors results = with_gradients(run, cell, in, false);
            CHECK(results[0].shape() == Shape{n.steps, n.batch, n.hidden});
            CHECK(equal(results[1], in[1]));
        }
    }
}

TEST_CASE("recurrent: an observer sees one op with all its inputs") {
    struct Recorder : Observer {
        void on_end(const OpEvent& op) override {
            if (op.depth == 0) events.push_back(op);
        }
        std::vector<OpEvent> events;
    };
    Tensors in = draw(cells[0], {3, 2, 4, 5});
    in[0] = variable(in[0]);
    Recorder recorder;
    run(cells[0], in, true);
    REQUIRE(recorder.events.size() == 1);
    const OpEvent& op = recorder.events[0];
    CHECK(op.name == "lstm");
    CHECK(op.inputs.size() == 7);
    CHECK(op.outputs.size() == 3);
    CHECK(std::get<bool>(op.attributes.at(0).value));
}

TEST_CASE("recurrent: errors") {
    const auto with = [](std::size_t input, const Tensor& value) {
        return [=] {
            Tensors in = draw(cells[0], {3, 2, 4, 5});
            in[input] = value;
            run(cells[0], in);
        };
    };
    CHECK(fails_with(with(0, zeros({3, 4})), {"lstm", "[steps, batch, inputs]", "[3, 4]"}));
    CHECK(fails_with(with(1, zeros({1, 2, 5})), {"h0", "[2, 5]", "[1, 2, 5]"}));
    CHECK(fails_with(with(2, zeros({20, 3})), {"weight_ih", "[20, 4]", "[20, 3]"}));
    CHECK(fails_with(with(2, Tensor()), {"lstm", "weight_ih"}));
    CHECK(fails_with(with(3, zeros({15, 5})), {"weight_hh", "[15, 5]"}));
    CHECK(fails_with(with(3, zeros({20, 5}, DType::i64)), {"lstm", "i64"}));
    CHECK(fails_with(with(5, zeros({5})), {"bias_hh", "[20]", "[5]"}));
    CHECK(fails_with(with(6, zeros({3, 5})), {"c0", "[3, 5]"}));
}
