// Finding the op, forward or backward, that made the first NaN or infinity.
//
//     const DetectAnomaly detect;
//     loss_of(batch).backward();  // Throws: "sqrt backward made NaN ..."
#pragma once

#include <optional>
#include <spool/observer.hpp>
#include <string>

namespace spool {

/// While it lives, an op on this thread throws `GraphError` if it makes an infinity from finite inputs, or NaN from
/// inputs without one. So a mask of `-inf` that the program gives is no anomaly. It reads every tensor, which is slow.
class DetectAnomaly final : private Observer {
private:
    void on_begin(const OpEvent& op) override;
    void on_end(const OpEvent& op) override;

    // Mutable, so that a detector can be declared const.
    mutable std::optional<int> outer_depth_;
    mutable std::optional<int> given_to_write_;  // The damage in the inputs of an open op that writes in place.
    mutable std::string first_inside_;
    mutable std::string first_given_;
};

}  // namespace spool
