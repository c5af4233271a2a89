// Batches of sequences that differ in length.
#include <spool/spool.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

using StackRun = std::function<Tensors(const Tensor& x, const Tensor& state, const Tensor& lengths)>;

/// Compares a batch that is padded with NaN with its sequences one by one, in values and in all gradients.
void check_against_single_sequences(nn::Module& layer, const StackRun& run) {
    layer.to(DType::f64);
    const std::vector<int> lengths{2, 5, 0, 1};
    Tensors sequences;
    for (const int length : lengths) sequences.push_back(variable(sample({length, 3})));
    const Tensor state = variable(sample({4, 4, 2}));
    const Tensors padded = run(pad_sequence(sequences, true, not_a_number), state, tensor(lengths));

    std::vector<Tensors> parts(padded.size());
    for (int i = 0; i < 4; ++i) {
        const Tensors alone = run(sequences[i], select(state, 1, i), {});
        for (std::size_t k = 0; k < alone.size(); ++k) parts[k].push_back(alone[k]);
    }
    Tensors expected{pad_sequence(parts[0], true)};
    for (std::size_t k = 1; k < parts.size(); ++k) expected.push_back(stack(parts[k], 1));
    CHECK(close(joined(padded), joined(expected)));

    Tensors inputs = layer.parameters().values();
    inputs.insert(inputs.end(), {state, sequences[0], sequences[1], sequences[3]});
    const Tensor slopes = joined(grad(sum(sin(joined(expected) + 1)), inputs));
    for (const bool create_graph : {true, false})
        CHECK(close(joined(grad(sum(sin(joined(padded) + 1)), inputs, {.create_graph = create_graph})), slopes));
}

}  // namespace

TEST_CASE("padding reaches no result and no gradient of a recurrent layer") {
    const nn::LSTMOptions options{.num_layers = 2, .batch_first = true, .bidirectional = true};
    nn::LSTM lstm(3, 2, options);
    check_against_single_sequences(lstm, [&](const Tensor& x, const Tensor& state, const Tensor& lengths) {
        const auto [output, h, c] = lstm.run(x, state, 2 * state, {.lengths = lengths});
        return Tensors{output, h, c};
    });
    const auto check = [](auto layer) {
        check_against_single_sequences(layer, [&](const Tensor& x, const Tensor& state, const Tensor& lengths) {
            const auto [output, h] = layer.run(x, state, {.lengths = lengths});
            return Tensors{output, h};
        });
    };
    check(nn::GRU(3, 2, options));
    for (const char* nonlinearity : {"tanh", "relu"})
        check(
            nn::RNN(3, 2, {.num_layers = 2, .nonlinearity = nonlinearity, .batch_first = true, .bidirectional = true}));

    const auto with = [&](const Tensor& lengths) {
        return [&, lengths] { lstm.run(ones({2, 4, 3}), {}, {}, {lengths}); };
    };
    CHECK(fails_with(with(tensor({5, 1})), {"lstm", "lengths", "0 to 4", "5"}));
    CHECK(fails_with(with(tensor({1})), {"batch of 2", "[1]"}));
    CHECK(fails_with(with(ones({2})), {"i64", "f32"}));
}

TEST_CASE("EmbeddingBag takes bags as rows or by offsets") {
    nn::EmbeddingBag bag(5, 2, {.sparse = true, .padding_idx = 0});
    const Tensor expected = stack({(bag.weight[4] + bag.weight[1]) / 2, bag.weight[2]});
    CHECK(close(bag(tensor({{4, 1}, {2, 0}})), expected, 1e-6));
    const Tensor by_offsets = bag(tensor({4, 1, 2}), tensor({0, 2}));
    CHECK(close(by_offsets, expected, 1e-6));
    sum(by_offsets).backward();
    CHECK(bag.weight.value().cell().rows().values.shape() == Shape{3, 2});
    CHECK(bag.parameters().names() == std::vector<std::string>{"weight"});
    CHECK(bag.weight.size(-2) == 5);
}
