// Running a function that was written for one sample on a whole batch, in batched ops.
//
//     const auto length = [](const Tensor& v) { return sqrt(dot(v, v)); };
//     vmap(length, randn({100, 3}));  // 100 lengths
//
// The result is that of a loop over the samples, and so are its derivatives. The function is called once, on the first
// sample, and the ops that it ran are run again on the batch. So it may not take a mapped value out of its tensor, make
// a shape depend on one, write to a buffer or call `backward`: each of those throws. Random ops draw anew for each
// sample.
#pragma once

#include <cstdint>
#include <optional>
#include <spool/functional.hpp>
#include <vector>

namespace spool {

/// The options of `vmap`.
struct VmapOptions {
    /// For each input the dimension to map over, or `std::nullopt` to give it whole to each sample. By default 0.
    std::vector<std::optional<std::int64_t>> in_dims{};
    /// Where the samples lie in the result.
    std::int64_t out_dim = 0;
    /// At most this many samples at a time, to bound memory. By default all.
    std::optional<std::int64_t> chunk_size{};
};

/// A function from several tensors to several.
using TensorsFunction = std::function<std::vector<Tensor>(const std::vector<Tensor>&)>;

/// Applies `function` to each sample of the inputs, and stacks the results.
Tensor vmap(const UnaryFunction& function, const Tensor& input, const VmapOptions& options = {});
Tensor vmap(const TensorFunction& function, const std::vector<Tensor>& inputs, const VmapOptions& options = {});
/// For a function with several results.
std::vector<Tensor> vmap(const TensorsFunction& function, const std::vector<Tensor>& inputs,
                         const VmapOptions& options = {});

}  // namespace spool
