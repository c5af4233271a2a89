// Operators that read or write at indices, or that find them.
#include <compare>

#include "import/operators/operator.hpp"

namespace spool::detail::onnx_operators {
namespace {

/// `x` with its first axes flattened, and the tuples of indices into those axes as single indices.
std::pair<Tensor, Tensor> with_flat_indices(const Tensor& x, const Tensor& tuples, std::int64_t batch_axes) {
    require_least_rank(tuples, 1);
    const std::int64_t length = tuples.size(-1);
    if (batch_axes < 0 || batch_axes >= tuples.dim() || length > x.dim() - batch_axes ||
        sizes_of(x, 0, batch_axes) != sizes_of(tuples, 0, batch_axes)) {
        fail<ShapeError>("indices of ", tuples.shape(), " with ", batch_axes, " batch axes do not fit ", x.shape());
    }
    const Shape batch = sizes_of(x, 0, batch_axes);
    Tensor indices = with_trailing_axes(reshape(arange(batch.numel()), batch), tuples.dim() - 1 - batch_axes);
    if (length == 0) indices = broadcast_to(indices, sizes_of(tuples, 0, tuples.dim() - 1));
    for (std::int64_t i = 0; i < length; ++i) {
        const std::int64_t size = x.size(batch_axes + i);
        // The look-up counts a negative index from the end, and refuses one that is out of range.
        indices = indices * size + take(arange(size), 0, select(tuples, -1, i));
    }
    return {batch_axes + length == 0 ? unsqueeze(x, 0) : flatten(x, 0, batch_axes + length - 1), indices};
}

Tensor gather_elements(const Call& call) { return gather(call[0], call.axis(0), call[1]); }

Tensor gather_tuples(const Call& call) {
    const auto [entries, indices] = with_flat_indices(call[0], call[1], call.integer("batch_dims", 0));
    return take(entries, 0, indices);
}

Tensor scatter_along(const Call& call, const Tensor& x, std::int64_t axis, const Tensor& indices,
                     const Tensor& updates) {
    const DType dtype = wider(x.dtype(), updates.dtype());
    const auto choice = call.choice<std::size_t>("reduction", {"none", "add", "mul", "max", "min"});
    if (choice < 2) return (choice == 0 ? scatter : scatter_add)(x.to(dtype), axis, indices, updates.to(dtype));
    constexpr ScatterReduction others[]{ScatterReduction::prod, ScatterReduction::amax, ScatterReduction::amin};
    return scatter_reduce(x.to(dtype), axis, indices, updates.to(dtype), {.reduce = others[choice - 2]});
}

Tensor scatter_elements(const Call& call) {
    require_shape("the updates", call[2], call[1].shape());
    return scatter_along(call, call[0], call.axis(0), call[1], call[2]);
}

Tensor scatter_tuples(const Call& call) {
    const auto [entries, indices] = with_flat_indices(call[0], call[1], 0);
    require_shape("the updates", call[2], followed_by(indices.shape(), sizes_of(entries, 1, entries.dim())));

    const Tensor updates = flatten(unsqueeze(call[2], 0), 0, indices.dim());
    const Tensor places = broadcast_to(with_trailing_axes(flatten(indices), updates.dim() - 1), updates.shape());
    return reshape(scatter_along(call, entries, 0, places, updates), call[0].shape());
}

/// Writes each sample's updates into its cache, from that sample's index on.
Tensor update_cache(const Call& call) {
    const Tensor& cache = call[0];
    const std::int64_t axis = call.axis(-2);
    if (axis == 0) fail<ShapeError>("axis 0 is the batch, and cannot be written along");
    Shape shape = cache.shape();
    shape[axis] = std::min(call[1].size(axis), shape[axis]);
    require_shape("the update", call[1], shape);
    Tensor places = along_axis(arange(shape[axis]), axis, cache.dim());
    if (call.has(2)) {
        require_shape("write_indices", call[2], {shape[0]});
        places = places + along_axis(call[2], 0, cache.dim());
    }
    const bool is_circular = call.choice<bool>("mode", {"linear", "circular"});
    if (is_circular && !cache.empty()) places = remainder(places, cache.size(axis));
    return scatter(call.take(0), axis, broadcast_to(places, shape), call[1]);
}

Tensor compress(const Call& call) {
    if (call[1].dim() != 1) fail<ShapeError>("the condition must be a vector, not ", call[1].shape());
    const Tensor kept = flatten(nonzero(call[1]));
    return call.has("axis") ? index_select(call[0], call.axis(0), kept) : index_select(flatten(call[0]), 0, kept);
}

Tensor reverse_sequences(const Call& call) {
    const Tensor& x = call[0];
    const Dims axes = wrap_axes({call.integer("batch_axis", 1), call.integer("time_axis", 0)}, x.dim());
    require_shape("sequence_lens", call[1], {x.size(axes[0])});
    const Tensor lengths = along_axis(call[1], axes[0], x.dim());
    const Tensor steps = along_axis(arange(x.size(axes[1])), axes[1], x.dim());
    return gather(x, axes[1], broadcast_to(where(steps < lengths, lengths - 1 - steps, steps), x.shape()));
}

/// The entries along the first axis in groups of equal ones. The groups ascend, and so do the numbers in each.
template <class T>
std::vector<std::vector<std::int64_t>> equal_entries(const Tensor& x) {
    const std::vector<T> values = x.to_vector<T>();
    const std::int64_t width = sizes_of(x, 1, x.dim()).numel();
    const auto is_less = [&](std::int64_t a, std::int64_t b) {
        const auto row = [&](std::int64_t number) { return values.begin() + number * width; };
        return std::lexicographical_compare_three_way(row(a), row(a + 1), row(b), row(b + 1), std::weak_order) < 0;
    };
    std::vector<std::int64_t> order = arange(x.size(0)).to_vector<std::int64_t>();
    std::ranges::stable_sort(order, is_less);
    std::vector<std::vector<std::int64_t>> groups;
    for (const std::int64_t entry : order) {
        if (groups.empty() || is_less(groups.back()[0], entry)) groups.emplace_back();
        groups.back().push_back(entry);
    }
    return groups;
}

Tensors distinct_entries(const Call& call) {
    const Tensor x = call.has("axis") ? call[0] : flatten(call[0]);
    const std::int64_t axis = wrap_axis(call.integer("axis", 0), x.dim());
    Dims order = axis_range(0, x.dim());
    order.erase(axis);
    order.insert(0, axis);
    const Tensor rows = permute(x, order);
    auto groups = is_floating(x.dtype()) ? equal_entries<double>(rows) : equal_entries<std::int64_t>(rows);
    if (!call.flag("sorted", true)) std::ranges::sort(groups);
    std::vector<std::int64_t> firsts;
    std::vector<std::int64_t> inverse(x.size(axis));
    std::vector<std::int64_t> counts;
    for (const auto& group : groups) {
        for (const std::int64_t entry : group) inverse[entry] = std::ssize(firsts);
        firsts.push_back(group[0]);
        counts.push_back(std::ssize(group));
    }
    return {index_select(x, axis, tensor(firsts)), tensor(firsts), tensor(inverse), tensor(counts)};
}

Tensor one_hot_values(const Call& call) {
    const auto depth = call.number_in(1).as<std::int64_t>();
    if (depth < 1) fail<ShapeError>("the depth must be positive, not ", depth);
    require_shape("the values", call[2], {2});
    const std::int64_t axis = wrap_axis(call.integer("axis", -1), call[0].dim() + 1);
    Tensor indices = unsqueeze(call[0].to(DType::i64), axis);
    if (call.opset >= 11) indices = where(indices < 0, indices + depth, indices);
    const Tensor classes = with_trailing_axes(arange(depth), call[0].dim() - axis);
    return where(indices == classes, select(call[2], 0, 1), select(call[2], 0, 0));
}

Tensors top_k(const Call& call) {
    const std::int64_t count = call.opset < 10 ? call.integer("k") : call.integer_in(1);
    const std::int64_t axis = call.axis(-1);
    const auto [values, indices] = topk(call[0], count, axis, call.flag("largest", true));
    return {values, indices};
}

template <Tensor (*Locate)(const Tensor&, std::optional<std::int64_t>, bool)>
Tensor located(const Call& call) {
    const std::int64_t axis = call.axis(0);
    const bool keep = call.flag("keepdims", true);
    if (!call.flag("select_last_index")) return Locate(call[0], axis, keep);
    return call[0].size(axis) - 1 - Locate(flip(call[0], axis), axis, keep);
}

}  // namespace

Tensor take(const Tensor& x, std::int64_t axis, const Tensor& indices) {
    if (indices.dim() == 1) return index_select(x, axis, indices);
    const Tensor entries = index_select(x, axis, flatten(indices));
    return indices.dim() == 0 ? squeeze(entries, axis) : unflatten(entries, axis, indices.shape());
}

Family indexing_family() {
    return {
        {"Gather", {with_grad, no_grad}, [](const Call& c) { return take(c[0], c.axis(0), c[1]); }, {moved_from(0)}},
        {"GatherElements", {with_grad, no_grad}, gather_elements, {moved_from(0)}},
        {"GatherND", {with_grad, no_grad}, gather_tuples, {moved_from(0)}},
        {"Compress", {with_grad, no_grad}, compress, {moved_from(0)}},
        {"ReverseSequence", {with_grad, no_grad}, reverse_sequences, {moved_from(0)}},
        {"Scatter", {with_grad, no_grad, with_grad}, scatter_elements},
        {"ScatterElements", {with_grad, no_grad, with_grad}, scatter_elements},
        {"ScatterND", {with_grad, no_grad, with_grad}, scatter_tuples},
        {"TensorScatter", {with_grad, with_grad, no_grad}, update_cache},
        {"OneHot", {no_grad, no_grad, no_grad}, one_hot_values, {moved_from(2)}},
        {"NonZero", {no_grad}, [](const Call& c) { return transpose(nonzero(c[0])); }, {own_type}},
        {"TopK", {with_grad, no_grad}, top_k, {moved_from(0), own_type}},
        {"Unique", {with_grad}, distinct_entries, {moved_from(0), own_type}},
        {"ArgMax", {no_grad}, located<argmax>, {own_type}},
        {"ArgMin", {no_grad}, located<argmin>, {own_type}},
    };
}

}  // namespace spool::detail::onnx_operators
