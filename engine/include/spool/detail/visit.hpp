// From a run-time element type to a template.
#pragma once

#include <spool/detail/fail.hpp>
#include <spool/tensor.hpp>
#include <string_view>

namespace spool::detail {

[[noreturn]] void fail_on_bf16();

/// Calls `function(T{})` with `float` or `double`. The caller has checked that the type is one of them.
template <class Function>
decltype(auto) visit_float(DType dtype, const Function& function) {
    if (dtype == DType::f32) return function(float{});
    return function(double{});
}

/// Calls `function(T{})` with the C++ type of `dtype`, which ops must have widened from `bf16`.
template <class Function>
decltype(auto) visit(DType dtype, const Function& function) {
    if (is_floating(dtype)) return visit_float(dtype, function);
    if (dtype == DType::i64) return function(std::int64_t{});
    if (dtype == DType::u8) return function(std::uint8_t{});
    if (dtype == DType::bf16) fail_on_bf16();
    return function(bool{});
}

inline void require_floating(std::string_view op, const Tensor& x) {
    if (!is_floating(x.dtype())) fail(op, ": needs f32 or f64, not ", x.dtype());
}

}  // namespace spool::detail
