// Scaling vectors to unit length.
#include <spool/detail/layout.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/visit.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/normalization.hpp>
#include <spool/ops/reductions.hpp>
#include <spool/ops/sums.hpp>

namespace spool {

using namespace detail;

Tensor normalize(const Tensor& x, const NormalizeOptions& options) {
    Op op("normalize", x, attribute("p", options.p), attribute("dim", options.dim), attribute("eps", options.eps));
    require_floating(op.name(), x);
    const Tensor length = vector_norm(x, options.p, wrap_dims(op.name(), options.dim, x.shape()), keepdim);
    return op.result(x / where(length < options.eps, options.eps, length));
}

Tensor cosine_similarity(const Tensor& a, const Tensor& b, std::int64_t dim, double eps) {
    Op op("cosine_similarity", a, b, attribute("dim", dim), attribute("eps", eps));
    if (!(eps >= 0)) op.fail<Error>("eps must not be negative, and is ", eps);
    const auto [first, second] = promote(op.name(), a, b, DType::f32);
    const Shape shape = broadcast_shapes(op.name(), a.shape(), b.shape());
    dim = wrap_dim(op.name(), dim, shape);
    const auto direction = [&](const Tensor& operand) {
        const Tensor x = broadcast_to(operand, shape);
        const Tensor length = vector_norm(x, 2, dim, keepdim);
        // As in PyTorch, a length that is raised to `eps` keeps its own derivative.
        return x / (length + where(length < eps, eps - length.detach(), 0));
    };
    return op.result(sum(direction(first) * direction(second), dim));
}

}  // namespace spool
