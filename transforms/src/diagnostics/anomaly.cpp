#include <spool/anomaly.hpp>
#include <spool/ops/reductions.hpp>

#include "common.hpp"

namespace spool {
namespace {

enum class Damage : std::uint8_t { none, infinity, nan };

Damage damage_of(const std::vector<Tensor>& tensors) {
    Damage worst = Damage::none;
    for (const Tensor& x : tensors) {
        if (!x.defined() || !is_floating(x.dtype()) || all(isfinite(x)).item<bool>()) continue;
        worst = std::max(worst, any(isnan(x)).item<bool>() ? Damage::nan : Damage::infinity);
    }
    return worst;
}

Damage damage_given_to(const OpEvent& op) {
    Damage worst = damage_of(op.inputs);
    for (const OpAttribute& attribute : op.attributes) {
        const double* const number = std::get_if<double>(&attribute.value);
        if (number && !std::isfinite(*number))
            worst = std::max(worst, std::isnan(*number) ? Damage::nan : Damage::infinity);
    }
    return worst;
}

std::string title_of(const OpEvent& op) { return detail::text(op.name, op.backward ? " backward" : ""); }

std::string shapes_of(const std::vector<Tensor>& tensors) {
    std::string listed;
    for (const Tensor& x : tensors) {
        if (x.defined()) listed += detail::text(listed.empty() ? "" : ", ", x.shape());
    }
    return listed;
}

}  // namespace

void DetectAnomaly::on_begin(const OpEvent& op) {
    if (!outer_depth_) outer_depth_ = op.depth;
    if (op.depth > *outer_depth_) return;
    first_inside_.clear();
    given_to_write_ = op.details.overwrites ? std::optional(static_cast<int>(damage_given_to(op))) : std::nullopt;
}

void DetectAnomaly::on_end(const OpEvent& op) {
    const bool is_inner = outer_depth_ && op.depth > *outer_depth_;
    if (is_inner && op.details.overwrites) return;  // To read the whole for each part would be quadratic.
    const Damage made = damage_of(op.outputs);
    if (made == Damage::none) return;

    const Damage given = !is_inner && given_to_write_ ? static_cast<Damage>(*given_to_write_) : damage_given_to(op);
    if (made <= given) {
        if (!is_inner && given == Damage::nan && first_given_.empty()) first_given_ = title_of(op);
        return;
    }
    // A composed op may pass through an infinity on purpose, so only its result counts.
    if (is_inner) {
        if (op.backward && first_inside_.empty()) first_inside_ = title_of(op);
        return;
    }
    detail::fail<GraphError>(
        title_of(op), " made ", made == Damage::nan ? "NaN" : "an infinity", " from ",
        op.backward ? "gradients of " : "inputs of ", shapes_of(op.inputs),
        first_inside_.empty() ? "" : "; inside it, the first was " + first_inside_,
        first_given_.empty() ? "" : "; earlier, " + first_given_ + " was given NaN that no op had made");
}

}  // namespace spool
