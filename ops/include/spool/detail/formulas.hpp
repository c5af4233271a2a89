// The elementwise ops' vector kernels. Generated code calls them too.
#pragma once

#include <spool/detail/map.hpp>

namespace spool::detail {

/// The numbers in a formula, such as a slope or a bound.
struct Constants {
    double a = 0;
    double b = 0;
    double c = 0;
};

/// A formula, compiled for one instruction set. Its operands are the inputs and then the output.
struct CompiledFormula {
    MapKernel value;
    /// Reads the output's gradient and the operands, and gives a gradient for each input.
    MapKernel gradients;
    /// For each input, a bit for each operand that its gradient reads.
    std::uint8_t reads[max_map_outputs];
    /// One input's gradient in differentiable ops. Only the baseline's instance has it.
    Tensor (*on_tensors)(std::size_t input, const Tensor& g, const Tensor* operands, Constants constants);
};

struct Formula {
    const CompiledFormula* best;  ///< For the best instruction set that the processor has.
    const CompiledFormula* baseline;
};

/// What an op tells a pass that fuses. The kernel's inputs are the op's.
struct FormulaUse {
    Formula formula;
    Constants constants;
    std::size_t inputs;  ///< Of the formula.
    bool gives_gradients;
};

/// Each has a function of its own, so that a program holds only those that it calls.
struct Formulas {
    static Formula sub(), neg(), div(), mul_div(), remainder(), square(), sqrt(), rsqrt(), reciprocal();
    static Formula pow(), small_power(), hypot(), abs(), sign(), floor(), ceil(), trunc(), round();
    static Formula maximum(), minimum(), clamp(), relu(), relu_backward(), sigmoid(), logistic();
    static Formula exp(), expm1(), log(), log1p(), log2(), log10(), logaddexp(), logit(), xlogy();
    static Formula sinh(), cosh(), tanh(), tanh_backward(), asinh(), acosh(), atanh();
    static Formula sin(), cos(), tan(), asin(), acos(), atan(), atan2();
    static Formula erf(), erfc(), ndtr(), erfinv(), lgamma(), polygamma();
    static Formula gelu(), gelu_by_tanh(), silu(), mish(), leaky_relu(), prelu(), elu(), softplus(), log_sigmoid();
    static Formula softsign(), hardsigmoid(), hardswish(), threshold(), shrink(), tanhshrink(), gate();
};

using FormulaName = Formula (*)();

}  // namespace spool::detail
