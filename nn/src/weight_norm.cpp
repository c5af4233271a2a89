#include <spool/detail/layout.hpp>
#include <spool/nn/weight_norm.hpp>

#include "tree.hpp"

namespace spool::nn {
namespace {

/// The lengths of the parts of `weight`, in a `shape` that broadcasts to it.
Tensor part_lengths(const Tensor& weight, const Shape& shape) {
    Dims across;
    for (std::int64_t dim = 0; dim < weight.dim(); ++dim) {
        if (shape.empty() || shape[dim] == 1) across.push_back(dim);
    }
    return reshape(vector_norm(weight, 2, across), shape);
}

}  // namespace

void Normalizable::members(Members& add) {
    add("weight_g", norm_.lengths);
    add(norm_.lengths.defined() ? "weight_v" : norm_.left.defined() ? "weight_orig" : "weight", weight);
    add("bias", bias);
    add("weight_u", norm_.left);
    add("weight_v", norm_.right);
}

Tensor Normalizable::normalized(std::int64_t iterations) {
    if (norm_.lengths.defined()) return weight * (norm_.lengths / part_lengths(weight, norm_.lengths.shape()));
    const Tensor matrix = flatten(transpose(weight, 0, output_dim_), 1);
    for (; iterations > 0; --iterations) {
        norm_.right.set_value(normalize(matmul(norm_.left, matrix.detach()), {.dim = 0}));
        norm_.left.set_value(normalize(matmul(matrix.detach(), norm_.right), {.dim = 0}));
    }
    return weight / dot(norm_.left, matmul(matrix, norm_.right));
}

void Normalizable::add_weight_norm(std::optional<std::int64_t> dim) {
    if (is_normalized()) detail::fail("add_weight_norm: this ", kind(), " has a norm already");
    Shape shape = Shape::filled(dim ? weight.dim() : 0, 1);
    if (dim) dim = detail::wrap_dim("add_weight_norm", *dim, weight.shape());
    if (dim) shape[*dim] = weight.size(*dim);
    norm_.lengths = Parameter(part_lengths(weight.value().detach(), shape));
    norm_.compute = &Normalizable::normalized;
    ++detail::ModuleAccess::switches(*this)->changes;
}

void Normalizable::add_spectral_norm(std::int64_t n_power_iterations) {
    if (is_normalized()) detail::fail("add_spectral_norm: this ", kind(), " has a norm already");
    const Tensor left = randn({weight.value().size(output_dim_)}, detail::wider(weight.dtype()));
    norm_.iterations = detail::require_positive("add_spectral_norm", "n_power_iterations", n_power_iterations);
    norm_.left = Parameter::buffer(left);
    norm_.right = Parameter::buffer(zeros({weight.numel() / left.numel()}, left.dtype()));
    norm_.compute = &Normalizable::normalized;
    normalized(15);  // So that eval mode works from the start.
    ++detail::ModuleAccess::switches(*this)->changes;
}

void Normalizable::remove_norm() {
    if (!is_normalized()) detail::fail("remove_norm: this ", kind(), " has no norm");
    detail::replace_untied(weight, normalized(0).detach());
    norm_ = {};
    ++detail::ModuleAccess::switches(*this)->changes;
}

}  // namespace spool::nn
