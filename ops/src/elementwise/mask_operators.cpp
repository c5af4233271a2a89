#include <spool/detail/fail.hpp>
#include <spool/ops/compare.hpp>

namespace spool {
namespace {

const Tensor& mask_for(const char* symbol, const Tensor& x) {
    if (x.dtype() != DType::boolean) detail::fail("operator", symbol, ": needs boolean masks, not ", x.dtype());
    return x;
}

}  // namespace

Tensor operator&(const Tensor& a, const Tensor& b) { return logical_and(mask_for("&", a), mask_for("&", b)); }
Tensor operator|(const Tensor& a, const Tensor& b) { return logical_or(mask_for("|", a), mask_for("|", b)); }
Tensor operator^(const Tensor& a, const Tensor& b) { return logical_xor(mask_for("^", a), mask_for("^", b)); }
Tensor operator~(const Tensor& x) { return logical_not(mask_for("~", x)); }

}  // namespace spool
