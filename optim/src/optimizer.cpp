#include <algorithm>
#include <spool/detail/pool.hpp>
#include <spool/detail/require.hpp>
#include <spool/factories.hpp>
#include <spool/grad_mode.hpp>
#include <spool/graph.hpp>
#include <spool/optim/optimizer.hpp>

namespace spool::optim {

using namespace detail;

Optimizer::Optimizer(const ParameterRegistry& parameters, OptimizerOptions options)
    : parameters_(parameters), options_(std::move(options)) {
    if (parameters.empty()) fail(options_.kind, ": there are no parameters to optimize");
    require_not_negative(options_.kind, "lr", options_.lr);
    require_not_negative(options_.kind, "weight_decay", options_.weight_decay);
    for (const NamedParameter& named : parameters) entries_.push_back({named});
}

void Optimizer::set_lr(double lr) { options_.lr = require_not_negative(options_.kind, "lr", lr); }

void Optimizer::check_slots() const {
    for (const Entry& entry : entries_) {
        if (!ParameterAccess::abandoned(entry.named.parameter)) continue;
        fail(options_.kind, ": \"", entry.named.name,
             "\" was tied or replaced after the optimizer was made; make the optimizer afterwards");
    }
}

void Optimizer::step() {
    check_slots();
    update_all();
    ++steps_;
}

Tensor Optimizer::step(const Closure& closure) {
    check_slots();
    Tensor loss = minimize([&] {
        const GradMode recording(true);
        zero_grad();
        const Tensor value = closure();
        const auto has_grad = [](const Entry& entry) { return entry.named.parameter.has_grad(); };
        if (std::ranges::none_of(entries_, has_grad)) value.backward();
        return value.detach();
    });
    ++steps_;
    return loss;
}

Tensor Optimizer::minimize(const Closure& evaluate) {
    Tensor loss = evaluate();
    update_all();
    return loss;
}

void Optimizer::update_all() {
    const double rate = require_not_negative(options_.kind, "the scheduled rate", lr());
    PoolVector<Turn> turns;
    turns.reserve(entries_.size());
    for (Entry& entry : entries_) {
        if (!entry.named.parameter.has_grad()) continue;
        const ParameterSettings settings = settings_of(entry, rate, false);
        if (!settings.requires_grad) continue;
        auto [ids, grad] = entry.named.parameter.value().cell().rows();
        turns.push_back({&entry, std::move(grad), std::move(ids), settings.lr, settings.weight_decay});
    }
    const NoGrad no_grad;
    apply(turns);
}

std::vector<Tensor> Optimizer::state_for(const Entry& entry) const {
    const Tensor& value = entry.named.parameter;
    std::vector<Tensor> state;
    for (std::size_t i = 0; i < options_.state.size(); ++i) {
        state.push_back(entry.state.empty() ? zeros_like(value) : entry.state[i].to(value.dtype()));
    }
    return state;
}

void Optimizer::apply(std::span<Turn> turns) {
    std::vector<Update> updates;
    for (const auto& [entry, grad, ids, lr, weight_decay] : turns) {
        const auto& [name, parameter] = entry->named;
        updates.push_back({name, parameter.value().detach(), ids.defined() ? parameter.grad() : grad, state_for(*entry),
                           entry->steps + 1, lr, weight_decay});
        Update& next = updates.back();
        const Tensor value = update(next);
        const auto fits = [&](const Tensor& x) { return x.defined() && x.shape() == entry->named.parameter.shape(); };
        if (!fits(value) || next.state.size() != options_.state.size() || !std::ranges::all_of(next.state, fits)) {
            fail<ShapeError>(options_.kind, ": the new value and state of \"", name, "\" must be ", parameter.shape());
        }
        next.value = packed(value.detach().to(parameter.dtype()));
    }
    for (std::size_t i = 0; i < turns.size(); ++i) {
        Entry& entry = *turns[i].entry;
        entry.named.parameter.set_value(updates[i].value);
        entry.state = std::move(updates[i].state);
        ++entry.steps;
    }
}

Tensor Optimizer::update(Update& /*update*/) {
    fail(options_.kind, ": has no update for step(); it needs step(closure)");
}

}  // namespace spool::optim
