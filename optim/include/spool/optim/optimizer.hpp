// What all optimizers share: groups, the schedule, state keyed by path, and a step that is all or nothing.
// A new optimizer declares its state and writes the update of one parameter:
//
//     struct SignMomentum : optim::Optimizer {
//         explicit SignMomentum(const ParameterRegistry& parameters)
//             : Optimizer(parameters, {.kind = "SignMomentum", .lr = 1e-3, .state = {"momentum"}}) {}
//
//         Tensor update(optim::Update& u) override {
//             u.state[0] = 0.9 * u.state[0] + u.grad;
//             return u.value - u.lr * sign(u.state[0]);
//         }
//     };
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <spool/named_tensors.hpp>
#include <spool/optim/schedule.hpp>
#include <spool/registry.hpp>
#include <string>
#include <vector>

namespace spool::detail {
class FusedOptimizer;
}

namespace spool::optim {

/// Parameters with settings of their own. See `Optimizer::add_group`.
struct GroupOptions {
    std::string name{};                    ///< By which the group is changed and saved.
    ParameterRegistry parameters{};        ///< Such as `net.parameters().under("head")`.
    double lr_multiplier = 1;              ///< Of the optimizer's rate, before the schedule: its floor stays as it is.
    std::optional<double> weight_decay{};  ///< By default the optimizer's.
    bool requires_grad = true;             ///< Off, the group's parameters are frozen.
};

/// What applies to one parameter at the next step.
struct ParameterSettings {
    std::string group;          ///< Empty if it is in none.
    double lr = 0;              ///< With the schedule and the group applied.
    double weight_decay = 0;    ///< The group's, or else the optimizer's.
    bool requires_grad = true;  ///< False if it is frozen.
};

/// What a subclass tells `Optimizer` of itself.
struct OptimizerOptions {
    std::string kind = "Optimizer";  ///< For messages, and to recognize saved state.
    double lr = 1e-3;                ///< The learning rate that the schedule scales.
    double weight_decay = 0;         ///< For the parameters whose group sets none.
    /// The names of the tensors that are kept for each parameter. Each has its shape, and starts as zeros.
    std::vector<std::string> state{};
    /// Its other options by name, so that a resumed run can tell which have changed.
    std::map<std::string, double> others{};
};

/// One parameter's turn in a step.
struct Update {
    const std::string& name;    ///< The parameter's path.
    Tensor value;               ///< Its values before the step.
    Tensor grad;                ///< Its gradient.
    std::vector<Tensor> state;  ///< In the order of `OptimizerOptions::state`. Assign the new values.
    std::int64_t step;          ///< 1 at this parameter's first update.
    double lr;                  ///< With the schedule and the group applied.
    double weight_decay;        ///< The group's, or else the optimizer's.
};

/// Computes a loss. It may leave `backward` to the optimizer, which has emptied the gradients before.
using Closure = std::function<Tensor()>;

/// The base of all optimizers. A subclass overrides `update`.
class Optimizer {
public:
    Optimizer(const ParameterRegistry& parameters, OptimizerOptions options);
    Optimizer(Optimizer&&) noexcept = default;
    Optimizer& operator=(Optimizer&&) noexcept = default;
    virtual ~Optimizer() = default;

    /// Updates each trainable parameter that has a gradient. If it throws, nothing has changed.
    void step();
    /// Computes the gradients with `closure`, steps, and returns the loss from before the step.
    Tensor step(const Closure& closure);
    /// Whether a step needs the closure, and may call it many times, as in L-BFGS. `fit` asks this.
    [[nodiscard]] virtual bool needs_closure() const { return false; }
    /// Empties the cell of each parameter.
    void zero_grad() const { parameters_.zero_grad(); }

    /// What it updates.
    [[nodiscard]] const ParameterRegistry& parameters() const { return parameters_; }
    /// Its kind, its rate and its other settings.
    [[nodiscard]] const OptimizerOptions& options() const { return options_; }
    /// The steps taken so far.
    [[nodiscard]] std::int64_t steps() const { return steps_; }

    /// The rate of the next step, outside the groups.
    [[nodiscard]] double lr() const { return schedule_.rate(steps_, options_.lr); }
    /// Sets the rate that the schedule scales.
    void set_lr(double lr);
    /// The schedule in force.
    [[nodiscard]] const Schedule& schedule() const { return schedule_; }
    /// A schedule reads the optimizer's own count of steps.
    void set_schedule(Schedule schedule) { schedule_ = std::move(schedule); }
    /// Tells a plateau schedule the latest metric.
    void report(double metric) { schedule_.report(metric); }

    /// The group takes those of its parameters that no earlier group holds. The optimizer must have them all.
    void add_group(const GroupOptions& group);
    /// Each with the parameters that it took.
    [[nodiscard]] const std::vector<GroupOptions>& groups() const { return groups_; }
    /// Changes a group's share of the rate.
    void set_lr_multiplier(std::string_view group, double lr_multiplier);
    /// Changes a group's weight decay.
    void set_weight_decay(std::string_view group, double weight_decay);
    /// Freezes or unfreezes the group's parameters.
    void set_requires_grad(std::string_view group, bool requires_grad);
    /// What the next step will use for the parameter of this name.
    [[nodiscard]] ParameterSettings settings(std::string_view parameter) const;

    /// The rate, the step count, the schedule's and groups' state, and `state.PATH.NAME` for each parameter,
    /// with whether it is frozen.
    [[nodiscard]] virtual NamedTensors state() const;
    /// All or nothing. Set the schedule and add the groups first: functions and selections are not saved.
    virtual void load_state(const NamedTensors& state);

protected:
    /// The parameter's new value. Nothing is recorded, and nothing is written until every parameter has one.
    virtual Tensor update(Update& update);
    /// The body of `step(closure)`, for a method that evaluates the loss more than once.
    virtual Tensor minimize(const Closure& evaluate);

private:
    friend class detail::FusedOptimizer;

    struct Entry {
        NamedParameter named;
        std::optional<std::size_t> group{};
        std::int64_t steps = 0;
        std::vector<Tensor> state{};
    };
    struct Turn {
        Entry* entry;
        Tensor grad;
        Tensor ids;  // Of the rows in `grad`, or undefined if that is dense.
        double lr;
        double weight_decay;
    };

    virtual void apply(std::span<Turn> turns);
    void update_all();
    void check_slots() const;
    [[nodiscard]] std::vector<Tensor> state_for(const Entry& entry) const;
    [[nodiscard]] ParameterSettings settings_of(const Entry& entry, double lr, bool named) const;
    GroupOptions& group_named(std::string_view name);

    ParameterRegistry parameters_;
    OptimizerOptions options_;
    Schedule schedule_;
    std::vector<GroupOptions> groups_;
    std::map<std::string, std::size_t, std::less<>> group_places_;
    std::vector<Entry> entries_;
    std::int64_t steps_ = 0;
};

}  // namespace spool::optim
