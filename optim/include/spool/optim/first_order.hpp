// The optimizers that follow the gradient. Each takes PyTorch's steps, in one pass over a parameter and its state.
//
//     optim::AdamW optimizer(net.parameters(), {.lr = 3e-4});
//     loss.backward();
//     optimizer.step();
//     optimizer.zero_grad();
#pragma once

#include <spool/optim/optimizer.hpp>
#include <utility>
#include <variant>

namespace spool::optim {

struct SGDOptions {
    double lr = 1e-3;
    double momentum = 0;
    double dampening = 0;
    double weight_decay = 0;
    bool nesterov = false;
    bool maximize = false;
};

struct AdamOptions {
    double lr = 1e-3;
    std::pair<double, double> betas{0.9, 0.999};
    double eps = 1e-8;
    double weight_decay = 0;
    bool amsgrad = false;
    bool maximize = false;
};

struct AdamWOptions {
    double lr = 1e-3;
    std::pair<double, double> betas{0.9, 0.999};
    double eps = 1e-8;
    double weight_decay = 1e-2;
    bool amsgrad = false;
    bool maximize = false;
};

struct SparseAdamOptions {
    double lr = 1e-3;
    std::pair<double, double> betas{0.9, 0.999};
    double eps = 1e-8;
    bool maximize = false;
};

struct RMSpropOptions {
    double lr = 1e-2;
    double alpha = 0.99;
    double eps = 1e-8;
    double weight_decay = 0;
    double momentum = 0;
    bool centered = false;
    bool maximize = false;
};

struct AdagradOptions {
    double lr = 1e-2;
    double lr_decay = 0;
    double weight_decay = 0;
    double initial_accumulator_value = 0;
    double eps = 1e-10;
    bool maximize = false;
};

}  // namespace spool::optim

namespace spool::detail {

using UpdateRule = std::variant<optim::SGDOptions, optim::AdamOptions, optim::AdamWOptions, optim::RMSpropOptions,
                                optim::AdagradOptions>;

/// An optimizer whose update is a kernel that works in place.
class FusedOptimizer : public optim::Optimizer {
protected:
    FusedOptimizer(const ParameterRegistry& parameters, const UpdateRule& rule);
    FusedOptimizer(const ParameterRegistry& parameters, const optim::SparseAdamOptions& options);

private:
    void apply(std::span<Turn> turns) final;
    /// Whether the step leaves alone the rows that have no gradient.
    [[nodiscard]] bool skips_unused_rows(const Turn& turn) const;

    UpdateRule rule_;
    bool is_sparse_adam_ = false;
};

}  // namespace spool::detail

namespace spool::optim {

class SGD : public detail::FusedOptimizer {
public:
    explicit SGD(const ParameterRegistry& parameters, const SGDOptions& options = {})
        : FusedOptimizer(parameters, options) {}
};

/// Weight decay is added to the gradient.
class Adam : public detail::FusedOptimizer {
public:
    explicit Adam(const ParameterRegistry& parameters, const AdamOptions& options = {})
        : FusedOptimizer(parameters, options) {}
};

/// Weight decay shrinks the weight itself.
class AdamW : public detail::FusedOptimizer {
public:
    explicit AdamW(const ParameterRegistry& parameters, const AdamWOptions& options = {})
        : FusedOptimizer(parameters, options) {}
};

/// For a gradient in rows, PyTorch's `SparseAdam`: only those rows and their moments move. For a dense one, `Adam`.
class SparseAdam : public detail::FusedOptimizer {
public:
    explicit SparseAdam(const ParameterRegistry& parameters, const SparseAdamOptions& options = {})
        : FusedOptimizer(parameters, options) {}
};

class RMSprop : public detail::FusedOptimizer {
public:
    explicit RMSprop(const ParameterRegistry& parameters, const RMSpropOptions& options = {})
        : FusedOptimizer(parameters, options) {}
};

class Adagrad : public detail::FusedOptimizer {
public:
    explicit Adagrad(const ParameterRegistry& parameters, const AdagradOptions& options = {})
        : FusedOptimizer(parameters, options) {}
};

}  // namespace spool::optim
