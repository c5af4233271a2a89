// A quantum circuit as a layer between two dense ones: a custom op with two backward ops and an ONNX form.
#include <CLI/CLI.hpp>
#include <iostream>
#include <spool/onnx.hpp>
#include <spool/spool.hpp>

#include "quantum/circuit.hpp"

using namespace spool;
using quantum::Circuit;

namespace {

/// Calls `function(row)` for each row of a batch, and stacks what it returns.
Tensor for_each_row(std::int64_t rows, std::int64_t width,
                    const std::function<quantum::Reals(std::int64_t)>& function) {
    quantum::Reals values;
    for (std::int64_t row = 0; row < rows; ++row) std::ranges::copy(function(row), std::back_inserter(values));
    return from_vector(std::move(values), {rows, width});
}

quantum::Reals row_of(const Tensor& x, std::int64_t row) { return select(x, 0, row).to_vector<double>(); }

template <auto gradient_of>
struct CircuitBackward final : BackwardOp {
    CircuitBackward(Circuit gates, const Tensor& at) : circuit(std::move(gates)), angles(at.detach()) {}

    void backward(BackwardContext& context) override {
        context.set_input_grad(0, for_each_row(angles.size(0), angles.size(1), [&](std::int64_t row) {
                                   return (circuit.*gradient_of)(row_of(angles, row),
                                                                 row_of(context.output_grad(0), row));
                               }));
    }

    Circuit circuit;
    Tensor angles;
};
using Adjoint = CircuitBackward<&Circuit::adjoint_gradient>;
using ParameterShift = CircuitBackward<&Circuit::shift_gradient>;

/// Kind, target and control of each gate, as one line.
std::string to_text(const Circuit& circuit) {
    std::ostringstream out;
    for (const auto& [kind, target, control] : circuit.gates) out << kind << ' ' << target << ' ' << control << ' ';
    return out.str();
}

Circuit from_text(std::int64_t qubits, const std::string& text) {
    if (qubits < 1 || qubits > 24) throw FileError("a circuit has from 1 to 24 qubits, not " + std::to_string(qubits));
    Circuit circuit{static_cast<int>(qubits), {}};
    const auto is_qubit = [&](int q) { return q >= 0 && q < qubits; };
    std::istringstream in(text);
    for (quantum::Gate gate; in >> gate.kind >> gate.target >> gate.control;) {
        const bool is_known = gate.is_rotation() ? gate.kind == "rx" || gate.kind == "ry" || gate.kind == "rz"
                                                 : is_qubit(gate.control) && gate.control != gate.target;
        if (!is_known || !is_qubit(gate.target)) throw FileError("the circuit has a bad gate " + gate.kind);
        circuit.gates.push_back(gate);
    }
    return circuit;
}

/// From [batch, rotations] angles to [batch, qubits] expectations of Z.
template <class Backward>
Tensor run_circuit(const Circuit& circuit, const Tensor& angles) {
    const OpScope scope("circuit", angles, attribute("qubits", circuit.qubits), attribute("gates", to_text(circuit)));
    if (angles.dim() != 2 || angles.size(1) != circuit.rotations())
        throw ShapeError("circuit: needs a row with one angle for each rotation");
    const Tensor value = for_each_row(angles.size(0), circuit.qubits,
                                      [&](std::int64_t row) { return circuit.expectations(row_of(angles, row)); });
    return record({.name = "circuit"}, {value.to(angles.dtype())}, {angles},
                  std::make_unique<Backward>(circuit, angles))[0];
}

std::vector<std::string> circuit_form(io::OnnxCall& call) {
    const auto gates = std::get<std::string>(call.attribute("gates"));
    const Circuit circuit = from_text(std::get<std::int64_t>(call.attribute("qubits")), gates);
    return {call.add("Circuit", {call.input(0)},
                     {{"qubits", circuit.qubits},
                      {"gate_count", std::ssize(circuit.gates)},
                      {"depth", circuit.depth()},
                      {"gates", gates},
                      {"backend", "statevector"}},
                     "spool.quantum")};
}

std::vector<Tensor> circuit_handler(const io::OnnxNode& node, const std::vector<Tensor>& inputs) {
    const Circuit circuit = from_text(node.attribute<std::int64_t>("qubits"), node.attribute<std::string>("gates"));
    return {run_circuit<Adjoint>(circuit, inputs.at(0))};
}

/// Its input turns each qubit. Then come layers of trained rotations, each with a ring of CNOTs.
struct QuantumLayer : nn::Layer {
    Circuit circuit;
    Parameter weight;

    QuantumLayer(int qubits, int layers) : circuit{qubits, {}}, weight(0.3 * randn({layers * qubits * 3})) {
        for (int q = 0; q < qubits; ++q) circuit.gates.push_back({"ry", q});
        for (int layer = 0; layer < layers; ++layer) {
            for (int q = 0; q < qubits; ++q)
                circuit.gates.insert(circuit.gates.end(), {{"rx", q}, {"ry", q}, {"rz", q}});
            for (int q = 0; q < qubits; ++q) circuit.gates.push_back({"cx", (q + 1) % qubits, q});
        }
    }
    void members(nn::Members& add) override { add("weight", weight); }
    [[nodiscard]] Tensor angles(const Tensor& x) const { return cat({x, broadcast_to(weight, {x.size(0), -1})}, 1); }
    Tensor forward(const Tensor& x) override { return run_circuit<Adjoint>(circuit, angles(x)); }
};

void require(bool holds, const std::string& claim) {
    if (!holds) throw Error("it is not true that " + claim);
    std::cout << claim << '\n';
}

void check_gradients(const Circuit& circuit) {
    const Tensor angles = variable(randn({2, circuit.rotations()}, DType::f64));
    const auto adjoint = [&](const std::vector<Tensor>& in) { return run_circuit<Adjoint>(circuit, in[0]); };
    const auto shift = [&](const std::vector<Tensor>& in) { return run_circuit<ParameterShift>(circuit, in[0]); };
    require(gradcheck(adjoint, {angles}).passed && gradcheck(shift, {angles}).passed,
            "both backward ops pass gradcheck");
    const auto slope = [&](const auto& op) { return grad(sum(square(op({angles}))), angles); };
    require(allclose(slope(adjoint), slope(shift), {.rtol = 0, .atol = 1e-12}), "they agree within 1e-12");
}

}  // namespace

int main(int argc, char** argv) try {
    std::filesystem::path out = ".";
    CLI::App app("Trains a hybrid network, and writes it as hybrid.onnx and its circuit as circuit.qasm.");
    app.add_option("--out", out, "A folder for both files");
    CLI11_PARSE(app, argc, argv);

    manual_seed(0);
    nn::Sequential net{nn::Linear(2, 3), QuantumLayer(3, 2), nn::Linear(3, 2)};
    const QuantumLayer& layer = net.at<QuantumLayer>("1");
    check_gradients(layer.circuit);

    // Is a point inside a ring? No linear model can tell.
    const Tensor points = uniform({400, 2}, -1.5, 1.5);
    const Tensor labels = (vector_norm(points, 2, 1) < 1.2).to(DType::i64);
    training::DataLoader batches({slice(points, 0, 100), slice(labels, 0, 100)}, {.batch_size = 20, .shuffle = true});
    optim::Adam optimizer(net.parameters(), {.lr = 0.05});
    training::fit(net, optimizer, batches, [&](const training::Batch& b) { return cross_entropy(net(b[0]), b[1]); },
                  {.epochs = 15});
    const Tensor unseen = slice(points, 0, 0, 100);
    const double accuracy = training::accuracy(net(unseen), slice(labels, 0, 0, 100));
    require(accuracy > 0.9, "it learns: test accuracy " + std::to_string(accuracy));

    std::filesystem::create_directories(out);
    io::register_onnx_form("circuit", circuit_form);
    io::export_onnx(out / "hybrid.onnx", net, {Shape{2, 2}});
    io::OnnxModel back =
        io::import_onnx(out / "hybrid.onnx", {.handlers = {{"spool.quantum::Circuit", circuit_handler}}});
    require(allclose(back(unseen), net(unseen), {.atol = 1e-5}), "the ONNX file gives the same scores");

    // The circuit as it runs for the first point.
    const quantum::Reals angles = row_of(layer.angles(net[0](unseen)), 0);
    io::write_file(out / "circuit.qasm", layer.circuit.to_qasm(angles));
    std::cout << std::setprecision(12) << "expectations";
    for (const double value : layer.circuit.expectations(angles)) std::cout << ' ' << value;
    std::cout << '\n';
} catch (const std::exception& error) {
    std::cerr << "quantum: " << error.what() << '\n';
    return 1;
}
