// How the engine ends an observer scope.
#pragma once

#include <spool/observer.hpp>

namespace spool::detail {

struct ScopeAccess {
    /// Tells the observers that the op has ended, if its scope is open. `node` is what it recorded, if anything.
    static void report(OpScope& scope, std::span<Tensor> outputs, Node* node = nullptr);
    /// The innermost scope if it is an op of this name, and otherwise null.
    static OpScope* open_scope_named(OpName name);
};

}  // namespace spool::detail
