#include "support/selection.hpp"

#include <atomic>
#include <bit>
#include <functional>
#include <spool/detail/bfloat16.hpp>
#include <spool/detail/gradient_sum.hpp>
#include <spool/detail/map.hpp>

#include "support/common.hpp"
#include "support/region.hpp"

namespace spool::detail {
namespace {

/// Handling a single element of a strided tensor costs about as much as packing this many.
constexpr std::int64_t search_cost = 16;

bool is_sparse(const Selection& selection) { return selection.part.numel() * search_cost < selection.whole.numel(); }

/// Some entries and columns of one slab of the part, which is a matrix of [count, inner].
struct Patch {
    std::int64_t first_entry, end_entry, first_column, end_column;
};

/// Calls `move(element of the whole, element of the part)` in the order of the indices. False if it skipped an index
/// that is out of range.
template <class T, class Move>
bool move_patch(T* __restrict whole, T* __restrict part, const std::int64_t* indices, const Selection& selection,
                Patch patch, Move move) {
    const auto size = static_cast<std::uint64_t>(selection.around.size);
    const std::int64_t inner = selection.around.inner;
    const auto [first, end, first_column, end_column] = patch;
    bool complete = true;
    const auto is_inside = [&](std::int64_t index) {
        if (static_cast<std::uint64_t>(index) < size) [[likely]] {
            return true;
        }
        return complete = false;
    };
    if (inner == 1) {
#pragma GCC unroll 4
        for (std::int64_t i = first; i < end; ++i) {
            if (is_inside(indices[i])) move(whole[indices[i]], part[i]);
        }
    } else if (selection.per_element) {
        // A band of columns at a time, so that the part of the whole that it reaches stays in the cache.
        constexpr std::int64_t band = 512 / std::max(sizeof(T), sizeof(float));
        for (std::int64_t left = first_column; left < end_column; left += band) {
            const std::int64_t right = std::min(left + band, end_column);
            for (std::int64_t row = first * inner; row < end * inner; row += inner) {
                const std::int64_t ahead = std::min(row + 2 * inner, (end - 1) * inner);
                for (std::int64_t c = left; c < right && inner > band; c += 8) {
                    __builtin_prefetch(indices + ahead + c);
                    __builtin_prefetch(part + ahead + c);
                }
#pragma GCC unroll 4
                for (std::int64_t c = left; c < right; ++c) {
                    if (is_inside(indices[row + c])) move(whole[indices[row + c] * inner + c], part[row + c]);
                }
            }
        }
    } else {
        constexpr std::int64_t lookahead = 8;
        for (std::int64_t i = first; i < end; ++i) {
            if (const std::int64_t next = indices[std::min(i + lookahead, end - 1)]; is_inside(next)) {
                __builtin_prefetch(whole + next * inner + first_column);
                __builtin_prefetch(whole + next * inner + (first_column + end_column) / 2);
            }
            if (!is_inside(indices[i])) continue;
            T* const row = whole + indices[i] * inner;
            for (std::int64_t c = first_column; c < end_column; ++c) move(row[c], part[i * inner + c]);
        }
    }
    return complete;
}

/// The same for slabs that each have a single element in the part, such as one class of each sample.
template <class T, class Move>
[[gnu::noinline]] bool move_one_each(T* whole, T* part, const Selection& selection, Index begin, Index end, Move move) {
    const Index *const indices = raw<Index>(selection.indices), size = selection.around.size;
    bool complete = true;
    for (Index i = begin; i < end; ++i)
        indices[i] >= 0 && indices[i] < size ? move(whole[i * size + indices[i]], part[i]) : void(complete = false);
    return complete;
}

// These two compute nothing, so they serve `bf16` too.
using CopyOut = decltype([](const auto& whole, auto& part) { part = whole; });
using CopyIn = decltype([](auto& whole, auto part) { whole = part; });

/// The same for contiguous tensors. Writers share out the columns, so that each place is written by one thread, in the
/// order of the indices.
template <class Move>
bool move_selected(const Tensor& whole, const Selection& selection, const Tensor& part, Move move) {
    if (part.empty()) return true;
    constexpr bool reads = std::is_same_v<Move, CopyOut>;
    constexpr std::int64_t strip = 64;
    const auto [outer, size, inner] = selection.around;
    const std::int64_t slab_size = part.numel() / outer;
    const std::int64_t count = slab_size / inner;
    const std::int64_t cuts = reads ? count : ceil_div(inner, strip);
    const std::int64_t slabs_in_list = outer / selection.lists;
    std::atomic<bool> complete = true;
    const auto move_range = [&, size = size, inner = inner](std::int64_t begin, std::int64_t end) {
        const auto move_as = [&]<class T>(T) {
            if (selection.per_element && slab_size == 1) {
                if (!move_one_each(raw_mut<T>(whole), raw_mut<T>(part), selection, begin, end, move)) complete = false;
                return;
            }
            for (std::int64_t slab = begin / cuts; slab * cuts < end; ++slab) {
                const std::int64_t first = std::max<std::int64_t>(begin - slab * cuts, 0);
                const std::int64_t last = std::min(end - slab * cuts, cuts);
                const Patch patch = reads ? Patch{first, last, 0, inner}
                                          : Patch{0, count, first * strip, std::min(last * strip, inner)};
                const auto* indices = raw<std::int64_t>(selection.indices) +
                                      (selection.per_element ? slab * slab_size : slab / slabs_in_list * count);
                if (!move_patch(raw_mut<T>(whole) + slab * size * inner, raw_mut<T>(part) + slab * slab_size, indices,
                                selection, patch, move)) {
                    complete.store(false, std::memory_order_relaxed);
                }
            }
        };
        if constexpr (reads || std::is_same_v<Move, CopyIn>) {
            if (is_bf16(whole)) return move_as(BFloat16());
        }
        visit(whole.dtype(), move_as);
    };
    parallel_for(outer * cuts, grain_for(2 * slab_size / cuts),
                 std::function<void(std::int64_t, std::int64_t)>(std::cref(move_range)));
    return complete;
}

Tensor spread(const Tensor& part, const Shape& shape) {
    if (part.shape() == shape) return packed(part);
    return packed(view(part, shape, broadcast_strides(part.shape(), part.strides(), shape)));
}

/// The indices without those that a later one in their list repeats.
Tensor last_occurrences(const Tensor& indices, std::int64_t lists) {
    static constexpr Definition definition = general_op<last_occurrences>(
        "last_writes", [](BatchedCall& b) { return b.attribute<std::int64_t>("lists") *= b.size, b.run(); });
    Op op(definition, indices, attribute("lists", lists));
    const auto unless_replaced = [](std::int64_t index, std::int64_t later) { return later > 0 ? nowhere : index; };
    return op.result(map_same<std::int64_t>(unless_replaced, indices, count_repeats(packed(indices), true, lists)));
}

/// The selection without the writes that a later one replaces.
Selection last_writes(const Selection& all) {
    Selection last = all.per_element ? all.flat() : all;
    last.indices = last_occurrences(last.indices, last.lists);
    return last;
}

struct TakeBackward final : BackwardOp {
    TakeBackward(Selection taken, bool as_rows) : selection(std::move(taken)), sparse(as_rows) {}

    void backward(BackwardContext& context) override {
        const Tensor& g = context.output_grad(0);
        if (sparse && offer_rows(context, selection.indices, g)) return;
        if (!is_sparse(selection)) return context.set_input_grad(0, add_at(context.take_input_grad(0), selection, g));
        const Origin origin = Origin::of_input(context);
        const bool is_whole = origin.shape == selection.whole && origin.layout.is_contiguous();
        const Selection places =
            is_whole ? selection : Selection::elements(origin.shape, selection.offsets_in(origin.layout));
        origin.set_gradient(context, add_at(origin.take_gradient(context), places, g));
    }

    Tensors push_tangents(const Tensors& tangents, const Tensors& /*outputs*/) override {
        return {take_at(tangents[0], selection)};
    }

    Selection selection;
    bool sparse;
};

Tensors taking(BatchedCall& b) {
    if (b.is_mapped(0) || b["around"].as<Shape>()[0] != 1) return {take_at(b.spread(0), batched_selection(b))};
    b.attribute<Shape>("part").insert(0, b.size);  // The samples' lists follow each other.
    return b.run();
}

/// The part, and the indices counted from the front.
using Taken = std::array<Tensor, 2>;

Taken check_then_take(Call c) {
    Selection selection = selection_in(c);
    selection.indices = checked_indices(selection.indices, c.state<IndexRange>());
    return {take_at(c[0], selection), selection.indices};
}

/// Most indices are in range, and reading finds that out by itself.
Taken take_and_check(const Tensor& x, Selection selection, const IndexRange& range, OpName shown) {
    static constexpr Definition definition =
        fused_op<[](Call c) { return take_and_check(c[0], selection_in(c), c.state<IndexRange>(), "take_at"); },
                 [](Call c) { return check_then_take(c); }>("take_at", nullptr, {.checks = true});
    Op op(definition, x, selection, with_state(range));
    Tensor part = allocate(selection.part, x.dtype());
    if (part.empty() || !x.is_contiguous() || !move_selected(x, selection, part, CopyOut())) {
        selection.indices = checked_indices(selection.indices, range);
        part = read_selection(x, selection);
    }
    op.note(selection.indices);
    Tensor indices = selection.indices;
    return {record_taken(op, shown, x, std::move(selection), std::move(part)), std::move(indices)};
}

template <Tensor (*write)(Tensor, const Selection&, const Tensor&)>
consteval Definition writing_op(OpName name) {
    const BatchRule rule = [](BatchedCall& b) {
        b.align(2, b["part"].as<Shape>().rank());
        return as_outputs(write(std::move(b.spread(0)), batched_selection(b), b[2]));
    };
    return linear_op<[](Call c) { return write(std::move(c[0]), selection_in(c), c[2]); }>(name, rule,
                                                                                           {.overwrites = true});
}

constexpr Definition add_at_op = writing_op<add_at>("add_at");
constexpr Definition put_at_op = writing_op<put_at>("put_at");

/// `user` is the op that the program called, if this is no part of a derivative.
Tensor write_at(const Definition& definition, Tensor& x, const Selection& selection, const Tensor& part,
                const Op* user) {
    Op op(definition, x, selection, part);
    const OpInfo info = op.as(user ? user->name() : op.name());
    const Tensor source = spread(part, selection.part);
    Tensor whole = !x.defined() ? zeros(selection.whole, part.dtype())
                   : user       ? value_for_partial_write(x, source.numel())
                                : writable_value(x);
    if (&definition == &add_at_op) {
        move_selected(whole, selection, source,
                      []<class T>(T& sum, T added) { sum = static_cast<T>(wrapping(sum) + wrapping(added)); });
        return record(info, std::move(whole), wrt(part, [selection](const Tensor& g) { return take_at(g, selection); }),
                      wrt(x, [](Tensor g) { return g; }));
    }
    move_selected(whole, selection, source, CopyIn());
    // The part's gradient comes first, so that the other can clear the selection in place.
    return record(info, std::move(whole),
                  wrt(part, [selection](const Tensor& g) { return take_at(g, last_writes(selection)); }),
                  wrt(x, [selection](Tensor g) {
                      const Tensor zero = scalar(0, g.dtype());
                      return put_at(std::move(g), selection, zero);
                  }));
}

}  // namespace

Selection selection_in(Call c) {
    return {c["whole"].as<Shape>(), c["part"].as<Shape>(), Around(c["around"].as<Shape>(), 1),
            contiguous(c[1]),       c["per_element"],      c["lists"]};
}

Selection batched_selection(BatchedCall& b) {
    const bool has_own_lists = b.is_mapped(1) || b["per_element"].as<bool>() || b["lists"].as<std::int64_t>() > 1;
    if (has_own_lists) b.spread(1);
    Selection selection = selection_in(b);
    selection.whole.insert(0, b.size);
    selection.part.insert(0, b.size);
    selection.around.outer *= b.size;
    selection.lists *= has_own_lists ? b.size : 1;
    return selection;
}

void describe(OpEvent& event, const Selection& selection) {
    const auto [outer, size, inner] = selection.around;
    describe(event, selection.indices);
    add_attribute(event, "whole", selection.whole);
    add_attribute(event, "part", selection.part);
    add_attribute(event, "around", Shape{outer, size, inner});
    add_attribute(event, "per_element", selection.per_element);
    add_attribute(event, "lists", selection.lists);
}

Tensor Selection::offsets_in(const Layout& layout) const {
    static constexpr Definition definition =
        general_op<[](Call c) { return selection_in(c).offsets_in(layout_in(c)); }>(
            "element_offsets", [](BatchedCall& b) {
                const Layout own = layout_in(b);
                Strides strides = own.strides;
                strides.insert(0, 0);  // Each sample counts from its own start.
                return as_outputs(batched_selection(b).offsets_in({b.batched(own.shape), strides, own.offset}));
            });
    Op op(definition, Tensor(), *this, layout);
    Tensor offsets = allocate(part, DType::i64);
    if (offsets.empty()) return op.result(std::move(offsets));
    const StridedRuns runs(layout.shape, layout.strides);
    const bool contiguous = layout.is_contiguous();
    const std::int64_t count = offsets.numel() / (around.outer * around.inner);
    const std::int64_t* const given = raw<std::int64_t>(indices);
    std::int64_t* const out = raw_mut<std::int64_t>(offsets);
    for (std::int64_t slab = 0, at = 0; slab < around.outer; ++slab) {
        for (std::int64_t i = 0; i < count; ++i) {
            for (std::int64_t c = 0; c < around.inner; ++c, ++at) {
                const std::int64_t index = given[per_element ? at : slab / (around.outer / lists) * count + i];
                std::int64_t offset = (slab * around.size + index) * around.inner + c;
                if (!contiguous && index != nowhere)
                    runs.for_each(offset, 1, [&](auto found, auto) { offset = found; });
                out[at] = index == nowhere ? nowhere : layout.offset + offset;
            }
        }
    }
    return op.result(std::move(offsets));
}

Tensor integer_indices(const Op& op, const Tensor& index) {
    if (index.dtype() != DType::i64 && index.dtype() != DType::u8) {
        op.fail<Error>("indices must be i64 or u8, not ", index.dtype());
    }
    return contiguous(as_type(index, DType::i64));
}

Tensor checked_indices(const Tensor& listed, const IndexRange& range) {
    static constexpr Definition definition =
        elementwise_op<[](Call c) { return checked_indices(c[0], c.state<IndexRange>()); }>("check_indices",
                                                                                            {.checks = true});
    Op op(definition, listed, with_state(range));
    const Tensor indices = packed(listed);
    const std::int64_t size = range.shape.empty() ? 1 : range.shape[range.dim];
    // An index outside [0, size) sets the sign bit. Without a branch, the loop runs on vectors.
    std::atomic<bool> inside = true;
    parallel_for(indices.numel(), parallel_grain, [&](std::int64_t begin, std::int64_t end) {
        const auto* const given = raw<std::uint64_t>(indices);
        const auto last = static_cast<std::uint64_t>(size - 1);
        std::uint64_t bits = 0;
        for (std::int64_t i = begin; i < end; ++i) bits |= given[i] | (last - given[i]);
        if (bits >> 63 != 0) inside = false;
    });
    if (inside) return op.result(indices);
    Tensor wrapped = copy_of(indices);
    for (std::int64_t& i : wrapped.mutable_data<std::int64_t>()) {
        if (op.stands_in()) {
            i = nowhere;
        } else if (range.things.empty()) {
            i = wrap_index(range.op, i, range.dim, range.shape.empty() ? Shape{1} : range.shape);
        } else if (i < 0 || i >= size) {
            fail<ShapeError>(range.op, ": index ", i, " is out of range for ", size, " ", range.things);
        }
    }
    return op.result(std::move(wrapped));
}

// A hash table keeps the cost in line with the number of indices, however large the tensor that they point into.
Tensor count_repeats(const Tensor& indices, bool from_end, std::int64_t lists) {
    struct Tally {
        std::int64_t index = 0;
        std::int64_t seen = 0;
    };
    const std::int64_t count = indices.numel();
    const auto bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count / lists))) + 1;
    PoolVector<Tally> table(std::size_t{1} << bits);
    Tensor repeats = allocate(indices.shape(), DType::i64);
    for (std::int64_t step = 0; step < count; ++step) {
        if (lists > 1 && step % (count / lists) == 0) std::ranges::fill(table, Tally());
        const std::int64_t i = from_end ? count - 1 - step : step;
        const std::int64_t index = raw<std::int64_t>(indices)[i];
        std::size_t slot = (static_cast<std::uint64_t>(index) * 0x9E3779B97F4A7C15) >> (64 - bits);
        while (table[slot].seen > 0 && table[slot].index != index) slot = (slot + 1) & (table.size() - 1);
        table[slot].index = index;
        raw_mut<std::int64_t>(repeats)[i] = table[slot].seen++;
    }
    return repeats;
}

Tensor read_selection(const Tensor& x, const Selection& selection) {
    if (!x.is_contiguous() && is_sparse(selection)) {
        // The offsets count through all the storage that `x` spans.
        std::int64_t span = 1;
        for (std::int64_t dim = 0; dim < x.dim(); ++dim) span += (x.shape()[dim] - 1) * x.strides()[dim];
        return read_selection(view(x, {span}, {1}), Selection::elements({span}, selection.offsets_in(Layout::of(x))));
    }
    const Tensor source = packed(x);
    Tensor part = allocate(selection.part, x.dtype());
    if (move_selected(source, selection, part, CopyOut())) return part;
    part = zeros(selection.part, x.dtype());
    move_selected(source, selection, part, CopyOut());
    return part;
}

void keep_extremes(const Tensor& whole, const Selection& selection, const Tensor& offers, bool greatest) {
    // Only a NaN takes a branch, since which of two numbers wins cannot be predicted.
    move_selected(whole, selection, packed(offers), [greatest](auto& best, auto offer) {
        best = std::isnan(offer) ? offer : greatest ? std::max(best, offer) : std::min(best, offer);
    });
}

Tensor record_taken(Op& op, OpName name, const Tensor& x, Selection selection, Tensor part, bool sparse) {
    if (is_bf16(x)) return op.result(widen(part));
    if (!needs_grad(x)) return op.result(std::move(part));
    return record(op.as(name), std::move(part), {x}, std::make_unique<TakeBackward>(std::move(selection), sparse));
}

Tensor take_at(const Tensor& x, Selection selection, OpName shown) {
    static constexpr Definition definition =
        linear_op<[](Call c) { return take_at(c[0], selection_in(c)); }>("take_at", taking);
    Op op(definition, x, selection);
    Tensor part = read_selection(x, selection);
    return record_taken(op, shown, x, std::move(selection), std::move(part));
}

Tensor add_at(Tensor x, const Selection& selection, const Tensor& part) {
    return write_at(add_at_op, x, selection, part, nullptr);
}
Tensor put_at(Tensor x, const Selection& selection, const Tensor& part) {
    return write_at(put_at_op, x, selection, part, nullptr);
}

Tensor record_take(Op& op, const Tensor& x, Selection selection, std::int64_t dim) {
    return op.result(std::move(take_and_check(x, std::move(selection), {op.name(), x.shape(), dim}, op.name())[0]));
}

Tensor record_add(Op& op, Tensor& x, const Selection& selection, const Tensor& part) {
    return op.result(write_at(add_at_op, x, selection, part, &op));
}

Tensor record_put(Op& op, Tensor& x, const Selection& selection, const Tensor& part) {
    return op.result(write_at(put_at_op, x, selection, part, &op));
}

}  // namespace spool::detail
