// Taking tensors apart along a dimension, and putting them together. The parts are views.
#pragma once

#include <optional>
#include <spool/operand.hpp>
#include <vector>

namespace spool {

/// Python's `x[start:end:step]` along `dim`: ends may be negative or absent, and are clipped. The step is positive.
Tensor slice(Tensor x, std::int64_t dim, std::optional<std::int64_t> start = std::nullopt,
             std::optional<std::int64_t> end = std::nullopt, std::int64_t step = 1);
/// `length` entries from `start` on. Unlike `slice`, it throws if they are not all there.
Tensor narrow(Tensor x, std::int64_t dim, std::int64_t start, std::int64_t length);
/// One entry, without the dimension.
Tensor select(Tensor x, std::int64_t dim, std::int64_t index);

/// `x` with that slice replaced by `value`, which broadcasts to it. With `std::move(x)` it can work in place.
Tensor slice_scatter(Tensor x, Operand value, std::int64_t dim, std::optional<std::int64_t> start = std::nullopt,
                     std::optional<std::int64_t> end = std::nullopt, std::int64_t step = 1);
/// The same for one entry.
Tensor select_scatter(Tensor x, Operand value, std::int64_t dim, std::int64_t index);

/// The same as an assignment to `x`, by the rules of `+=`: it is recorded, and under `NoGrad` a leaf stays that leaf.
void set_slice(Tensor& x, std::int64_t dim, std::int64_t start, std::int64_t end, Operand value);
/// The same for one entry.
void set_select(Tensor& x, std::int64_t dim, std::int64_t index, Operand value);

/// Parts of `size` entries each. The last may be shorter.
std::vector<Tensor> split(const Tensor& x, std::int64_t size, std::int64_t dim = 0);
/// Parts of the given sizes, which must add up.
std::vector<Tensor> split(const Tensor& x, const Shape& sizes, std::int64_t dim = 0);
std::vector<Tensor> split(const Tensor& x, std::initializer_list<detail::AnyInteger> sizes, std::int64_t dim = 0);
/// At most `chunks` parts of one size. The last may be shorter.
std::vector<Tensor> chunk(const Tensor& x, std::int64_t chunks, std::int64_t dim = 0);
/// Each entry, without the dimension.
std::vector<Tensor> unbind(const Tensor& x, std::int64_t dim = 0);

/// Joins along a dimension that the tensors have. Types promote.
Tensor cat(const std::vector<Tensor>& tensors, std::int64_t dim = 0);
/// Joins tensors of one shape along a new dimension.
Tensor stack(const std::vector<Tensor>& tensors, std::int64_t dim = 0);

}  // namespace spool
