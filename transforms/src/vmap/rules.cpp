// A rule gives the outputs with their elements in the right order, in whatever shape: a value gets its shape where it
// is used. Where a rule gives none, or an op has no rule, the op runs once for each sample.
#include "vmap/rules.hpp"

#include <algorithm>
#include <spool/detail/rules.hpp>
#include <spool/ops.hpp>
#include <unordered_map>

namespace spool::detail {
namespace {

using Int = std::int64_t;

Shape batched(const BatchedCall& b, Shape shape) {
    shape.insert(0, b.size);
    return shape;
}

Tensors again_on(const BatchedCall& b) { return b.call.details.rules.again(b.call); }

auto& attribute_of(BatchedCall& b, std::string_view name) {
    return std::ranges::find(b.call.attributes, name, &OpAttribute::name)->value;
}

bool maps_only(const BatchedCall& b, std::size_t input) {
    for (std::size_t i = 0; i < b.call.inputs.size(); ++i) {
        if (b.is_mapped(i) != (i == input)) return false;
    }
    return true;
}

/// Gives an unmapped input the samples too.
void spread(BatchedCall& b, std::size_t input) {
    Tensor& x = b.call.inputs[input];
    if (!b.is_mapped(input) && x.defined()) x = repeated(x, b.size);
}

/// Gives a mapped input its shape, with each sample padded to `rank` dimensions, so that it broadcasts as it did.
void align(BatchedCall& b, std::size_t input, Int rank = 0) {
    if (!b.is_mapped(input)) return;
    Shape shape = batched(b, b.shape_of(input));
    while (shape.rank() <= rank) shape.insert(1, 1);
    b.call.inputs[input] = shaped(std::move(b.call.inputs[input]), shape);
}

Int highest_rank(const BatchedCall& b) {
    Int rank = 0;
    for (const Tensor& x : b.step.call.inputs) rank = x.defined() ? std::max(rank, x.dim()) : rank;
    return rank;
}

void shift_dims(BatchedCall& b) {
    const auto shift = [](Int& dim) { dim += dim >= 0 ? 1 : 0; };
    for (auto& [name, value] : b.call.attributes) {
        if (!name.starts_with("dim")) continue;
        if (Int* const dim = std::get_if<Int>(&value)) shift(*dim);
        if (Shape* const dims = std::get_if<Shape>(&value)) std::ranges::for_each(*dims, shift);
    }
}

Tensors broadcasting(BatchedCall& b) {
    for (std::size_t i = 0; i < b.call.inputs.size(); ++i) align(b, i, highest_rank(b));
    return again_on(b);
}

Tensors reshaping(BatchedCall& b) { return {std::move(b.call.inputs[0])}; }

Tensors along_dims(BatchedCall& b) {
    if (b.shape_of(0).empty() && b.call.name != "stack") return {};
    for (std::size_t i = 0; i < b.call.inputs.size(); ++i) spread(b, i);
    shift_dims(b);
    return again_on(b);
}

/// `cat` passes over a blank of shape [0], which the samples would give a shape.
Tensors joining(BatchedCall& b) {
    for (std::size_t i = 0; i < b.call.inputs.size(); ++i) spread(b, i);
    std::erase_if(b.call.inputs, [rank = highest_rank(b)](const Tensor& x) { return x.dim() <= rank; });
    shift_dims(b);
    return again_on(b);
}

/// No dimension stands for all of them, and so for the sample as one row.
Tensors reducing(BatchedCall& b) {
    auto& dims =
        std::ranges::find_if(b.call.attributes, [](const OpAttribute& a) { return a.name.starts_with("dim"); })->value;
    const Shape* const list = std::get_if<Shape>(&dims);
    if (!b.shape_of(0).empty() && (list ? !list->empty() : std::holds_alternative<Int>(dims))) return along_dims(b);
    b.call.inputs[0] = shaped(std::move(b.call.inputs[0]), {b.size, b.shape_of(0).numel()});
    list ? void(dims = Shape{1}) : void(dims = Int{1});
    return again_on(b);
}

Tensors rolling(BatchedCall& b) { return std::get<Shape>(attribute_of(b, "dims")).empty() ? Tensors() : along_dims(b); }

Tensors permuting(BatchedCall& b) {
    shift_dims(b);
    std::get<Shape>(attribute_of(b, "dims")).insert(0, 0);
    return again_on(b);
}

Tensors stretching(BatchedCall& b) {
    const Shape& shape = b.step.call.outputs[0].shape();
    align(b, 0, shape.rank());
    return {broadcast_to(b.call.inputs[0], batched(b, shape))};
}

Tensors summing_to(BatchedCall& b) {
    Shape shape = b.step.call.outputs[0].shape();
    while (shape.rank() < b.shape_of(0).rank()) shape.insert(0, 1);
    return {sum_to(std::move(b.call.inputs[0]), batched(b, shape))};
}

Tensors tiling(BatchedCall& b) {
    Shape& repeats = std::get<Shape>(attribute_of(b, "repeats"));
    align(b, 0, repeats.rank());
    repeats.insert(0, 1);
    return again_on(b);
}

/// The first input gets a value, which is the last and broadcasts, at a place that is the same for all samples.
Tensors writing(BatchedCall& b) {
    const std::size_t value = b.call.inputs.size() - 1;
    if (value == 2 && b.is_mapped(1)) return {};
    spread(b, 0);
    align(b, value, b.shape_of(0).rank() - (b.call.name == "select_scatter" ? 1 : 0));
    shift_dims(b);
    return again_on(b);
}

Tensors selecting(BatchedCall& b) {
    if (maps_only(b, 0)) return shift_dims(b), again_on(b);
    if (b.is_mapped(0) || b.shape_of(0).empty()) return {};
    const Int dim = (std::get<Int>(attribute_of(b, "dim")) + b.shape_of(0).rank()) % b.shape_of(0).rank();
    const Tensor picked = index_select(b.call.inputs[0], dim, flatten(b.call.inputs[1]));
    return {moved_dim(unflatten(picked, dim, {b.size, b.shape_of(1).numel()}), dim, 0)};
}

/// A part is a layout within the dense whole, so the samples' parts lie one whole apart.
Tensors part_of_whole(BatchedCall& b) {
    const bool adds = b.call.inputs.size() == 2;
    const Int whole = adds ? b.step.call.outputs[0].numel() : b.shape_of(0).numel();
    for (std::size_t i = 0; i < b.call.inputs.size(); ++i) spread(b, i);
    if (adds) std::get<Shape>(attribute_of(b, "whole")).insert(0, b.size);
    std::get<Shape>(attribute_of(b, "shape")).insert(0, b.size);
    std::get<Shape>(attribute_of(b, "strides")).insert(0, whole);
    return again_on(b);
}

/// The op takes any leading dimensions on this input.
template <std::size_t input>
Tensors leading(BatchedCall& b) {
    return maps_only(b, input) ? again_on(b) : Tensors();
}

/// The first input has a batch of its own, which the samples join.
Tensors folding(BatchedCall& b) {
    if (!maps_only(b, 0)) return {};
    const bool has_weight = b.call.inputs.size() > 1 && b.call.name.starts_with("conv");
    if (!has_weight || b.shape_of(0).rank() == b.shape_of(1).rank())
        b.call.inputs[0] = flatten(std::move(b.call.inputs[0]), 0, 1);
    return again_on(b);
}

Tensors batch_norm_in_eval(BatchedCall& b) {
    return std::get<bool>(attribute_of(b, "training")) ? Tensors() : folding(b);
}

/// A vector could be taken for a batch of matrices.
Tensors on_matrices(BatchedCall& b) {
    if (b.shape_of(0).rank() < 2 || b.shape_of(0).rank() != b.shape_of(1).rank()) return {};
    spread(b, 0), spread(b, 1);
    return again_on(b);
}

Tensors attending(BatchedCall& b) {
    for (std::size_t i = 0; i < 3; ++i) {
        if (b.shape_of(i).rank() != highest_rank(b)) return {};
        spread(b, i);
    }
    return broadcasting(b);
}

/// Whether `x` holds the basis, as one vector of `length` elements for each sample.
bool selects(const Basis& basis, const Tensor& x, Int length) {
    return basis.vectors.defined() && x.shares_storage_with(basis.vectors) && x.is_contiguous() &&
           x.numel() == basis.vectors.numel() && x.numel() == basis.vectors.size(0) * length;
}

/// The product of factors that are `mapped` or not, and that are vectors or matrices for one sample.
Tensor product_of(Tensor a, bool a_mapped, Tensor b, bool b_mapped, const Basis& basis) {
    const auto rank = [](const Tensor& x, bool mapped) { return x.dim() - (mapped ? 1 : 0); };
    const bool alike = a.dtype() == b.dtype();
    if (alike && !b_mapped && b.dim() == 2 && selects(basis, a, b.size(0)))
        return narrow(b, 0, basis.first, basis.vectors.size(0));
    if (alike && !a_mapped && a.dim() == 2 && selects(basis, b, a.size(1)))
        return narrow(transpose(a), 0, basis.first, basis.vectors.size(0));
    // One matrix for all samples: theirs become its rows.
    if (!b_mapped && b.dim() <= 2) return matmul(a, b);
    if (!a_mapped && a.dim() <= 2 && (b.dim() == 2 || b.size(-1) == 1))
        return linear(b.dim() == 2 ? b : squeeze(b, -1), a);
    if (rank(a, a_mapped) == 1) a = unsqueeze(std::move(a), -2);
    if (rank(b, b_mapped) == 1) b = unsqueeze(std::move(b), -1);
    while (a_mapped && rank(a, a_mapped) < rank(b, b_mapped)) a = unsqueeze(std::move(a), 1);
    while (b_mapped && rank(b, b_mapped) < rank(a, a_mapped)) b = unsqueeze(std::move(b), 1);
    return matmul(a, b);
}

Tensors product(BatchedCall& b, bool transpose_first, bool transpose_second) {
    // Against one matrix for all samples, only the length of the rows matters.
    const Shape& given = b.call.inputs[0].shape();
    const bool has_rows = !given.empty() && given.back() == b.shape_of(0).back();
    if (!has_rows || transpose_first || b.is_mapped(1) || b.shape_of(1).rank() != 2) align(b, 0), align(b, 1);
    const auto factor = [&](std::size_t i, bool transposed) {
        return transposed && b.shape_of(i).rank() > 1 ? transpose(b.call.inputs[i]) : b.call.inputs[i];
    };
    Tensor first = factor(0, transpose_first);
    const bool first_mapped = b.is_mapped(0) || !b.is_mapped(1);
    if (first_mapped && !b.is_mapped(0)) first = repeated(first, b.size);
    Tensor result = product_of(std::move(first), first_mapped, factor(1, transpose_second), b.is_mapped(1), b.basis);
    if (b.call.inputs.size() == 2 || !b.call.inputs[2].defined()) return {result};
    const Shape& shape = b.step.call.outputs[0].shape();
    align(b, 2, shape.rank());
    return {shaped(std::move(result), batched(b, shape)) + std::move(b.call.inputs[2])};
}

Tensors multiplying(BatchedCall& b) { return product(b, false, false); }
Tensors applying_weight(BatchedCall& b) {
    const bool plain = maps_only(b, 0) && !selects(b.basis, b.call.inputs[0], b.shape_of(0).back());
    return plain ? again_on(b) : product(b, false, true);
}
Tensors adding_product(BatchedCall& b) { return product(b, Call(b.call)["transpose_a"], Call(b.call)["transpose_b"]); }

/// The loss of each element, and then each sample's own sum or mean.
Tensors elementwise_loss(BatchedCall& b) {
    const Reduction reduction = Call(b.call)["reduction"];
    if (reduction == Reduction::batchmean) return {};
    attribute_of(b, "reduction") = static_cast<Int>(Reduction::none);
    spread(b, 0), spread(b, 1);
    if (b.shape_of(0) != b.shape_of(1)) return {};
    Tensor losses = std::move(broadcasting(b)[0]);
    if (reduction == Reduction::none) return {losses};
    losses = reshape(std::move(losses), {b.size, b.shape_of(0).numel()});
    return {reduction == Reduction::sum ? sum(losses, 1) : mean(losses, 1)};
}

/// Scores of [batch, classes, ...] and their labels take the samples into their batch. Lone scores make one.
void fold_labelled(BatchedCall& b, bool has_batch) {
    for (std::size_t i = 0; i < 2; ++i) {
        spread(b, i);
        if (has_batch) b.call.inputs[i] = flatten(std::move(b.call.inputs[i]), 0, 1);
    }
    if (!has_batch) b.call.inputs[1] = flatten(std::move(b.call.inputs[1]));
}

Tensors picking_labels(BatchedCall& b) { return fold_labelled(b, b.shape_of(0).rank() > 1), again_on(b); }

Tensors placing_labels(BatchedCall& b) {
    Shape& scores = std::get<Shape>(attribute_of(b, "shape"));
    fold_labelled(b, scores.rank() > 1);
    scores.rank() > 1 ? void(scores[0] *= b.size) : void(scores.insert(0, b.size));
    return again_on(b);
}

/// Only the plain form is one kernel. The others are composed of it, and of ops that have rules.
bool is_plain_cross_entropy(const OpEvent& op) {
    return !is_floating(op.inputs[1].dtype()) && !op.inputs[2].defined() &&
           Call(op)["label_smoothing"].as<double>() == 0;
}

Tensors class_loss(BatchedCall& b) {
    const Reduction reduction = Call(b.call)["reduction"];
    if (reduction == Reduction::batchmean || b.step.call.inputs[0].empty()) return {};
    attribute_of(b, "reduction") = static_cast<Int>(Reduction::none);
    const Tensor losses = reshape(picking_labels(b)[0], {b.size, b.shape_of(1).numel()});
    if (reduction != Reduction::mean) return {reduction == Reduction::sum ? sum(losses, 1) : losses};
    const Tensor counts = reshape(b.call.inputs[1], losses.shape()) != Call(b.call)["ignore_index"].as<Int>();
    return {sum(losses, 1) / clamp(sum(counts, 1), 1)};
}

Tensors drawing(BatchedCall& b) {
    const Call call(b.call);
    const Tensor& drawn = b.step.call.outputs[0];
    const Shape shape = batched(b, drawn.shape());
    if (b.call.name == "dropout") return spread(b, 0), Tensors{dropout(call[0], call["p"], call["training"])};
    if (b.call.name == "randperm") return {argsort(rand(shape, DType::f64), -1)};
    if (b.call.name == "randint") return {randint(call["low"], call["high"], shape)};
    return {b.call.name == "rand" ? rand(shape, drawn.dtype()) : randn(shape, drawn.dtype())};
}

using Rule = Tensors (*)(BatchedCall&);

const std::unordered_map<std::string_view, Rule>& rules() {
    static const auto by_name = [] {
        const std::pair<Rule, std::string_view> families[] = {
            {reshaping, "reshape flatten unflatten unsqueeze squeeze"},
            {along_dims,
             "transpose diagonal diag_embed flip slice narrow select split split_evenly chunk unbind stack "
             "gather scatter_add softmax log_softmax glu cumsum cumsum_backward cumprod cumprod_backward "
             "linear_recurrence sort argsort topk max min"},
            {joining, "cat"},
            {reducing, "sum mean prod amax amin argmax argmin any all var std logsumexp vector_norm"},
            {rolling, "roll"},
            {permuting, "permute"},
            {stretching, "broadcast_to"},
            {summing_to, "sum_to"},
            {tiling, "repeat"},
            {writing, "slice_scatter select_scatter index_add index_copy"},
            {selecting, "index_select"},
            {part_of_whole, "take_part add_to_part"},
            {leading<0>,
             "one_hot tril triu pad layer_norm rms_norm inv det slogdet det_backward slogdet_backward cholesky qr svd "
             "svdvals eigh eigvalsh"},
            {leading<1>, "embedding"},
            {folding,
             "conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d max_pool1d max_pool2d max_pool3d "
             "avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d interpolate "
             "group_norm"},
            {batch_norm_in_eval, "batch_norm"},
            {on_matrices, "solve solve_triangular"},
            {attending, "scaled_dot_product_attention"},
            {multiplying, "matmul"},
            {applying_weight, "linear"},
            {adding_product, "matmul_backward"},
            {elementwise_loss,
             "mse_loss l1_loss huber_loss smooth_l1_loss binary_cross_entropy binary_cross_entropy_with_logits kl_div"},
            {picking_labels, "pick_labels"},
            {placing_labels, "place_labels"},
            {class_loss, "cross_entropy"},
            {drawing, "rand randn randint randperm dropout"},
        };
        std::unordered_map<std::string_view, Rule> table;
        for (const auto& [rule, names] : families) {
            for (const auto name : std::views::split(names, ' '))
                table.emplace(std::string_view(name.begin(), name.end()), rule);
        }
        return table;
    }();
    return by_name;
}

Rule rule_for(const OpEvent& op) {
    const auto found = op.details.built_in ? rules().find(op.name) : rules().end();
    if (found != rules().end())
        return found->second == class_loss && !is_plain_cross_entropy(op) ? nullptr : found->second;
    return op.details.rules.form == Form::elementwise ? broadcasting : nullptr;
}

}  // namespace

bool has_batching_rule(const OpEvent& op) { return rule_for(op) != nullptr; }

bool shape_follows_last_input(const OpEvent& op) {
    if (!op.details.built_in || op.details.node) return false;
    return op.name == "masked_select" || op.name == "nonzero" ||
           (op.name == "one_hot" && Call(op)["num_classes"].as<Int>() < 0);
}

bool draws_random_numbers(const OpEvent& op) {
    if (op.name != "dropout") return op.inputs.empty() && rule_for(op) == drawing;
    return op.details.built_in && !op.details.node && Call(op)["training"].as<bool>() && Call(op)["p"].as<double>() > 0;
}

Tensors run_batched(BatchedCall& batch) {
    const Rule rule = rule_for(batch.call);
    // These shape their inputs by themselves, and never give up, so their ops may take over the buffers.
    if (rule == broadcasting || rule == reshaping || rule == multiplying || rule == adding_product) return rule(batch);
    for (std::size_t i = 0; i < batch.call.inputs.size(); ++i) align(batch, i);
    const Tensors inputs = batch.call.inputs;
    if (Tensors outputs = rule ? rule(batch) : Tensors(); !outputs.empty()) return outputs;
    OpEvent call = batch.step.call;
    return loop_over(batch.size, call.name, [&](Int sample) {
        for (std::size_t i = 0; i < inputs.size(); ++i)
            call.inputs[i] = batch.is_mapped(i) ? select(inputs[i], 0, sample) : inputs[i];
        return call.details.rules.again(call);
    });
}

}  // namespace spool::detail
