#include "linalg/each_matrix.hpp"

namespace spool {

using namespace detail;

namespace {

/// The lower factors of `a`, which has no history.
Tensor lower_factors(const Op& op, Tensor a) {
    Tensor l = allocate(a.shape(), a.dtype());
    if (a.empty()) return l;
    const Index size = a.size(-1);
    const auto fail_at = [&](Index i) { reject_matrix(op, l.shape(), i, "is not positive definite"); };
    visit_float(a.dtype(), [&]<class T>(T) {
        if (size <= small_size) {
            const MatrixStack<T> stack = stack_of<T>(a);
            return parallel_for(batch_of(a).numel(), grain_for_matrices(a), [&](Index begin, Index end) {
                const Index stop = small_kernels(T{}).cholesky(stack, size, raw_mut<T>(l), begin, end);
                if (stop < end) fail_at(stop);
            });
        }
        for_each_matrix(a, [&](Index i) {
            const T kept = Triangular<T>::cholesky(matrix_of<T>(a, i), size, rows_of<T>(l, i));
            if (std::is_same_v<T, double> ? kept > 0 : kept > 1e-3) return;
            if (std::is_same_v<T, double>) fail_at(i);
            // Cancellation has taken half the digits of an `f32` pivot.
            const auto one_of = [&](const Tensor& x) {
                return view(x, {size, size}, {x.strides().end()[-2], x.strides().back()},
                            matrix_of<T>(x, i).data - raw<T>(x));
            };
            const Tensor wide = as_type(one_of(a), DType::f64);
            const Tensor factor = allocate(wide.shape(), DType::f64);
            if (!(Triangular<double>::cholesky(matrix_of<double>(wide), size, rows_of<double>(factor)) > 0)) fail_at(i);
            copy_into(one_of(l), as_type(factor, DType::f32));
        });
    });
    return l;
}

/// The symmetric gradient of `a` in a = l · lᵀ.
Tensor cholesky_grad(const Tensor& l, const Tensor& g) {
    if (grad_enabled() || l.size(-1) <= small_size) {
        const Tensor lower = tril(matmul(transpose(l), tril(g)));
        const Tensor middle = (lower + transpose(tril(lower, -1))) * 0.5;
        return solve_triangular(l, solve_triangular(transpose(l), middle, {.upper = true}), {.left = false});
    }
    static constexpr Definition definition = general_op<cholesky_grad>("cholesky_backward", spreading);
    Op op(definition, l, g);
    Tensor result = allocate(l.shape(), l.dtype());
    visit_float(l.dtype(), [&]<class T>(T) {
        for_each_matrix(l, [&](Index i) {
            Triangular<T>::cholesky_backward(matrix_of<T>(l, i), matrix_of<T>(g, i), l.size(-1), rows_of<T>(result, i));
        });
    });
    return op.result(std::move(result));
}

}  // namespace

Tensor cholesky(const Tensor& a, const CholeskyOptions& options) {
    if (is_bf16(a)) return cholesky(widen(a), options);
    static constexpr Definition definition =
        general_op<[](Call c) { return cholesky(c[0], {c["upper"]}); }>("cholesky", leading, {.checks = true});
    Op op(definition, a, attribute("upper", options.upper));
    require_square(op, a);
    const auto turned = [upper = options.upper](const Tensor& x) { return upper ? transpose(x) : x; };
    return record(
        op, turned(lower_factors(op, turned(a.detach()))),
        wrt(a, [turned](const Tensor& g, const Tensor& factor) { return cholesky_grad(turned(factor), turned(g)); }));
}

}  // namespace spool
