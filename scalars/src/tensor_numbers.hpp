// Between tensors and lists of numbers.
#pragma once

#include <algorithm>
#include <spool/detail/storage.hpp>
#include <spool/detail/visit.hpp>
#include <vector>

namespace spool::detail {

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
