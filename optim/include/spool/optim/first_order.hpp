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

/// The options of `SGD`.
struct SGDOptions {
    double lr = 1e-3;         ///< The learning rate.
    double momentum = 0;      ///< How much of the last step's velocity is kept.
    double dampening = 0;     ///< The share of the gradient that does not enter the velocity.
    double weight_decay = 0;  ///< The multiple of the weight that is added to the gradient.
    bool nesterov = false;    ///< Looks ahead along the velocity. It needs momentum, and no dampening.
    bool maximize = false;    ///< Follows the gradient uphill.
};

/// The options of `Adam`.
struct AdamOptions {
    double lr = 1e-3;                             ///< The learning rate.
    std::pair<double, double> betas{0.9, 0.999};  ///< How much of the running mean and mean square is kept.
    double eps = 1e-8;                            ///< Added to the divisor.
    double weight_decay = 0;                      ///< The multiple of the weight that is added to the gradient.
    bool amsgrad = false;                         ///< Divides by the greatest mean square so far.
    bool maximize = false;                        ///< Follows the gradient uphill.
};

/// The options of `AdamW`.
struct AdamWOptions {
    double lr = 1e-3;                             ///< The learning rate.
    std::pair<double, double> betas{0.9, 0.999};  ///< How much of the running mean and mean square is kept.
    double eps = 1e-8;                            ///< Added to the divisor.
    double weight_decay = 1e-2;                   ///< Each step shrinks the weight by `lr` times this.
    bool amsgrad = false;                         ///< Divides by the greatest mean square so far.
    bool maximize = false;                        ///< Follows the gradient uphill.
};

/// The options of `SparseAdam`.
struct SparseAdamOptions {
    double lr = 1e-3;                             ///< The learning rate.
    std::pair<double, double> betas{0.9, 0.999};  ///< How much of the running mean and mean square is kept.
    double eps = 1e-8;                            ///< Added to the divisor.
    bool maximize = false;                        ///< Follows the gradient uphill.
};

/// The options of `RMSprop`.
struct RMSpropOptions {
    double lr = 1e-2;         ///< The learning rate.
    double alpha = 0.99;      ///< How much of the running mean square is kept.
    double eps = 1e-8;        ///< Added to the divisor.
    double weight_decay = 0;  ///< The multiple of the weight that is added to the gradient.
    double momentum = 0;      ///< How much of the last step's velocity is kept.
    bool centered = false;    ///< Divides by the gradient's deviation, not by its root mean square.
    bool maximize = false;    ///< Follows the gradient uphill.
};

/// The options of `Adagrad`.
struct AdagradOptions {
    double lr = 1e-2;                      ///< The learning rate.
    double lr_decay = 0;                   ///< After `n` steps, the rate is divided by `1 + n * lr_decay`.
    double weight_decay = 0;               ///< The multiple of the weight that is added to the gradient.
    double initial_accumulator_value = 0;  ///< Where the sum of squares starts.
    double eps = 1e-10;                    ///< Added to the divisor.
    bool maximize = false;                 ///< Follows the gradient uphill.
};

}  // namespace spool::optim

namespace spool::detail {

using UpdateRule = std::variant<optim::SGDOptions, optim::AdamOptions, optim::AdamWOptions, optim::SparseAdamOptions,
                                optim::RMSpropOptions, optim::AdagradOptions>;

/// An optimizer whose update is a kernel that works in place.
class FusedOptimizer : public optim::Optimizer {
protected:
    FusedOptimizer(const ParameterRegistry& parameters, const UpdateRule& rule);

private:
    void apply(std::span<Turn> turns) final;
    /// Whether the step leaves alone the rows that have no gradient.
    [[nodiscard]] bool skips_unused_rows(const Turn& turn) const;

    UpdateRule rule_;
};

}  // namespace spool::detail

namespace spool::optim {

/// Gradient descent, with optional momentum.
class SGD : public detail::FusedOptimizer {
public:
    explicit SGD(const ParameterRegistry& parameters, const SGDOptions& options = {})
        : FusedOptimizer(parameters, options) {}
};

/// Steps by the running mean of the gradient over its running root mean square. Weight decay is added to the gradient.
class Adam : public detail::FusedOptimizer {
public:
    explicit Adam(const ParameterRegistry& parameters, const AdamOptions& options = {})
        : FusedOptimizer(parameters, options) {}
};

/// `Adam`, but weight decay shrinks the weight itself.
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

/// Divides each gradient by its running root mean square.
class RMSprop : public detail::FusedOptimizer {
public:
    explicit RMSprop(const ParameterRegistry& parameters, const RMSpropOptions& options = {})
        : FusedOptimizer(parameters, options) {}
};

/// Divides each gradient by the root of the sum of its squares so far.
class Adagrad : public detail::FusedOptimizer {
public:
    explicit Adagrad(const ParameterRegistry& parameters, const AdagradOptions& options = {})
        : FusedOptimizer(parameters, options) {}
};

}  // namespace spool::optim
