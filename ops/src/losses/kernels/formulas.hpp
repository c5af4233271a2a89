// The formulas of the losses that compare element with element. Each is multiplied by its constant `c`.
#pragma once

#include "support/pointwise.hpp"

namespace spool::detail {

struct LossFormulas {
    static Formula weigh(), squared(), absolute(), huber(), bernoulli(), logistic(), divergence(), log_divergence();
};

/// `weight * term`, but 0 in value and gradient where the weight is 0, even if the term is infinite or NaN.
Tensor weigh(Tensor weight, Tensor term);

}  // namespace spool::detail
