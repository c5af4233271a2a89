// Lets an audit see which layers a pass calls, and whose mode it reads.
#pragma once

#include <spool/detail/watcher.hpp>
#include <spool/nn/module.hpp>

namespace spool::detail {

class ModuleWatcher : public Watcher {
public:
    [[nodiscard]] bool keeps_inputs() const override { return false; }
    /// Runs the layer's `forward`.
    virtual Tensor call(nn::Layer& layer, const Tensor& x) = 0;
    virtual void on_mode_read(const nn::Module& module) = 0;
};

}  // namespace spool::detail
