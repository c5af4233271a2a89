#include <spool/ops/math.hpp>

#include "elementwise/kernels/formulas.hpp"

namespace spool {

using namespace detail;

Tensor exp(Tensor x) { return unary<exp>("exp", &Formulas::exp, std::move(x)); }
Tensor expm1(Tensor x) { return unary<expm1>("expm1", &Formulas::expm1, std::move(x)); }
Tensor log(Tensor x) { return unary<log>("log", &Formulas::log, std::move(x)); }
Tensor log1p(Tensor x) { return unary<log1p>("log1p", &Formulas::log1p, std::move(x)); }
Tensor log2(Tensor x) { return unary<log2>("log2", &Formulas::log2, std::move(x)); }
Tensor log10(Tensor x) { return unary<log10>("log10", &Formulas::log10, std::move(x)); }
Tensor sigmoid(Tensor x) { return unary<sigmoid>("sigmoid", &Formulas::sigmoid, std::move(x)); }
Tensor logaddexp(Operand a, Operand b) {
    return binary<logaddexp>("logaddexp", &Formulas::logaddexp, std::move(a), std::move(b));
}

Tensor sin(Tensor x) { return unary<sin>("sin", &Formulas::sin, std::move(x)); }
Tensor cos(Tensor x) { return unary<cos>("cos", &Formulas::cos, std::move(x)); }
Tensor tan(Tensor x) { return unary<tan>("tan", &Formulas::tan, std::move(x)); }
Tensor asin(Tensor x) { return unary<asin>("asin", &Formulas::asin, std::move(x)); }
Tensor acos(Tensor x) { return unary<acos>("acos", &Formulas::acos, std::move(x)); }
Tensor atan(Tensor x) { return unary<atan>("atan", &Formulas::atan, std::move(x)); }
Tensor atan2(Operand y, Operand x) { return binary<atan2>("atan2", &Formulas::atan2, std::move(y), std::move(x)); }

Tensor sinh(Tensor x) { return unary<sinh>("sinh", &Formulas::sinh, std::move(x)); }
Tensor cosh(Tensor x) { return unary<cosh>("cosh", &Formulas::cosh, std::move(x)); }
Tensor tanh(Tensor x) { return unary<tanh>("tanh", &Formulas::tanh, std::move(x)); }
Tensor asinh(Tensor x) { return unary<asinh>("asinh", &Formulas::asinh, std::move(x)); }
Tensor acosh(Tensor x) { return unary<acosh>("acosh", &Formulas::acosh, std::move(x)); }
Tensor atanh(Tensor x) { return unary<atanh>("atanh", &Formulas::atanh, std::move(x)); }

Tensor detail::logistic(Tensor x) { return unary<logistic>("sigmoid", &Formulas::logistic, std::move(x)); }

Tensor detail::tanh_backward(Tensor g, Tensor y) {
    return binary<tanh_backward>("tanh_backward", &Formulas::tanh_backward, std::move(g), std::move(y));
}

}  // namespace spool
