// Limited-memory BFGS, for smooth losses over the whole data set.
//
//     optim::LBFGS optimizer(net.parameters(), {.max_iter = 200});
//     optimizer.step([&] { return mse_loss(net(x), y); });
#pragma once

#include <deque>
#include <spool/optim/optimizer.hpp>

namespace spool::optim {

/// The options of `LBFGS`.
struct LBFGSOptions {
    double lr = 1;               ///< The length that a line search tries first.
    std::int64_t max_iter = 20;  ///< For each step.
    /// For each step, the first evaluation included. By default 1.25 times `max_iter`, or what one line search needs.
    std::optional<std::int64_t> max_eval{};
    double tolerance_grad = 1e-7;                 ///< A step ends when no element of the gradient exceeds this.
    double tolerance_change = 1e-9;               ///< It also ends when the loss or the weights change by less.
    std::int64_t history_size = 100;              ///< The latest moves from which the curvature is estimated.
    std::string line_search_fn = "strong_wolfe";  ///< Or empty, for steps of length `lr`.
};

/// It treats the trainable parameters as one `f64` vector, so groups can freeze them but not scale or decay them.
class LBFGS : public Optimizer {
public:
    explicit LBFGS(const ParameterRegistry& parameters, LBFGSOptions options = {});

    [[nodiscard]] bool needs_closure() const override { return true; }
    [[nodiscard]] NamedTensors state() const override;
    void load_state(const NamedTensors& state) override;

private:
    /// One move, and how the gradient changed over it.
    struct Secant {
        Tensor move;
        Tensor change;
        double curvature;
    };
    using Secants = std::deque<Secant>;

    Tensor minimize(const Closure& evaluate) override;
    static Tensor descent_direction(const Secants& secants, const Tensor& gradient);

    LBFGSOptions search_;
    Secants secants_;
    std::string covered_;  // The names of the parameters that the secants are about.
};

}  // namespace spool::optim
