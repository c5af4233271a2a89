// An argument that may be a tensor, a parameter or a C++ number.
#pragma once

#include <concepts>
#include <spool/tensor.hpp>
#include <utility>

namespace spool {

class Parameter;

namespace detail {
struct OperandAccess;
}

/// A tensor, a parameter or a number. A number takes the type of the tensor beside it, unless it is of a higher kind:
/// `ints * 0.5` is `f32`.
class Operand {
public:
    Operand(const Tensor& tensor) : tensor_(tensor) {}
    Operand(Tensor&& tensor) : tensor_(std::move(tensor)) {}
    Operand(Scalar number) : number_(number), is_number_(true) {}
    template <Number T>
    Operand(T number) : Operand(Scalar(number)) {}
    template <std::same_as<Parameter> Handle>
    Operand(const Handle& parameter) : tensor_(parameter.value()) {}

private:
    friend struct detail::OperandAccess;

    Tensor tensor_;
    Scalar number_;
    bool is_number_ = false;
};

}  // namespace spool
