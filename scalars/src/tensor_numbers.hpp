// Between tensors and lists of numbers.
#pragma once

#include <algorithm>
#include <spool/detail/storage.hpp>
#include <spool/detail/visit.hpp>
#include <vector>

namespace spool::detail {

/// Contiguous, and not copied if it is so already.
inline Tensor in_doubles(const Tensor& x) {
    const Tensor dense = packed(x.detach());
    if (x.dtype() == DType::f64) return dense;
    const Tensor wide = allocate(x.shape(), DType::f64);
    std::copy_n(raw<float>(dense), x.numel(), raw_mut<double>(wide));
    return wide;
}

inline std::vector<double> numbers_of(const Tensor& x) {
    const Tensor dense = packed(x);
    return visit_float(x.dtype(),
                       [&]<class T>(T) { return std::vector<double>(raw<T>(dense), raw<T>(dense) + dense.numel()); });
}

template <class Numbers>
Tensor tensor_of(const Numbers& numbers, const Shape& shape, DType dtype) {
    const Tensor result = allocate(shape, dtype);
    visit_float(dtype, [&]<class T>(T) {
        std::ranges::transform(numbers, raw_mut<T>(result), [](const auto& x) { return static_cast<T>(x); });
    });
    return result;
}

}  // namespace spool::detail
