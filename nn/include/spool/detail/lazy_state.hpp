// Loading a module from values that are read only once they are known to fit.
#pragma once

#include <functional>
#include <spool/nn/module.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace spool::detail {

struct LazyTensor {
    std::string name;
    Shape shape{};
    DType dtype{};
    /// Gives the values in `dtype`.
    std::function<Tensor()> read{};
    /// If it is not empty, why the tensor cannot be read. Nothing else but the name is then known.
    std::string fault{};
};

/// What `Module::load_state` does. Messages start with `caller`.
nn::LoadReport load_lazily(std::string_view caller, nn::Module& module, const std::vector<LazyTensor>& state,
                           const nn::LoadOptions& options);

}  // namespace spool::detail
