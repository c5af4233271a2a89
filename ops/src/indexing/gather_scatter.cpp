// Indexing single elements: each index replaces one coordinate of its own position.
#include <spool/detail/promote.hpp>
#include <spool/detail/visit.hpp>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/compare.hpp>
#include <spool/ops/indexing.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/views.hpp>

#include "support/extreme_order.hpp"
#include "support/selection.hpp"

namespace spool {

using namespace detail;

namespace {

/// As in PyTorch, a scalar indexes and is indexed like a vector of one.
Shape at_least_vector(const Shape& shape) { return shape.empty() ? Shape{1} : shape; }

Selection indexed_elements(const Op& op, const Shape& shape, std::int64_t dim, const Tensor& index) {
    dim = wrap_dim(op.name(), dim, shape);
    if (index.empty()) return Selection::elements(shape, integer_indices(op, index));
    const Shape whole = at_least_vector(shape);
    const Shape part = at_least_vector(index.shape());
    if (part.rank() != whole.rank()) op.fail("the index ", index.shape(), " must have the rank of ", shape);
    for (std::int64_t d = 0; d < whole.rank(); ++d) {
        if (d != dim && part[d] > whole[d]) op.fail("the index ", part, " exceeds ", shape, " in dimension ", d);
    }
    Strides strides = row_major_strides(whole);
    const std::int64_t step = std::exchange(strides[dim], 0);
    const Tensor indices = integer_indices(op, index);
    const StridedRuns starts(part, strides);
    const Tensor positions = allocate(index.shape(), DType::i64);
    const std::int64_t* given = raw<std::int64_t>(indices);
    std::int64_t* out = raw_mut<std::int64_t>(positions);
    starts.for_each(0, index.numel(), [&, size = whole[dim], step, along = starts.step()](auto start, auto length) {
        for (std::int64_t i = 0; i < length; ++i) {
            const std::int64_t at =
                given[i] >= 0 && given[i] < size ? given[i] : wrap_index(op.name(), given[i], dim, whole);
            out[i] = start + i * along + at * step;
        }
        given += length;
        out += length;
    });
    return Selection::elements(shape, positions);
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
    return reshape(std::move(source), index);
}

/// Multiplies in rounds, within each of which no place repeats. So the derivatives are those of plain products.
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

/// Keeps the greatest or least of what meets in each place. Ties share the gradient evenly.
template <class Better>
Tensor record_extremes(Op& op, const Tensor& x, const Selection& places, const Tensor& part, bool include_self) {
    const Tensor offered = packed(part);
    Tensor result = include_self ? copy_of(x) : put_at(x.detach(), places, offered);
    visit(x.dtype(), [&]<class T>(T) {
        T* const out = raw_mut<T>(result);
        const T* offer = raw<T>(offered);
        for (const std::int64_t at : places.indices.data<std::int64_t>()) out[at] = Better()(out[at], *offer++);
    });
    if (!needs_grad(x, part)) return op.result(std::move(result));

    Tensor own_wins = (x == result).to(x.dtype());
    if (!include_self) own_wins = put_at(std::move(own_wins), places, scalar(0, x.dtype()));
    const Tensor offer_wins = (offered == read_selection(result, places)).to(x.dtype());
    const Tensor winners = read_selection(add_at(own_wins, places, offer_wins), places);
    const Tensor own_share = put_at(ones_like(x), places, read_selection(own_wins, places) / winners);
    return record(
        op, std::move(result), wrt(x, [own_share](Tensor g) { return std::move(g) * own_share; }),
        wrt(part, [places, share = offer_wins / winners](const Tensor& g) { return take_at(g, places) * share; }));
}

}  // namespace

Tensor gather(const Tensor& x, std::int64_t dim, const Tensor& index) {
    Op op("gather", x, index, attribute("dim", dim));
    return record_take(op, x, indexed_elements(op, x.shape(), dim, index));
}

Tensor scatter(Tensor x, std::int64_t dim, const Tensor& index, Operand src) {
    const Tensor source = as_tensor(std::move(src), x.dtype());
    Op op("scatter", x, index, source, attribute("dim", dim));
    const Selection places = indexed_elements(op, x.shape(), dim, index);
    return record_put(op, x, places, covered(op, source, places.part));
}

Tensor scatter_add(Tensor x, std::int64_t dim, const Tensor& index, Operand src) {
    const Tensor source = as_tensor(std::move(src), x.dtype());
    Op op("scatter_add", x, index, source, attribute("dim", dim));
    const Selection places = indexed_elements(op, x.shape(), dim, index);
    return record_add(op, x, places, covered(op, source, places.part));
}

Tensor scatter_reduce(Tensor x, std::int64_t dim, const Tensor& index, Operand src,
                      const ScatterReduceOptions& options) {
    const Tensor source = as_tensor(std::move(src), x.dtype());
    Op op("scatter_reduce", x, index, source, attribute("dim", dim), attribute("reduce", options.reduce),
          attribute("include_self", options.include_self));
    const Selection places = indexed_elements(op, x.shape(), dim, index);
    const Tensor part = covered(op, source, places.part);
    const auto starting_from = [&](Tensor own, int neutral) {
        return options.include_self ? std::move(own) : put_at(std::move(own), places, scalar(neutral, part.dtype()));
    };
    switch (options.reduce) {
        case ScatterReduction::sum:
            return op.result(add_at(starting_from(std::move(x), 0), places, part));
        case ScatterReduction::prod:
            return op.result(multiply_at(starting_from(std::move(x), 1), places, part));
        case ScatterReduction::mean: {
            require_floating(op.name(), x);
            const Tensor counts = add_at(starting_from(ones_like(x), 0), places, scalar(1, x.dtype()));
            return op.result(add_at(starting_from(std::move(x), 0), places, part) / counts);
        }
        case ScatterReduction::amax:
            return record_extremes<Greatest>(op, x, places, part, options.include_self);
        case ScatterReduction::amin:
            return record_extremes<Least>(op, x, places, part, options.include_self);
    }
    op.fail<Error>("there is no reduction number ", static_cast<int>(options.reduce));
}

}  // namespace spool
