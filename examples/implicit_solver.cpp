// A custom op around an iterative solver, differentiated without unrolling its iterations.
//
// Heat flows through a rod whose ends are held at 0. Its temperatures u solve A(k) · u = f, where k is the conductivity
// of each segment and f the heat put in at each joint. Eigen's conjugate gradients solve that sparse system. Spool sees
// none of their work, so we tell it the derivative, check that, and then recover k from measured temperatures.
#include <Eigen/IterativeLinearSolvers>
#include <iostream>
#include <spool/eigen.hpp>
#include <spool/ops.hpp>
#include <spool/solvers.hpp>
#include <vector>

using namespace spool;

namespace {

// 1. The computation, in plain Eigen. `as_eigen` reads a tensor in place, and `from_eigen` copies the answer back.
Tensor solve_with_eigen(const Tensor& conductivity, const Tensor& heat) {
    const auto k = as_eigen<double>(conductivity);
    const Eigen::VectorXd f = as_eigen<double>(heat);
    if (k.size() != f.size() + 1) throw ShapeError("temperatures: a rod has one segment more than it has joints");

    std::vector<Eigen::Triplet<double>> entries;
    for (int joint = 0; joint < f.size(); ++joint) {
        entries.emplace_back(joint, joint, k(joint, 0) + k(joint + 1, 0));
        if (joint > 0) entries.emplace_back(joint, joint - 1, -k(joint, 0));  // The solver reads the lower triangle.
    }
    Eigen::SparseMatrix<double> a(f.size(), f.size());
    a.setFromTriplets(entries.begin(), entries.end());

    Eigen::ConjugateGradient<Eigen::SparseMatrix<double>> solver(a);
    solver.setTolerance(1e-13);  // The derivative below is that of the exact solution, so get close to it.
    solver.setMaxIterations(10 * f.size());
    const Eigen::VectorXd u = solver.solve(f);
    if (solver.info() != Eigen::Success) throw Error("temperatures: the solver did not converge");
    return from_eigen(u);
}

/// The change in `u` across each segment, with 0 at both ends of the rod.
Tensor drops(const Tensor& u) {
    const Tensor end = zeros({1}, u.dtype());
    return cat({u, end}) - cat({end, u});
}

Tensor temperatures(const Tensor& conductivity, const Tensor& heat);

// 2. The derivative. Differentiating A · u = f gives A · du = df - dA · u. So if g is the gradient of u, and the
// adjoint v solves Aᵀ · v = g, then the gradient of f is v, and that of k[i] is -vᵀ · (dA/dk[i]) · u. That takes one
// more solve, however many iterations the first one needed. Both gradients share v, which is why this is a class and
// not two lambdas.
class TemperaturesBackward : public BackwardOp {
public:
    explicit TemperaturesBackward(Tensor conductivity) : conductivity_(std::move(conductivity)) {}

    void backward(BackwardContext& context) override {
        const Tensor adjoint = temperatures(conductivity_, context.output_grad(0));  // A is symmetric.
        if (context.needs_grad(0)) context.set_input_grad(0, -drops(adjoint) * drops(context.output(0)));
        if (context.needs_grad(1)) context.set_input_grad(1, adjoint);
    }

private:
    Tensor conductivity_;
};

// 3. The op joins the two. Its derivative uses only differentiable ops, itself among them, so it may promise
// `Order::any`. `save_outputs` lets the derivative read u.
Tensor temperatures(const Tensor& conductivity, const Tensor& heat) {
    return record({.name = "temperatures", .order = Order::any, .save_outputs = true},
                  {solve_with_eigen(conductivity, heat)}, {conductivity, heat},
                  std::make_unique<TemperaturesBackward>(conductivity))[0];
}

}  // namespace

int main() {
    const Tensor conductivity = tensor({1.0, 1.2, 0.4, 0.5, 1.5, 1.0});
    const std::int64_t joints = conductivity.numel() - 1;

    // 4. The check, against central differences and to the second order. Drop the minus sign above to see it fail.
    const auto op = [](const std::vector<Tensor>& in) { return temperatures(in[0], in[1]); };
    const GradcheckReport report = gradcheck(op, {conductivity, linspace(1, 2, joints, DType::f64)}, {.order = 2});
    std::cout << report << '\n';
    if (!report.passed) return 1;

    // 5. The use. We heat the first joint and then the last, and fit the conductivities to what we measure.
    // Fitting their logarithms keeps them positive.
    const Tensor heaters = eye(joints, DType::f64);
    const auto measure = [&](const Tensor& k) {
        return cat({temperatures(k, select(heaters, 0, 0)), temperatures(k, select(heaters, 0, -1))});
    };
    const Tensor measured = measure(conductivity);
    const auto misfit = [&](const Tensor& log_k) { return measure(exp(log_k)) - measured; };

    const Tensor log_k = solvers::least_squares(misfit, zeros_like(conductivity));
    std::cout << "true:      " << conductivity << "\nrecovered: " << exp(log_k) << '\n';
    return allclose(exp(log_k), conductivity) ? 0 : 1;
}
