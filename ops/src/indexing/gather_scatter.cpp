// Indexing single elements: each index replaces one coordinate of its own position.
#include <spool/detail/map.hpp>

#include "support/common.hpp"
#include "support/region.hpp"
#include "support/selection.hpp"

namespace spool {

using namespace detail;

namespace {

/// As in PyTorch, a scalar indexes and is indexed like a vector of one.
Shape at_least_vector(const Shape& shape) { return shape.empty() ? Shape{1} : shape; }

/// The part of `shape` that an index can reach: all of `dim`, and elsewhere as much as the index itself covers.
Shape reach_of(const Op& op, const Shape& shape, std::int64_t dim, const Tensor& index) {
    if (index.empty()) return shape;
    const Shape whole = at_least_vector(shape);
    Shape reach = at_least_vector(index.shape());
    if (reach.rank() != whole.rank()) op.fail("the index ", index.shape(), " must have the rank of ", shape);
    reach[dim] = whole[dim];
    for (std::int64_t d = 0; d < whole.rank(); ++d) {
        if (reach[d] > whole[d]) op.fail("the index ", index.shape(), " exceeds ", shape, " in dimension ", d);
    }
    return shape.empty() ? shape : reach;
}

Selection indexed_elements(const Shape& reach, std::int64_t dim, const Tensor& indices) {
    return {reach, indices.shape(), Around(reach, dim), indices, true};
}

Selection checked_elements(const Op& op, const Shape& shape, std::int64_t dim, const Tensor& index) {
    dim = wrap_dim(op.name(), dim, shape);
    const Shape reach = reach_of(op, shape, dim, index);
    // An index that was broadcast from a vector along `dim` names whole entries, which are faster to move.
    if (reach == shape && !index.empty() && index.dim() > 1 && index.strides()[dim] != 0 &&
        std::ranges::count(index.strides(), 0) == index.dim() - 1) {
        Tensor list = index;
        for (std::int64_t d = index.dim(); d-- > 0;) list = d == dim ? list : select(list, d, 0);
        list = checked_indices(integer_indices(op, list), {op.name(), shape, dim});
        return Selection::entries(shape, dim, list, index.shape());
    }
    Selection places =
        indexed_elements(reach, dim, checked_indices(integer_indices(op, index), {op.name(), shape, dim}));
    if (reach == shape) return places;

    return Selection::elements(shape, places.offsets_in({reach, row_major_strides(shape)}));
}

/// The corner of `source` that the index covers.
Tensor covered(const Op& op, Tensor source, const Shape& index) {
    if (source.dim() == 0) return broadcast_to(source, index);
    if (index.numel() == 0) return reshape(narrow(flatten(std::move(source)), 0, 0, 0), index);
    const Shape part = at_least_vector(index);
    if (!std::ranges::equal(part, source.shape(), std::less_equal())) {
        op.fail("the source ", source.shape(), " must have the rank of the index ", index, " and be no smaller");
    }
    for (std::int64_t dim = 0; dim < part.rank(); ++dim) {
        if (source.size(dim) > part[dim]) source = narrow(source, dim, 0, part[dim]);
    }
    return source.shape() == index ? std::move(source) : reshape(std::move(source), index);
}

/// Multiplies in rounds, within each of which no place repeats. So the derivatives are those of plain products.
/// The rounds depend on the indices, so `vmap` loops over samples that have their own.
Tensor multiply_at(Tensor x, const Selection& places, const Tensor& factors) {
    const Tensor repeats = count_repeats(places.indices, false);
    PoolVector<PoolVector<std::int64_t>> rounds(1);
    std::int64_t factor = 0;
    for (const std::int64_t earlier : repeats.data<std::int64_t>()) {
        if (earlier == std::ssize(rounds)) rounds.emplace_back();
        rounds[static_cast<std::size_t>(earlier)].push_back(factor++);
    }
    for (const auto& round : rounds) {
        const Selection sources = Selection::elements(places.part, tensor(round));
        const Selection targets = Selection::elements(places.whole, read_selection(places.indices, sources));
        const Tensor products = take_at(x, targets) * take_at(factors, sources);
        x = put_at(std::move(x), targets, products);
    }
    return x;
}

/// 1 where `a` equals `b`, or with `or_nan` is NaN, and otherwise 0.
Tensor ties(Tensor a, Tensor b, bool or_nan) {
    static constexpr Definition definition = elementwise_op<ties>("ties");
    Op op(definition, a, b, attribute("or_nan", or_nan));
    const auto is_tie = [or_nan]<class T>(T p, T q) { return (p == q) | (or_nan & (p != p)) ? T{1} : T{0}; };
    return op.result(map_floats(is_tie, reuse(a), reuse(b)));
}

/// The winners of each place share its gradient evenly.
Tensor extremes_at(const Tensor& x, const Selection& places, const Tensor& part, bool greatest, bool include_self) {
    static constexpr Definition definition =
        general_op<[](Call c) { return extremes_at(c[0], selection_in(c), c[2], c["greatest"], c["include_self"]); }>(
            "extremes_at", [](BatchedCall& b) {
                return as_outputs(
                    extremes_at(b.spread(0), batched_selection(b), b.spread(2), b["greatest"], b["include_self"]));
            });
    Op op(definition, x, places, part, attribute("greatest", greatest), attribute("include_self", include_self));
    Tensor result = include_self ? copy_of(x) : put_at(x.detach(), places, part.detach());
    keep_extremes(result, places, part, greatest);
    if (!needs_grad(x, part)) return op.result(std::move(result));
    const auto derivative = [=, own = x.detach(), offers = part.detach()](BackwardContext& context, Wanted wanted) {
        const Tensor best = context.output(0).detach();
        // A NaN that nothing was offered to passes its gradient on, like any other such element.
        Tensor own_wins = ties(own, best, true);
        if (!include_self) own_wins = put_at(std::move(own_wins), places, scalar(0, own.dtype()));
        Tensor offer_wins = ties(offers, take_at(best, places), false);
        Tensor share = context.take_output_grad(0) / add_at(own_wins, places, offer_wins);
        Tensor of_offers = wants(wanted, 1) ? take_at(share, places) * std::move(offer_wins) : Tensor();
        return std::array{wants(wanted, 0) ? std::move(share) * std::move(own_wins) : Tensor(), std::move(of_offers)};
    };
    return record(op.saving_outputs(), std::move(result), {x, part}, joint_derivative(derivative));
}

}  // namespace

const Definition detail::gather_op{"gather"};

Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index) {
    Op op(gather_op, x, index, attribute("dim", dim));
    dim = wrap_dim(op.name(), dim, x.shape());
    if (reach_of(op, x.shape(), dim, index) == x.shape()) {
        return record_take(op, x, indexed_elements(x.shape(), dim, integer_indices(op, index)), dim);
    }
    return op.result(take_at(x, checked_elements(op, x.shape(), dim, index), op.name()));
}

const Definition detail::scatter_op{.name = "scatter", .effects = {.overwrites = true}};

Tensor scatter(Tensor x, std::int64_t dim, const Tensor& index, Operand src) {
    const Tensor source = value_to_write(x, std::move(src));
    Op op(scatter_op, x, index, source, attribute("dim", dim));
    const Selection places = checked_elements(op, x.shape(), dim, index);
    return record_put(op, x, places, covered(op, source, places.part));
}

const Definition detail::scatter_add_op{.name = "scatter_add", .effects = {.overwrites = true}};

Tensor scatter_add(Tensor x, std::int64_t dim, const Tensor& index, Operand src) {
    const Tensor source = value_to_write(x, std::move(src));
    Op op(scatter_add_op, x, index, source, attribute("dim", dim));
    const Selection places = checked_elements(op, x.shape(), dim, index);
    return record_add(op, x, places, covered(op, source, places.part));
}

const Definition detail::scatter_reduce_op{"scatter_reduce"};

Tensor scatter_reduce(Tensor x, std::int64_t dim, const Tensor& index, Operand src,
                      const ScatterReduceOptions& options) {
    const Tensor source = value_to_write(x, std::move(src));
    Op op(scatter_reduce_op, x, index, source, attribute("dim", dim), attribute("reduce", options.reduce),
          attribute("include_self", options.include_self));
    const Selection places = checked_elements(op, x.shape(), dim, index);
    const Tensor part = covered(op, source, places.part);
    const auto starting_from = [&](Tensor own, int neutral) {
        return options.include_self ? std::move(own) : put_at(std::move(own), places, scalar(neutral, part.dtype()));
    };
    switch (options.reduce) {
        case ScatterReduction::sum:
            return op.result(add_at(starting_from(std::move(x), 0), places, part));
        case ScatterReduction::prod:
            return op.result(multiply_at(starting_from(std::move(x), 1), places.flat(), part));
        case ScatterReduction::mean: {
            require_floating(op.name(), x);
            const Tensor counts = add_at(starting_from(ones_like(x), 0), places, scalar(1, x.dtype()));
            return op.result(add_at(starting_from(std::move(x), 0), places, part) / counts);
        }
        case ScatterReduction::amax:
        case ScatterReduction::amin:
            return op.result(
                extremes_at(x, places, part, options.reduce == ScatterReduction::amax, options.include_self));
    }
    op.fail<Error>("there is no reduction number ", static_cast<int>(options.reduce));
}

}  // namespace spool
