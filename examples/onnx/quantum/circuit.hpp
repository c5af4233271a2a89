// A state-vector simulator for circuits of RX, RY, RZ and CNOT, with two ways to differentiate it.
#pragma once

#include <algorithm>
#include <complex>
#include <iomanip>
#include <numbers>
#include <span>
#include <sstream>
#include <string>
#include <vector>

namespace quantum {

struct Gate {
    std::string kind;  // "rx", "ry", "rz" or "cx", as in OpenQASM.
    int target = 0;
    int control = -1;

    [[nodiscard]] bool is_rotation() const { return kind != "cx"; }
};

using Reals = std::vector<double>;

/// Qubit `q` is bit `q` of an amplitude's index.
class State {
public:
    explicit State(int qubits) : amplitudes_(std::size_t{1} << qubits) { amplitudes_[0] = 1; }

    /// A rotation is exp(-i angle P / 2) = cos(angle / 2) - i sin(angle / 2) P, for its Pauli matrix P.
    void apply(const Gate& gate, double angle) {
        const State flipped = times_pauli(gate);
        for (std::size_t i = 0; i < amplitudes_.size(); ++i) {
            if (gate.is_rotation()) {
                amplitudes_[i] =
                    std::cos(angle / 2) * amplitudes_[i] - unit * std::sin(angle / 2) * flipped.amplitudes_[i];
            } else if (is_set(i, gate.control)) {
                amplitudes_[i] = flipped.amplitudes_[i];
            }
        }
    }

    [[nodiscard]] State times_pauli(const Gate& gate) const {
        State result = *this;
        for (std::size_t i = 0; i < amplitudes_.size(); ++i) {
            const Amplitude partner = amplitudes_[i ^ (std::size_t{1} << gate.target)];
            const double sign = z_of(i, gate.target);
            result.amplitudes_[i] = gate.kind == "rz"   ? sign * amplitudes_[i]
                                    : gate.kind == "ry" ? -sign * unit * partner
                                                        : partner;
        }
        return result;
    }

    /// Applies the sum of `weights[q]` times Z on qubit `q`.
    [[nodiscard]] State times_observable(std::span<const double> weights) const {
        State result = *this;
        for (std::size_t i = 0; i < amplitudes_.size(); ++i) {
            double total = 0;
            for (int q = 0; q < std::ssize(weights); ++q) total += weights[q] * z_of(i, q);
            result.amplitudes_[i] *= total;
        }
        return result;
    }

    [[nodiscard]] std::complex<double> dot(const State& other) const {
        Amplitude total = 0;
        for (std::size_t i = 0; i < amplitudes_.size(); ++i) total += std::conj(amplitudes_[i]) * other.amplitudes_[i];
        return total;
    }

private:
    using Amplitude = std::complex<double>;
    static constexpr Amplitude unit{0, 1};
    static bool is_set(std::size_t index, int qubit) { return ((index >> qubit) & 1) != 0; }
    static double z_of(std::size_t index, int qubit) { return is_set(index, qubit) ? -1 : 1; }

    std::vector<Amplitude> amplitudes_;
};

/// Each function takes one angle for each rotation, in the gates' order.
struct Circuit {
    int qubits = 0;
    std::vector<Gate> gates;

    [[nodiscard]] std::int64_t rotations() const { return std::ranges::count_if(gates, &Gate::is_rotation); }

    [[nodiscard]] std::int64_t depth() const {
        std::vector<std::int64_t> reached(qubits);
        for (const Gate& gate : gates) {
            const int other = gate.is_rotation() ? gate.target : gate.control;
            reached[gate.target] = reached[other] = 1 + std::max(reached[gate.target], reached[other]);
        }
        return std::ranges::max(reached);
    }

    [[nodiscard]] State run(std::span<const double> angles) const {
        State state(qubits);
        auto angle = angles.begin();
        for (const Gate& gate : gates) state.apply(gate, gate.is_rotation() ? *angle++ : 0);
        return state;
    }

    /// Of Z, on each qubit.
    [[nodiscard]] Reals expectations(std::span<const double> angles) const {
        const State state = run(angles);
        Reals values;
        for (int q = 0; q < qubits; ++q) values.push_back(state.dot(state.times_pauli({"rz", q})).real());
        return values;
    }

    // Both give the gradient of the expectations' sum with `weights`.

    /// One pass back through the gates, which only a simulator can make.
    [[nodiscard]] Reals adjoint_gradient(std::span<const double> angles, std::span<const double> weights) const {
        State state = run(angles);
        State costate = state.times_observable(weights);
        Reals gradient(angles.size());
        std::size_t next = angles.size();
        for (auto gate = gates.rbegin(); gate != gates.rend(); ++gate) {
            if (gate->is_rotation()) gradient[--next] = costate.dot(state.times_pauli(*gate)).imag();
            const double undo = gate->is_rotation() ? -angles[next] : 0;
            state.apply(*gate, undo);
            costate.apply(*gate, undo);
        }
        return gradient;
    }

    /// Two more runs for each angle, as on hardware. The rule is exact: no finite difference.
    [[nodiscard]] Reals shift_gradient(std::span<const double> angles, std::span<const double> weights) const {
        Reals gradient(angles.size());
        for (std::size_t i = 0; i < angles.size(); ++i) {
            for (const double side : {1.0, -1.0}) {
                Reals shifted(angles.begin(), angles.end());
                shifted[i] += side * std::numbers::pi / 2;
                const State state = run(shifted);
                gradient[i] += side * state.dot(state.times_observable(weights)).real() / 2;
            }
        }
        return gradient;
    }

    [[nodiscard]] std::string to_qasm(std::span<const double> angles) const {
        std::ostringstream out;
        out << std::fixed << std::setprecision(17) << "OPENQASM 2.0;\ninclude \"qelib1.inc\";\n"
            << "qreg q[" << qubits << "];\ncreg c[" << qubits << "];\n";
        auto angle = angles.begin();
        for (const Gate& gate : gates) {
            if (gate.is_rotation()) {
                out << gate.kind << '(' << *angle++ << ") q[" << gate.target << "];\n";
            } else {
                out << "cx q[" << gate.control << "],q[" << gate.target << "];\n";
            }
        }
        return out.str() + "measure q -> c;\n";
    }
};

}  // namespace quantum
