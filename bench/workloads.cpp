// The eight workloads of libtorch.cpp, on Spool's stock layers and optimizer. Both draw the same numbers in the same
// order. The peer of `embedding` is in embedding.py.
//
//     spool_workloads WORKLOAD THREADS [SECONDS [INSTRUCTION_SET]]   times a step, as harness.hpp describes
//     spool_workloads --memory WORKLOAD THREADS                      measures its memory
#include <cmath>
#include <iostream>
#include <memory>
#include <spool/spool.hpp>

#include "harness.hpp"
#include "resident.hpp"

namespace {

using namespace spool;
using workloads::Step;

constexpr int batches = 8;

/// Draws weights and data, and trains the weights that it drew.
class Bench {
public:
    Tensor data(const Shape& shape, double bound = 1) {
        return from_vector(numbers_.uniform(shape.numel(), bound), shape);
    }
    Tensor ids(const Shape& shape, std::int64_t limit) {
        return from_vector(numbers_.below(shape.numel(), limit), shape);
    }

    Parameter weight(const Shape& shape, double fan_in) {
        const Parameter drawn(data(shape, 1 / std::sqrt(fan_in)));
        parameters_.add(std::to_string(parameters_.size()), drawn);
        return drawn;
    }

    /// Keeps the layer alive. With a `fan_in`, its parameters are drawn anew.
    template <class Layer>
    Layer& add(Layer layer, std::optional<double> fan_in = std::nullopt) {
        for (const auto& [name, parameter] : layer.parameters()) {
            if (fan_in) parameter.set_value(data(parameter.shape(), 1 / std::sqrt(*fan_in)));
        }
        parameters_.add(std::to_string(parameters_.size()), layer);
        return layers_.push_back(std::move(layer));
    }
    nn::Linear& dense(std::int64_t in, std::int64_t out) { return add(nn::Linear(in, out), in); }

    double train(const Tensor& loss, bool clip = false) {
        if (!optimizer_) optimizer_.emplace(parameters_);
        loss.backward();
        if (clip) clipper_.clip(parameters_);
        optimizer_->step();
        optimizer_->zero_grad();
        return loss.item();
    }

private:
    workloads::Numbers numbers_;
    nn::Sequential layers_;
    ParameterRegistry parameters_;
    std::optional<optim::AdamW> optimizer_;
    optim::ClipByGlobalNorm clipper_{1};
};

Step scalar_chain() {
    const auto b = std::make_shared<Bench>();
    const Parameter a = b->weight({}, 1), c = b->weight({}, 1);
    const Tensor start = b->data({});
    return [=](int /*step*/) {
        Tensor y = start;
        for (int i = 0; i < 1000; ++i) y = sin(y * a + c);
        return b->train(y * y);
    };
}

Step tiny() {
    const auto b = std::make_shared<Bench>();
    auto &l1 = b->dense(2, 32), &l2 = b->dense(32, 32), &l3 = b->dense(32, 1);
    const auto x = unbind(b->data({batches, 16, 2})), y = unbind(b->data({batches, 16, 1}));
    return [&, b, x, y](int i) { return b->train(mse_loss(l3(tanh(l2(tanh(l1(x[i % batches]))))), y[i % batches])); };
}

Step tree() {
    const auto b = std::make_shared<Bench>();
    auto &gate = b->dense(128, 64), &mix = b->dense(128, 64), &head = b->dense(64, 5);
    const auto leaves = unbind(b->data({48, 1, 64})), labels = unbind(b->ids({batches, 1}, 5));
    return [&, b, leaves, labels](int i) {
        workloads::Numbers numbers;
        const auto picks = numbers.below(48 + i % 32, 1000);
        std::vector<Tensor> nodes(leaves.begin(), leaves.begin() + 16 + i * 7 % 32);
        while (nodes.size() > 1) {
            const auto at = static_cast<std::size_t>(picks[nodes.size() + i % 32]) % (nodes.size() - 1);
            const Tensor both = cat({nodes[at], nodes[at + 1]}, 1);
            nodes[at] = sigmoid(gate(both)) * tanh(mix(both)) + (nodes[at] + nodes[at + 1]) * 0.5;
            nodes.erase(nodes.begin() + static_cast<std::ptrdiff_t>(at) + 1);
        }
        return b->train(cross_entropy(head(nodes[0]), labels[i % batches]));
    };
}

Step pinn() {
    const auto b = std::make_shared<Bench>();
    auto &l1 = b->dense(1, 32), &l2 = b->dense(32, 32), &l3 = b->dense(32, 32), &l4 = b->dense(32, 1);
    const auto points = unbind(b->data({batches, 128, 1}, 3));
    return [&, b, points](int i) {
        const Tensor x = variable(points[i % batches]);
        const Tensor u = l4(tanh(l3(tanh(l2(tanh(l1(x)))))));
        const Tensor du = grad(sum(u), x, {.create_graph = true});
        const Tensor ddu = grad(sum(du), x, {.create_graph = true});
        return b->train(mean(square(ddu + u - sin(x))));
    };
}

Step mlp() {
    const auto b = std::make_shared<Bench>();
    auto &l1 = b->dense(784, 256), &l2 = b->dense(256, 128), &l3 = b->dense(128, 10);
    const auto x = unbind(b->data({batches, 128, 784})), y = unbind(b->ids({batches, 128}, 10));
    return
        [&, b, x, y](int i) { return b->train(cross_entropy(l3(relu(l2(relu(l1(x[i % batches]))))), y[i % batches])); };
}

Step cnn() {
    const auto b = std::make_shared<Bench>();
    auto &c1 = b->add(nn::Conv2d(1, 32, 3, {.padding = 1}), 9),
         &c2 = b->add(nn::Conv2d(32, 64, 3, {.padding = 1}), 288);
    auto &l1 = b->dense(3136, 128), &l2 = b->dense(128, 10);
    const auto x = unbind(b->data({batches, 64, 1, 28, 28})), y = unbind(b->ids({batches, 64}, 10));
    return [&, b, x, y](int i) {
        Tensor h = max_pool2d(relu(c1(x[i % batches])), 2);
        h = max_pool2d(relu(c2(h)), 2);
        return b->train(cross_entropy(l2(relu(l1(flatten(h, 1)))), y[i % batches]));
    };
}

Step character_lstm() {
    const auto b = std::make_shared<Bench>();
    auto& table = b->add(nn::Embedding(96, 64), 1);
    auto& cell = b->add(nn::LSTM(64, 128), 128);
    auto& head = b->dense(128, 96);
    const auto x = unbind(b->ids({batches, 64, 32}, 96)), y = unbind(b->ids({batches, 64 * 32}, 96));
    return [&, b, x, y](int i) {
        return b->train(cross_entropy(flatten(head(cell(table(x[i % batches]))), 0, 1), y[i % batches]), true);
    };
}

Step gpt() {
    struct Block {
        explicit Block(Bench& b)
            : n1(b.add(nn::LayerNorm(128))),
              qkv(b.dense(128, 384)),
              out(b.dense(128, 128)),
              n2(b.add(nn::LayerNorm(128))),
              up(b.dense(128, 512)),
              down(b.dense(512, 128)) {}
        nn::Layer &n1, &qkv, &out, &n2, &up, &down;
    };
    const auto b = std::make_shared<Bench>();
    auto& table = b->add(nn::Embedding(96, 128), 1);
    const Parameter position = b->weight({64, 128}, 1);
    const std::vector<Block> blocks{Block(*b), Block(*b), Block(*b), Block(*b)};
    auto& norm = b->add(nn::LayerNorm(128));
    auto& head = b->dense(128, 96);
    const auto x = unbind(b->ids({batches, 16, 64}, 96)), y = unbind(b->ids({batches, 16 * 64}, 96));
    return [&, b, position, blocks, x, y](int i) {
        Tensor h = table(x[i % batches]) + position;
        for (const Block& k : blocks) {
            const auto qkv = unbind(permute(reshape(k.qkv(k.n1(h)), {16, 64, 3, 4, 32}), {2, 0, 3, 1, 4}));
            const Tensor mixed = scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], {.is_causal = true});
            h = h + k.out(reshape(transpose(mixed, 1, 2), {16, 64, 128}));
            h = h + k.down(gelu(k.up(k.n2(h))));
        }
        return b->train(cross_entropy(flatten(head(norm(h)), 0, 1), y[i % batches]), true);
    };
}

/// The batches together use most of the table, so a step finds few of its rows in a cache.
Step sparse_embedding() {
    constexpr std::int64_t rows = 1'000'000, columns = 32;
    const auto table = std::make_shared<nn::Embedding>(rows, columns, nn::EmbeddingOptions{.sparse = true});
    table->weight.set_value(reshape(remainder(arange(rows * columns), 101) / 101, {rows, columns}));
    const auto optimizer =
        std::make_shared<optim::SparseAdam>(table->parameters(), optim::SparseAdamOptions{.lr = 0.1});
    return [=, ids = unbind(Bench().ids({1024, 1024}, rows))](int i) {
        const Tensor loss = mean(square((*table)(ids[i % ids.size()])));
        loss.backward();
        optimizer->step();
        optimizer->zero_grad();
        return loss.item();
    };
}

/// Prints the peak resident bytes, and the blocks that steady steps take from the system.
void print_memory(const Step& step) {
    constexpr int cycle = 32;  // Every workload's shapes repeat after this many steps.
    for (int i = 0; i < cycle; ++i) step(i);
    const std::int64_t before = memory_stats().system_allocations;
    for (int i = 0; i < cycle; ++i) step(i);
    std::cout << workloads::peak_resident_bytes() << ' ' << memory_stats().system_allocations - before << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
    const workloads::Table table{{"scalar", scalar_chain}, {"tiny", tiny}, {"tree", tree},
                                 {"pinn", pinn},           {"mlp", mlp},   {"cnn", cnn},
                                 {"lstm", character_lstm}, {"gpt", gpt},   {"embedding", sparse_embedding}};
    if (argc == 4 && std::string_view(argv[1]) == "--memory" && table.contains(argv[2])) {
        set_num_threads(std::atoi(argv[3]));
        print_memory(table.at(argv[2])());
        return 0;
    }
    if (argc > 4) set_instruction_set(argv[4]);
    return workloads::run(argc, argv, table, set_num_threads);
} catch (const Error& error) {
    std::cerr << "spool_workloads: " << error.what() << '\n';
    return 2;
}
