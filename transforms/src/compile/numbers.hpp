// What a step computes from single numbers, as instructions of a straight-line program. A boolean is 1 or 0.
#pragma once

#include <spool/detail/straight_line.hpp>

#include "common.hpp"

namespace spool::detail {

using Ids = boost::container::small_vector<codegen::Id, 5>;

/// From the inputs' elements at one place to the outputs'. An output with a smaller shape is the sum of those.
struct Rule {
    std::function<Ids(codegen::StraightLine&, const Ids&)> apply{};
    bool calls = false;  ///< Whether it calls a formula's kernel.

    explicit operator bool() const { return apply != nullptr; }
};

/// Empty for a step that does not work element by element.
Rule rule_for(const TracedStep& step, const PoolVector<TracedValue>& values);

/// Here 0 stands for a zero, which is left out.
codegen::Id plus(codegen::StraightLine& line, codegen::Id a, codegen::Id b);

/// For a square `a`, turns `b` into `a⁻¹ b`, and gives the determinant. Both are in row-major order. If it is
/// `guarded`, the code gives up where `a` is nearly singular, or the determinant leaves the range.
codegen::Id eliminate(codegen::StraightLine& line, Ids a, Ids& b, DType dtype, bool guarded);

}  // namespace spool::detail
