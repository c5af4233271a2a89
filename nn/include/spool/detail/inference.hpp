// Running a model that other threads may be running too.
#pragma once

#include <spool/grad_mode.hpp>
#include <spool/nn/module.hpp>

namespace spool::detail {

/// While one lives, this thread records nothing, and has modes of its own for the tree, which start as eval. The
/// modules themselves are not written.
class Inference {
public:
    [[nodiscard]] explicit Inference(const nn::Module& model);
    Inference(const Inference&) = delete;
    Inference& operator=(const Inference&) = delete;
    ~Inference();

    /// The innermost one of this thread, or null.
    static Inference* innermost();

    /// If set, it sees each call of a layer, with the output as the hooks have left it.
    std::function<void(const nn::Layer& layer, const Tensor& input, const Tensor& output)> on_call;

private:
    friend struct Switches;

    NoGrad no_grad_;
    std::map<const Switches*, bool> modes_;
    Inference* outer_;
};

}  // namespace spool::detail
