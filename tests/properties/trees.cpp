// Random module trees, with ties, buffers and frozen parts.
#include <spool/onnx.hpp>
#include <spool/spool.hpp>

#include "choices.hpp"
#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

/// Each layer maps [batch, 4, 4] to the same.
nn::Sequential grow(Choices& choices, int depth, std::vector<nn::Linear*>& dense) {
    nn::Sequential net;
    for (auto count = 1 + choices.below(4); count > 0; --count) {
        const auto kind = choices.below(depth < 3 ? 10 : 7);
        if (kind <= 1) {
            dense.push_back(&net.push_back(nn::Linear(4, 4, {.bias = kind == 0})));
            dense.back()->weight = dense[choices.below(std::ssize(dense))]->weight;
            if (choices.below(4) == 3) dense.back()->weight.freeze();
        }
        if (kind == 2) net.push_back(nn::BatchNorm1d(4));
        if (kind == 3) net.push_back(nn::Conv1d(4, 4, 3, {.padding = 1}));
        if (kind == 4) net.push_back(nn::GRU(4, 2, {.batch_first = true, .bidirectional = true}));
        if (kind == 5) net.push_back(nn::TransformerEncoderLayer(4, 2, {.dim_feedforward = 3, .batch_first = true}));
        if (kind == 6) net.push_back(nn::Dropout());
        if (kind >= 7) net.push_back(grow(choices, depth + 1, dense));
    }
    return net;
}

/// Its weights differ with each call, and its statistics have moved.
nn::Sequential tree_of(Choices choices) {
    std::vector<nn::Linear*> dense;
    nn::Sequential net = grow(choices, 0, dense);
    net(randn({3, 4, 4}));
    net.eval();
    return net;
}

}  // namespace

TEST_CASE("a tree goes through a file, a checkpoint and a deep copy") {
    CHECK(holds_always([](const Choices& choices) {
        nn::Sequential original = tree_of(choices);
        nn::Sequential loaded = tree_of(choices);
        nn::Sequential resumed = tree_of(choices);
        loaded.load_state(io::from_safetensors(io::to_safetensors(original.state())));
        training::from_checkpoint(training::to_checkpoint({.model = &original}), {.model = &resumed});
        nn::Sequential copy = nn::deep_copy(original);
        const Tensor x = randn({2, 4, 4});
        return std::ranges::all_of(std::array{&loaded, &resumed, &copy}, [&](nn::Sequential* net) {
            return equal((*net)(x), original(x)) &&
                   net->parameters().trainable_names() == original.parameters().trainable_names();
        });
    }));
}

TEST_CASE("a tree goes through ONNX, with its parameters' paths and a free batch") {
    CHECK(holds_always([](Choices choices) {
        const std::int64_t opset = 11 + choices.below(7);
        nn::Sequential net = tree_of(choices);
        io::OnnxModel model = io::import_onnx(io::trace_onnx(net, {randn({1, 4, 4})}, {.opset = opset}).to_bytes());
        const Tensor x = randn({7, 4, 4});
        return close(model(x), net(x), 1e-4) && model.parameters().names() == net.parameters().names();
    }));
}
