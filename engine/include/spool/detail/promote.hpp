// Bringing operands to one element type.
#pragma once

#include <algorithm>
#include <spool/operand.hpp>
#include <string_view>

namespace spool::detail {

struct OperandAccess {
    static bool is_number(const Operand& x) { return x.is_number_; }
    static Scalar number(const Operand& x) { return x.number_; }
    static Tensor& tensor(Operand& x) { return x.tensor_; }
    static const Tensor& tensor(const Operand& x) { return x.tensor_; }
};

/// The type of an elementwise result: PyTorch's, except that an `f64` tensor of any rank wins.
DType result_type(const Operand& a, const Operand& b);

/// The operand as a tensor of `dtype`. The cast is recorded.
Tensor as_tensor(Operand&& x, DType dtype);

/// `x` itself if it has that type, and otherwise a cast. Inside an op it spares the node that `cast` always makes.
Tensor as_type(Tensor x, DType dtype);

/// `x` itself if it is floating, and otherwise cast to `f32`.
Tensor as_floating(Tensor x);

inline bool is_bf16(const Tensor& x) { return x.dtype() == DType::bf16; }

/// `x` itself, or cast to `f32` if it is `bf16`. An op that does not promote its operands starts with this.
Tensor widen(const Tensor& x);

struct Promoted {
    Tensor a;
    Tensor b;
};

/// Two tensors of their result type, or of `least` if that is higher, which are checked to broadcast together.
Promoted promote(std::string_view op, Operand&& a, Operand&& b, DType least = DType::boolean);

/// Checks that `x = op(x, y)` may go ahead under the rules for leaves, and does it.
Tensor& update(std::string_view name, Tensor& x, Operand&& y, Tensor (*op)(Operand, Operand),
               DType least = DType::boolean);

}  // namespace spool::detail
