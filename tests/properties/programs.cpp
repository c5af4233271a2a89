// Random programs over three matrices, with views, copies and writes mixed in.
#include <cmath>
#include <spool/onnx.hpp>

#include "choices.hpp"
#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

/// The plain model: each variable has its own elements.
struct Matrix {
    Matrix(std::int64_t height, std::int64_t width, const std::function<double(std::int64_t, std::int64_t)>& element)
        : rows(height), columns(width) {
        for (std::int64_t i = 0; i < rows * columns; ++i) values.push_back(element(i / columns, i % columns));
    }
    /// Broadcasts.
    double operator()(std::int64_t i, std::int64_t j) const { return values[i % rows * columns + j % columns]; }

    std::int64_t rows;
    std::int64_t columns;
    std::vector<double> values;
};

class Machine {
public:
    explicit Machine(const Tensors& inputs) : tensors(inputs) {
        for (const Shape& shape : shapes()) models.emplace_back(shape[0], shape[1], [](auto, auto) { return 0; });
    }

    static std::vector<Shape> shapes() { return {{2, 3}, {3, 3}, {1, 3}}; }
    static Tensors inputs() { return {sample(shapes()[0]), sample(shapes()[1]), sample(shapes()[2])}; }

    /// Sets one variable from itself and another. With `moves`, an op is handed the variable's own tensor.
    void step(Choices& choices, bool writes_raw) {
        const auto target = choices.below(3);
        const auto source = choices.below(3);
        const bool moves = choices.below(2) == 1 && target != source;
        Tensor& x = tensors[target];
        const Tensor& y = tensors[source];
        const Matrix a = models[target];
        const Matrix b = models[source];
        const auto own = [&] { return moves ? std::move(x) : x; };
        const auto model = [&](std::int64_t rows, std::int64_t columns, const auto& element) {
            models[target] = Matrix(rows, columns, element);
        };
        const auto meets = [](std::int64_t p, std::int64_t q) { return p == q || p == 1 || q == 1; };
        const bool broadcasts = meets(a.rows, b.rows) && meets(a.columns, b.columns);
        const std::int64_t rows = std::max(a.rows, b.rows);
        const std::int64_t columns = std::max(a.columns, b.columns);
        const std::int64_t row = choices.below(a.rows);
        using I = std::int64_t;

        switch (choices.below(15)) {
            case 0:
                x = y;
                return model(b.rows, b.columns, b);
            case 1:
                x = transpose(y);
                return model(b.columns, b.rows, [&](I i, I j) { return b(j, i); });
            case 2:
                x = slice(y, 1, 0, std::nullopt, 2);
                return model(b.rows, (b.columns + 1) / 2, [&](I i, I j) { return b(i, 2 * j); });
            case 3:
                x = reshape(own(), {a.columns, -1});
                return model(a.columns, a.rows, [&](I i, I j) { return a.values[i * a.rows + j]; });
            case 4:
                x = broadcast_to(select(x, 0, row), {3, -1});
                return model(3, a.columns, [&](I /*i*/, I j) { return a(row, j); });
            case 5:
                x = tanh(own());
                return model(a.rows, a.columns, [&](I i, I j) { return std::tanh(a(i, j)); });
            case 6:
                if (!broadcasts) return;
                x += y;
                return model(rows, columns, [&](I i, I j) { return a(i, j) + b(i, j); });
            case 7:
                if (!broadcasts) return;
                x = sin(y) * own();
                return model(rows, columns, [&](I i, I j) { return a(i, j) * std::sin(b(i, j)); });
            case 8:
                if (a.columns != b.columns) return;
                set_select(x, 0, row, select(y, 0, -1));
                return model(a.rows, a.columns, [&](I i, I j) { return i == row ? b(b.rows - 1, j) : a(i, j); });
            case 9:
                if (a.columns != b.columns || a.rows + b.rows > 5) return;
                x = cat({x, y});
                return model(a.rows + b.rows, a.columns,
                             [&](I i, I j) { return i < a.rows ? a(i, j) : b(i - a.rows, j); });
            case 10:
                if (a.columns != b.rows) return;
                x = matmul(x, cos(y)) / a.columns;
                return model(a.rows, b.columns, [&](I i, I j) {
                    double total = 0;
                    for (I k = 0; k < a.columns; ++k) total += a(i, k) * std::cos(b(k, j));
                    return total / static_cast<double>(a.columns);
                });
            case 11:
                x = softmax(own(), 1);
                return model(a.rows, a.columns, [&](I i, I j) {
                    double total = 0;
                    for (I k = 0; k < a.columns; ++k) total += std::exp(a(i, k) - a(i, j));
                    return 1 / total;
                });
            case 12:
                x = index_select(x, 0, tensor<I>({row, 0, row}));
                return model(3, a.columns, [&](I i, I j) { return a(i == 1 ? 0 : row, j); });
            case 13:
                x = flip(y, 0);
                return model(b.rows, b.columns, [&](I i, I j) { return b(b.rows - 1 - i, j); });
            default:
                writes_raw ? x.set({row, 0}, 0.5) : void(x = where(first_of(a, row), 0.5, own()));
                return model(a.rows, a.columns, [&](I i, I j) { return i == row && j == 0 ? 0.5 : a(i, j); });
        }
    }

    Tensors tensors;
    std::vector<Matrix> models;

private:
    static Tensor first_of(const Matrix& a, std::int64_t row) {
        return reshape(arange(a.rows * a.columns), {a.rows, a.columns}) == row * a.columns;
    }
};

Tensors run(Choices choices, In inputs) {
    Machine machine(inputs);
    while (choices.left()) machine.step(choices, false);
    return machine.tensors;
}

}  // namespace

TEST_CASE("tensors behave as plain values, whatever they share") {
    CHECK(holds_always([](Choices choices) {
        Machine machine(Machine::inputs());
        for (std::size_t i = 0; i < 3; ++i) machine.models[i].values = machine.tensors[i].to_vector<double>();
        while (choices.left()) {
            machine.step(choices, true);
            for (std::size_t i = 0; i < 3; ++i) {
                const Matrix& model = machine.models[i];
                if (!close(machine.tensors[i], tensor(model.values, {model.rows, model.columns}), 1e-11)) return false;
            }
        }
        return true;
    }));
}

TEST_CASE("a program's first and second derivatives are its finite differences") {
    CHECK(holds_always([](const Choices& choices) {
        const auto function = [&](In in) { return sum(sin(joined(run(choices, in)))); };
        return gradcheck(function, Machine::inputs(), {.order = 2}).passed;
    }));
}

TEST_CASE("a program goes through ONNX and back") {
    CHECK(holds_always([](Choices choices) {
        const std::int64_t opset = 11 + choices.below(7);
        const Tensors examples = Machine::inputs();
        const io::OnnxGraph graph =
            io::trace_onnx([&](In in) { return run(choices, in); }, {examples.begin(), examples.end()},
                           {.opset = opset, .free_axes = {{"input_0", {}}, {"input_1", {}}, {"input_2", {}}}});
        const Tensors inputs = Machine::inputs();
        return close(joined(io::import_onnx(graph.to_bytes()).run(inputs)), joined(run(choices, inputs)));
    }));
}
