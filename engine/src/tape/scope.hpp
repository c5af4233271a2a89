// How the engine ends an observer scope.
#pragma once

#include <spool/record.hpp>

namespace spool::detail {

struct ScopeAccess {
    /// Shows the watchers an op's outputs before they are recorded or reported, if its scope is open.
    static void prepare(OpScope& scope, std::span<Tensor> outputs, bool records);
    /// Tells the observers that the op has ended, if its scope is open. `node` is what it recorded, if anything.
    static void report(OpScope& scope, std::span<Tensor> outputs, Node* node = nullptr);
    /// The innermost scope if it is that of this op, and otherwise null.
    static OpScope* open_scope_of(const OpInfo& info);
};

}  // namespace spool::detail
