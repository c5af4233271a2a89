#include "attention/fused_attention.hpp"

#include <array>

#include "support/common.hpp"
#include "support/matrix_batch.hpp"

namespace spool::detail {
namespace {

/// Multiply-adds that cost as much as one element of light work.
constexpr Index products_per_element = 8;

/// A dense tensor with contiguous rows, whose other dimensions lie in memory in the order of `like`. Heads are usually
/// a view of [batch, position, head, width], and the view that merges them again then needs no copy.
Tensor allocate_in_order(const Shape& shape, const Strides& like, DType dtype) {
    Dims order = axis_range(0, shape.rank());
    const auto rank_of = [&](Index dim) { return std::pair(like[dim] == 0 ? -max_elements : -like[dim], dim); };
    std::ranges::sort(order.begin(), order.end() - 1, {}, rank_of);
    Strides strides = shape;
    Index step = 1;
    for (Index i = shape.rank() - 1; i >= 0; --i) {
        strides[order[i]] = step;
        step *= shape[order[i]];
    }
    return view(allocate({step}, dtype), shape, strides);
}

using Gradients = std::array<Tensor, 3>;

/// Room for the three gradients, for each query head. If the operands are thirds of one projection, so are these, and
/// the derivative of the split finds them joined.
template <class T>
Gradients allocate_gradients(const Attention& in, Wanted wanted) {
    const std::array operands{&in.query, &in.key, &in.value};
    const auto is_third = [&](std::size_t i) {
        const Tensor& part = *operands[i];
        return wants(wanted, i) && part.shares_storage_with(in.query) && part.shape() == in.query.shape() &&
               part.strides() == in.query.strides();
    };
    Gradients gradients;
    if (is_third(0) && is_third(1) && is_third(2) && raw<T>(in.key) > raw<T>(in.query) && in.query.dim() < max_rank) {
        const Strides like = followed_by({raw<T>(in.key) - raw<T>(in.query)}, in.query.strides());
        const Tensor all = allocate_in_order(followed_by({3}, in.query.shape()), like, dtype_of<T>);
        const Strides strides(all.strides().begin() + 1, all.strides().end());
        for (Index i = 0; i < 3; ++i) gradients[i] = view(all, in.query.shape(), strides, i * all.strides()[0]);
        return gradients;
    }
    for (std::size_t i = 0; i < 3; ++i) {
        const Shape shape = matrices(batch_of(in.query), operands[i]->size(-2), operands[i]->size(-1));
        if (wants(wanted, i)) gradients[i] = allocate_in_order(shape, operands[i]->strides(), dtype_of<T>);
    }
    return gradients;
}

/// The query heads that each head of keys or values serves.
Index group_of(const Attention& in, const Tensor& x) { return x.dim() < 3 ? 1 : in.query.size(-3) / x.size(-3); }

Index head_count(const Attention& in) { return in.query.numel() / (in.shape.queries * in.shape.width); }

/// Of one head's forward pass, in elements of light work.
Index work_of(const AttentionShape& shape) {
    const auto scores = static_cast<double>(shape.queries) * static_cast<double>(shape.keys);
    const auto per_score = 2 + static_cast<double>(shape.width + shape.value_width) / products_per_element;
    return static_cast<Index>(std::min(scores * per_score, static_cast<double>(max_elements)));
}

/// What a pass takes beside the operands. The forward pass fills the `weights`, if they are defined, and the backward
/// pass reads them.
struct AttentionPass {
    Tensor weights{}, output{}, output_grad{};
    Gradients gradients{};
};

/// Threads share out the strips of a forward pass, but only whole heads of a backward pass.
template <class T>
void run_heads(const Attention& in, const AttentionPass& pass) {
    const Tensor dropout = packed_if_defined(in.dropout);
    const Tensor mask = in.mask.defined() ? broadcast_to(in.mask.detach(),
                                                         matrices(batch_of(in.query), in.shape.queries, in.shape.keys))
                                          : in.mask;
    const auto head = [&](Index number) {
        return AttentionHead<T>{.query = matrix_of<T>(in.query, number),
                                .key = matrix_of<T>(in.key, number / group_of(in, in.key)),
                                .value = matrix_of<T>(in.value, number / group_of(in, in.value)),
                                .mask = matrix_of<T>(mask, number),
                                .dropout = matrix_of<T>(dropout, number),
                                .weights = rows_of<T>(pass.weights, number).data,
                                .output = rows_of<T>(pass.output, number),
                                .output_grad = matrix_of<T>(pass.output_grad, number),
                                .query_grad = rows_of<T>(pass.gradients[0], number),
                                .key_grad = rows_of<T>(pass.gradients[1], number),
                                .value_grad = rows_of<T>(pass.gradients[2], number)};
    };
    const bool forward = pass.output.defined();
    const Index parts = forward ? in.shape.strips() : 1;
    const Index grain = grain_for(forward ? work_of(in.shape) / parts : 2 * work_of(in.shape));
    parallel_for(head_count(in) * parts, grain, [&](Index begin, Index end) {
        const AttentionKernels<T>& kernels = attention_kernels(T{});
        AttentionHead<T> next = head(begin / parts);
        for (Index start = begin / parts * parts; start < end; start += parts) {
            const auto now = std::exchange(next, start + parts < end ? head(start / parts + 1) : AttentionHead<T>{});
            forward
                ? kernels.forward(in.shape, now, next, std::max<Index>(begin - start, 0), std::min(end - start, parts))
                : kernels.backward(in.shape, now, next);
        }
    });
}

Tensor sum_groups(const Attention& in, Tensor gradient, const Tensor& x) {
    if (!gradient.defined() || group_of(in, x) == 1) return gradient;
    return sum(unflatten(gradient, -3, {x.size(-3), group_of(in, x)}), -3);
}

Gradients plain_gradients(const Attention& in, const Tensor& g, Wanted wanted) {
    const auto mix_for_keys = [](const Tensor& shares, const Tensor& rows, const Tensor& like) {
        return matmul(transpose(in_groups(shares, like)), in_groups(rows, like));
    };
    Gradients gradients;
    const Tensor weights = in.plain_weights();
    if (wants(wanted, 2)) gradients[2] = mix_for_keys(in.dropped(weights), g, in.value);
    if (!wants(wanted, 0) && !wants(wanted, 1)) return gradients;
    const Tensor slopes = in.dropped(grouped_product(g, transpose(in.value)));
    const Tensor of_scores = weights * (slopes - sum(slopes * weights, -1, keepdim)) * in.shape.scale;
    if (wants(wanted, 0)) gradients[0] = grouped_product(of_scores, in.key);
    if (wants(wanted, 1)) gradients[1] = mix_for_keys(of_scores, in.query, in.key);
    return gradients;
}

Attention attention_in(Call c) { return {c[0], c[1], c[2], c[3], c[4], c.state<AttentionShape>()}; }

/// The samples are further heads. Only the mask broadcasts.
Tensors attending(BatchedCall& b) {
    b.align(3, b.shape_of(0).rank());
    for (int i = 0; i < std::ssize(b.inputs()); ++i) {
        if (i != 3) b.spread(i);
    }
    return b.run();
}

Gradients fused_gradients(const Attention& in, const Tensor& g, const Tensor& weights, Wanted wanted) {
    static constexpr Definition definition =
        general_op<[](Call c) { return fused_gradients(attention_in(c), c[5], c[6], c["wanted"]); }>("attend_backward",
                                                                                                     attending);
    Op op(definition, in.query, in.key, in.value, in.mask, in.dropout, g, weights, with_state(in.shape),
          attribute("wanted", wanted));
    Gradients gradients = visit_float(g.dtype(), [&]<class T>(T) {
        const Gradients to = allocate_gradients<T>(in, wanted);
        run_heads<T>(in, {.weights = weights, .output_grad = g, .gradients = to});
        return Gradients{to[0], sum_groups(in, to[1], in.key), sum_groups(in, to[2], in.value)};
    });
    op.end({&gradients[0], &gradients[1], &gradients[2]});
    return gradients;
}

/// The output, and as a note the weights if it `keeps` them.
std::array<Tensor, 2> attend(const Attention& in, bool keeps) {
    static constexpr Definition definition =
        general_op<[](Call c) { return attend(attention_in(c), c["keeps"]); }>("attend", attending);
    Op op(definition, in.query, in.key, in.value, in.mask, in.dropout, with_state(in.shape), attribute("keeps", keeps));
    const DType dtype = in.query.dtype();
    Tensor weights =
        keeps ? allocate({head_count(in), in.shape.strips(), in.shape.weights_in_strip()}, dtype) : Tensor();
    const Shape shape = matrices(batch_of(in.query), in.shape.queries, in.shape.value_width);
    Tensor output = allocate_in_order(shape, in.query.strides(), dtype);
    visit_float(dtype, [&]<class T>(T) { run_heads<T>(in, {.weights = weights, .output = output}); });
    op.note(weights);
    auto derivative = joint_derivative([in, weights](BackwardContext& context, Wanted wanted) {
        const Tensor& g = context.output_grad(0);
        return grad_enabled() ? plain_gradients(in, g, wanted) : fused_gradients(in, g, weights, wanted);
    });
    return {record(op.as("scaled_dot_product_attention"), std::move(output), {in.query, in.key, in.value},
                   std::move(derivative)),
            weights};
}

}  // namespace

Tensor fused_attention(const Attention& in) {
    // Weights are kept while they are no larger than the operands, so memory stays linear in the length.
    const bool is_small = in.shape.keys <= 2 * (in.shape.width + in.shape.value_width);
    return attend(in, is_small && needs_grad(in.query, in.key, in.value))[0];
}

}  // namespace spool::detail
