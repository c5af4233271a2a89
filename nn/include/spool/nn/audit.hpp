// Finds what would fail silently: something that `members` forgot is neither trained, saved nor put in eval mode.
//
//     const nn::AuditReport report = nn::audit(net, [&] { return mse_loss(net(x), y); });
//     if (!report.clean()) std::cerr << report;
#pragma once

#include <functional>
#include <iosfwd>
#include <spool/nn/module.hpp>
#include <string>
#include <vector>

namespace spool::nn {

/// What `audit` found.
struct AuditReport {
    /// Describes each parameter, buffer or sublayer that the pass used and the tree does not list. A sublayer counts
    /// once for all that it holds, and not at all if it has neither state nor a mode.
    std::vector<std::string> unlisted;
    /// The paths of trainable parameters that the loss does not depend on.
    std::vector<std::string> unused;

    /// Whether it found nothing.
    [[nodiscard]] bool clean() const { return unlisted.empty() && unused.empty(); }
};

/// Prints the findings.
std::ostream& operator<<(std::ostream& out, const AuditReport& report);

/// Runs `pass`, which returns a loss, once. Gradients, buffers and the thread's generator stay as they were.
AuditReport audit(const Module& module, const std::function<Tensor()>& pass);

/// The same as part of a real step: the pass draws its random numbers and moves its buffers.
AuditReport audit_step(const Module& module, const std::function<Tensor()>& pass);

}  // namespace spool::nn
