#include <spool/ops/math.hpp>

#include "elementwise/kernels/formulas.hpp"

namespace spool {

using namespace detail;

const Definition detail::exp_op = elementwise_op<exp>("exp");
const Definition detail::expm1_op = elementwise_op<expm1>("expm1");
const Definition detail::log_op = elementwise_op<log>("log");
const Definition detail::log1p_op = elementwise_op<log1p>("log1p");
const Definition detail::log2_op = elementwise_op<log2>("log2");
const Definition detail::log10_op = elementwise_op<log10>("log10");
const Definition detail::sigmoid_op = elementwise_op<sigmoid>("sigmoid");
const Definition detail::logaddexp_op = elementwise_op<logaddexp>("logaddexp");
const Definition detail::sin_op = elementwise_op<sin>("sin");
const Definition detail::cos_op = elementwise_op<cos>("cos");
const Definition detail::tan_op = elementwise_op<tan>("tan");
const Definition detail::asin_op = elementwise_op<asin>("asin");
const Definition detail::acos_op = elementwise_op<acos>("acos");
const Definition detail::atan_op = elementwise_op<atan>("atan");
const Definition detail::atan2_op = elementwise_op<atan2>("atan2");
const Definition detail::sinh_op = elementwise_op<sinh>("sinh");
const Definition detail::cosh_op = elementwise_op<cosh>("cosh");
const Definition detail::tanh_op = elementwise_op<tanh>("tanh");
const Definition detail::asinh_op = elementwise_op<asinh>("asinh");
const Definition detail::acosh_op = elementwise_op<acosh>("acosh");
const Definition detail::atanh_op = elementwise_op<atanh>("atanh");
const Definition detail::logistic_op = elementwise_op<logistic>("sigmoid");

Tensor exp(Tensor x) { return unary(exp_op, &Formulas::exp, std::move(x)); }
Tensor expm1(Tensor x) { return unary(expm1_op, &Formulas::expm1, std::move(x)); }
Tensor log(Tensor x) { return unary(log_op, &Formulas::log, std::move(x)); }
Tensor log1p(Tensor x) { return unary(log1p_op, &Formulas::log1p, std::move(x)); }
Tensor log2(Tensor x) { return unary(log2_op, &Formulas::log2, std::move(x)); }
Tensor log10(Tensor x) { return unary(log10_op, &Formulas::log10, std::move(x)); }
Tensor sigmoid(Tensor x) { return unary(sigmoid_op, &Formulas::sigmoid, std::move(x)); }
Tensor logaddexp(Operand a, Operand b) {
    return binary(logaddexp_op, &Formulas::logaddexp, std::move(a), std::move(b));
}

Tensor sin(Tensor x) { return unary(sin_op, &Formulas::sin, std::move(x)); }
Tensor cos(Tensor x) { return unary(cos_op, &Formulas::cos, std::move(x)); }
Tensor tan(Tensor x) { return unary(tan_op, &Formulas::tan, std::move(x)); }
Tensor asin(Tensor x) { return unary(asin_op, &Formulas::asin, std::move(x)); }
Tensor acos(Tensor x) { return unary(acos_op, &Formulas::acos, std::move(x)); }
Tensor atan(Tensor x) { return unary(atan_op, &Formulas::atan, std::move(x)); }
Tensor atan2(Operand y, Operand x) { return binary(atan2_op, &Formulas::atan2, std::move(y), std::move(x)); }

Tensor sinh(Tensor x) { return unary(sinh_op, &Formulas::sinh, std::move(x)); }
Tensor cosh(Tensor x) { return unary(cosh_op, &Formulas::cosh, std::move(x)); }
Tensor tanh(Tensor x) { return unary(tanh_op, &Formulas::tanh, std::move(x)); }
Tensor asinh(Tensor x) { return unary(asinh_op, &Formulas::asinh, std::move(x)); }
Tensor acosh(Tensor x) { return unary(acosh_op, &Formulas::acosh, std::move(x)); }
Tensor atanh(Tensor x) { return unary(atanh_op, &Formulas::atanh, std::move(x)); }

Tensor detail::logistic(Tensor x) { return unary(logistic_op, &Formulas::logistic, std::move(x)); }

Tensor detail::tanh_backward(Tensor g, Tensor y) {
    static constexpr Definition definition = elementwise_op<tanh_backward>("tanh_backward");
    return binary(definition, &Formulas::tanh_backward, std::move(g), std::move(y));
}

}  // namespace spool
