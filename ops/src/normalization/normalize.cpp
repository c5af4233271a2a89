// Scaling by a norm: vectors to unit length, the cosine of their angle, and each channel by its neighbours.
#include <spool/ops/normalization.hpp>

#include "reductions/kernels/reductions.hpp"
#include "support/common.hpp"

namespace spool {

using namespace detail;

namespace {

/// Vectors in a unit that is near their length, so that no length or derivative is out of range.
struct ScaledVectors {
    ScaledVectors(const Tensor& x, double p, const Dims& dims, double eps)
        : unit(p == 0 ? scalar(1, x.dtype())
                      : clamp(vector_norm(x.detach(), p, dims, keepdim), std::max(eps, least_normal(x.dtype())),
                              largest_finite(x.dtype()))),
          values(x / unit),
          length(vector_norm(values, p, dims, keepdim)),
          least(eps / unit) {}

    /// As in PyTorch's cosine, a length that is raised to the least one keeps its own derivative.
    [[nodiscard]] Tensor raised_length() const { return length + where(length < least, least - length.detach(), 0); }

    Tensor unit, values, length, least;
};

std::array<Tensor, 2> cosine_gradients(const Tensor& a, const Tensor& b, const Tensor& notes, const Tensor& g,
                                       Index dim, Wanted wanted) {
    static constexpr Definition definition = general_op<cosine_gradients>("cosine_backward", along_dims);
    Op op(definition, a, b, notes, g, attribute("dim", dim), attribute("wanted", wanted));
    std::array<Tensor, 2> gradients;
    for (const std::size_t k : {0U, 1U}) gradients[k] = wants(wanted, k) ? allocate(a.shape(), a.dtype()) : Tensor();
    Lines(a.shape(), dim).map(statistics_kernels().cosine_backward, {a, b, notes, g}, {gradients[0], gradients[1]});
    op.end({&gradients[0], &gradients[1]});
    return gradients;
}

/// The same in differentiable ops: `da = g * (b / |b| - cosine * a / |a|) / |a|`. `g` keeps the dimension.
std::array<Tensor, 2> plain_cosine_gradients(const Tensor& a, const Tensor& b, const Tensor& g, Index dim, double eps,
                                             Wanted wanted) {
    const ScaledVectors vectors[] = {{a, 2, dim, eps}, {b, 2, dim, eps}};
    const Tensor lengths[] = {vectors[0].raised_length(), vectors[1].raised_length()};
    const Tensor directions[] = {vectors[0].values / lengths[0], vectors[1].values / lengths[1]};
    const Tensor cosine = sum(directions[0] * directions[1], dim, keepdim);
    std::array<Tensor, 2> gradients;
    for (const std::size_t k : {0U, 1U}) {
        if (!wants(wanted, k)) continue;
        const ScaledVectors& own = vectors[k];
        const Tensor along = own.values * (cosine / where(own.length == 0, 1, own.length));
        gradients[k] = (directions[1 - k] - along) * (g / lengths[k] / own.unit);
    }
    return gradients;
}

/// The cosines, and the kernel's notes.
std::array<Tensor, 2> cosines_of(const Tensor& a, const Tensor& b, Index dim, double eps) {
    static constexpr Definition definition = general_op<cosines_of>("cosine", along_dims);
    Op op(definition, a, b, attribute("dim", dim), attribute("eps", eps));
    Shape shape = a.shape();
    const Lines lines(shape, dim);
    if (!shape.empty()) shape.erase(dim);
    Tensor cosines = allocate(shape, a.dtype());
    Tensor notes = allocate({lines.count * cosine_notes}, a.dtype());
    lines.map(statistics_kernels().cosine, {a, b}, {cosines, notes}, &eps);
    op.note(notes);
    auto derivative = joint_derivative([a, b, notes, dim, eps](BackwardContext& context, Wanted wanted) {
        const Tensor& g = context.output_grad(0);
        if (!grad_enabled()) return cosine_gradients(a, b, notes, g, dim, wanted);
        return plain_cosine_gradients(a, b, reshape(g, Lines(a.shape(), dim).kept), dim, eps, wanted);
    });
    return {record(op.as("cosine_similarity"), std::move(cosines), {a, b}, std::move(derivative)), notes};
}

}  // namespace

Tensor normalize(const Tensor& x, const NormalizeOptions& options) {
    if (is_bf16(x)) return normalize(widen(x), options);
    Op op("normalize", x, attribute("p", options.p), attribute("dim", options.dim), attribute("eps", options.eps));
    require_floating(op.name(), x);
    const ScaledVectors vectors(x, options.p, wrap_dims(op.name(), options.dim, x.shape()), options.eps);
    return op.result(vectors.values / where(vectors.length < vectors.least, vectors.least, vectors.length));
}

const Definition detail::cosine_similarity_op{"cosine_similarity"};

Tensor cosine_similarity(const Tensor& a, const Tensor& b, Index dim, double eps) {
    Op op(cosine_similarity_op, a, b, attribute("dim", dim), attribute("eps", eps));
    if (!(eps >= 0)) op.fail<Error>("eps must not be negative, and is ", eps);
    auto [first, second] = promote(op.name(), a, b, DType::f32);
    Shape shape = broadcast_shapes(op.name(), a.shape(), b.shape());
    dim = wrap_dim(op.name(), dim, shape);
    if (shape.numel() == 0) return op.result(sum(first * second, dim));
    for (Tensor* operand : {&first, &second}) {
        if (operand->shape() != shape) *operand = broadcast_to(*operand, shape);
    }
    return op.result(cosines_of(first, second, dim, eps)[0]);
}

Tensor local_response_norm(const Tensor& x, Index size, const LocalResponseNormOptions& options) {
    Op op("local_response_norm", x, attribute("size", size), attribute("alpha", options.alpha),
          attribute("beta", options.beta), attribute("k", options.k));
    if (x.dim() < 2) op.fail("needs [batch, channels, ...], not ", x.shape());
    if (size < 1) op.fail<Error>("the size must be positive, not ", size);
    if (!is_floating(wider(x.dtype()))) op.fail<Error>("needs floats, not ", x.dtype());
    const Index channels = x.size(1);
    const Index before = std::min(size / 2, channels);
    const Index after = std::min((size - 1) / 2, channels);
    const Tensor squares = pad(square(x), margins_along(1, x.dim(), before, after));
    Tensor sums = narrow(squares, 1, 0, channels);
    for (Index shift = 1; shift <= before + after; ++shift)
        sums = std::move(sums) + narrow(squares, 1, shift, channels);
    return op.result(x * pow(std::move(sums) * (options.alpha / static_cast<double>(size)) + options.k, -options.beta));
}

}  // namespace spool
