// Rules for an op that runs a user's function, which a pointer to a function cannot hold.
#pragma once

#include <spool/detail/rules.hpp>

namespace spool::detail {

/// An argument of an op's scope. `op(inputs)` runs the op again, and is copied only when something observes.
template <class Callable>
struct UserRules {
    Form form;
    const Callable& op;
};

template <class Callable>
void describe(OpEvent& event, const UserRules<Callable>& rules) {
    const auto run = [](const OpEvent& call) {
        return as_outputs((*static_cast<const Callable*>(call.details.state.get()))(call.inputs));
    };
    event.details.rules = {rules.form, run};
    event.details.state = std::make_shared<const Callable>(rules.op);
}

}  // namespace spool::detail
