// The first-order optimizers: their options, and their steps on whole parameters and on rows.
#include <spool/detail/parallel.hpp>
#include <spool/optim/first_order.hpp>

#include "common.hpp"
#include "update_kernels.hpp"

namespace spool::detail {

using namespace optim;

namespace {

// Each of these checks a rule's options, and names its state in the order that the kernel expects.

OptimizerOptions described(const SGDOptions& options) {
    OptimizerOptions result{"SGD", options.lr, options.weight_decay};
    if (require_not_negative("SGD", "momentum", options.momentum) != 0) result.state = {"momentum_buffer"};
    require_fraction("SGD", "dampening", options.dampening);
    if (options.nesterov && (options.momentum == 0 || options.dampening != 0)) {
        fail("SGD: nesterov needs momentum and no dampening");
    }
    result.others = {{"momentum", options.momentum}, {"dampening", options.dampening}, {"nesterov", options.nesterov}};
    return result;
}

template <class Options>
OptimizerOptions described_adam(const std::string& kind, const Options& options) {
    require_below_one(kind, "the first of betas", options.betas.first);
    require_below_one(kind, "the second of betas", options.betas.second);
    require_not_negative(kind, "eps", options.eps);
    OptimizerOptions result{kind, options.lr, options.weight_decay, {"exp_avg", "exp_avg_sq"}};
    if (options.amsgrad) result.state.emplace_back("max_exp_avg_sq");
    result.others = {{"betas.first", options.betas.first},
                     {"betas.second", options.betas.second},
                     {"eps", options.eps},
                     {"amsgrad", options.amsgrad}};
    return result;
}

OptimizerOptions described(const AdamOptions& options) { return described_adam("Adam", options); }
OptimizerOptions described(const AdamWOptions& options) { return described_adam("AdamW", options); }
OptimizerOptions described(const SparseAdamOptions& options) {
    return described_adam("SparseAdam", AdamOptions{options.lr, options.betas, options.eps});
}

OptimizerOptions described(const RMSpropOptions& options) {
    require_fraction("RMSprop", "alpha", options.alpha);
    require_not_negative("RMSprop", "eps", options.eps);
    OptimizerOptions result{"RMSprop", options.lr, options.weight_decay, {"square_avg"}};
    if (require_not_negative("RMSprop", "momentum", options.momentum) != 0)
        result.state.emplace_back("momentum_buffer");
    if (options.centered) result.state.emplace_back("grad_avg");
    result.others = {
        {"alpha", options.alpha}, {"eps", options.eps}, {"momentum", options.momentum}, {"centered", options.centered}};
    return result;
}

OptimizerOptions described(const AdagradOptions& options) {
    require_not_negative("Adagrad", "lr_decay", options.lr_decay);
    require_not_negative("Adagrad", "initial_accumulator_value", options.initial_accumulator_value);
    require_not_negative("Adagrad", "eps", options.eps);
    return {
        "Adagrad", options.lr, options.weight_decay, {"sum"}, {{"lr_decay", options.lr_decay}, {"eps", options.eps}}};
}

OptimizerOptions described_rule(const UpdateRule& rule) {
    OptimizerOptions result = std::visit([](const auto& options) { return described(options); }, rule);
    result.others["maximize"] = std::visit([](const auto& options) { return options.maximize; }, rule);
    return result;
}

}  // namespace

FusedOptimizer::FusedOptimizer(const ParameterRegistry& parameters, const UpdateRule& rule)
    : Optimizer(parameters, described_rule(rule)), rule_(rule) {}

bool FusedOptimizer::skips_unused_rows(const Turn& turn) const {
    if (std::holds_alternative<SparseAdamOptions>(rule_)) return true;
    if (turn.weight_decay != 0) return false;
    if (const auto* const sgd = std::get_if<SGDOptions>(&rule_)) return sgd->momentum == 0;
    // The first step gives every sum its initial value.
    const auto* const adagrad = std::get_if<AdagradOptions>(&rule_);
    return adagrad && (turn.entry->steps > 0 || adagrad->initial_accumulator_value == 0);
}

void FusedOptimizer::apply(std::span<Turn> turns) {
    // Whatever can run out of memory comes before the first write.
    for (Turn& turn : turns) {
        Entry& entry = *turn.entry;
        Tensor& value = ParameterAccess::slot(entry.named.parameter).value;
        make_exclusive(value);
        if (turn.ids.defined() && !skips_unused_rows(turn)) {
            turn.grad = value.grad();
            turn.ids = {};
        }
        if (!turn.grad.is_contiguous()) turn.grad = packed(turn.grad);
        if (entry.state.empty() || entry.state[0].dtype() != value.dtype()) entry.state = state_for(entry);
        for (Tensor& kept : entry.state) make_exclusive(kept);
    }
    for (const Turn& turn : turns) {
        Entry& entry = *turn.entry;
        const Tensor& value = entry.named.parameter;
        UpdateArrays arrays{value.dtype(), raw_mut<void>(value), raw<void>(turn.grad), {}, ++entry.steps,
                            turn.lr,       turn.weight_decay};
        std::ranges::transform(entry.state, arrays.state, raw_mut<void>);
        // Threads share out the rows, or blocks that end at the edge of a cache line.
        arrays.ids = turn.ids.defined() ? raw<std::int64_t>(turn.ids) : nullptr;
        arrays.count = turn.grad.numel();
        if (arrays.count == 0) continue;
        arrays.width = arrays.ids ? arrays.count / turn.ids.numel() : 64;
        parallel_for(ceil_div(arrays.count, arrays.width), grain_for(4 * arrays.width),
                     [&](std::int64_t begin, std::int64_t end) { update_kernel()(rule_, arrays, begin, end); });
    }
}

}  // namespace spool::detail
