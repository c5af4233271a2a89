#include "support/selection.hpp"

#include <bit>
#include <spool/detail/map.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/factories.hpp>

#include "support/region.hpp"

namespace spool::detail {
namespace {

/// Calls `move(in_whole, in_part)` with the offsets of the part's entries [begin, end), or `skip(in_part)`.
template <class Move, class Skip>
void for_entries(const Selection& selection, std::int64_t begin, std::int64_t end, Move move, Skip skip) {
    const std::int64_t* const indices = raw<std::int64_t>(selection.indices);
    const std::int64_t count = selection.indices.numel();
    const std::int64_t size = selection.around.size;
    const std::int64_t inner = selection.around.inner;
    for (std::int64_t slab = begin / count; slab * count < end; ++slab) {
        const std::int64_t last = std::min(count, end - slab * count);
        for (std::int64_t i = std::max<std::int64_t>(begin - slab * count, 0); i < last; ++i) {
            if (indices[i] == nowhere) {
                skip((slab * count + i) * inner);
            } else {
                move((slab * size + indices[i]) * inner, (slab * count + i) * inner);
            }
        }
    }
}

template <class T>
void read_entries(const Tensor& x, const Selection& selection, T* out, std::int64_t begin, std::int64_t end) {
    const T* const in = raw<T>(x);
    const std::int64_t inner = selection.around.inner;
    const auto each = [&](auto copy) {
        for_entries(selection, begin, end, copy, [=](std::int64_t to) { std::fill_n(out + to, inner, T{}); });
    };
    if (!x.is_contiguous()) {
        const StridedRuns runs(x.shape(), x.strides());
        each([&](std::int64_t from, std::int64_t to) { runs.gather(in, sizeof(T), from, inner, out + to); });
    } else if (inner == 1) {
        each([=](std::int64_t from, std::int64_t to) { out[to] = in[from]; });
    } else {
        each([=](std::int64_t from, std::int64_t to) { std::copy_n(in + from, inner, out + to); });
    }
}

/// Sets each selected element to `combine(old, new)`. One thread does a whole slab, in the order of the indices.
template <class Combine>
void write_selection(const Tensor& whole, const Selection& selection, const Tensor& part, Combine combine) {
    if (part.empty()) return;
    const std::int64_t count = selection.indices.numel();
    const std::int64_t inner = selection.around.inner;
    visit(whole.dtype(), [&]<class T>(T) {
        const auto write_runs = [&](auto length) {
            const auto write = [out = raw_mut<T>(whole), in = raw<T>(part), length, combine](auto to, auto from) {
                for (std::int64_t i = 0; i < length; ++i)
                    out[to + i] = static_cast<T>(combine(out[to + i], in[from + i]));
            };
            parallel_for(selection.around.outer, grain_for(count * inner), [&](std::int64_t begin, std::int64_t end) {
                for_entries(selection, begin * count, end * count, write, [](std::int64_t /*from*/) {});
            });
        };
        if (inner == 1) return write_runs(std::integral_constant<std::int64_t, 1>());
        write_runs(inner);
    });
}

Tensor spread(const Tensor& part, const Shape& shape) {
    if (part.shape() == shape) return packed(part);
    return packed(view(part, shape, broadcast_strides(part.shape(), part.strides(), shape)));
}

/// The selection without the writes that a later one replaces.
Selection last_writes(Selection selection) {
    const auto unless_replaced = [](std::int64_t index, std::int64_t later) { return later > 0 ? nowhere : index; };
    selection.indices =
        map_same<std::int64_t>(unless_replaced, selection.indices, count_repeats(selection.indices, true));
    return selection;
}

}  // namespace

Tensor integer_indices(const Op& op, const Tensor& index) {
    if (index.dtype() != DType::i64 && index.dtype() != DType::u8) {
        op.fail<Error>("indices must be i64 or u8, not ", index.dtype());
    }
    return packed(index.to(DType::i64));
}

Tensor checked_indices(const Op& op, const Tensor& index, std::int64_t dim, const Shape& shape) {
    const Tensor indices = integer_indices(op, index);
    const std::int64_t size = shape[dim];
    const auto from_front = [size](std::int64_t i) { return i >= 0 && i < size; };
    if (std::ranges::all_of(indices.data<std::int64_t>(), from_front)) return indices;
    Tensor wrapped = copy_of(indices);
    for (std::int64_t& i : wrapped.mutable_data<std::int64_t>()) i = wrap_index(op.name(), i, dim, shape);
    return wrapped;
}

Tensor offsets_of(const Shape& shape, const Strides& strides, std::int64_t first) {
    Tensor offsets = allocate(shape, DType::i64);
    const StridedRuns runs(shape, strides);
    parallel_for(offsets.numel(), parallel_grain, [&](std::int64_t begin, std::int64_t end) {
        std::int64_t* out = raw_mut<std::int64_t>(offsets) + begin;
        runs.for_each(begin, end - begin, [&out, first, step = runs.step()](std::int64_t offset, std::int64_t length) {
            for (std::int64_t i = 0; i < length; ++i) *out++ = first + offset + i * step;
        });
    });
    return offsets;
}

// A hash table keeps the cost in line with the number of indices, however large the tensor that they point into.
Tensor count_repeats(const Tensor& indices, bool from_end) {
    struct Tally {
        std::int64_t index = 0;
        std::int64_t seen = 0;
    };
    const std::int64_t count = indices.numel();
    const auto bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(count))) + 1;
    PoolVector<Tally> table(std::size_t{1} << bits);
    Tensor repeats = allocate(indices.shape(), DType::i64);
    for (std::int64_t step = 0; step < count; ++step) {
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
    Tensor part = allocate(selection.part, x.dtype());
    if (part.empty()) return part;
    const std::int64_t entries = selection.around.outer * selection.indices.numel();
    // Finding an entry of a strided tensor costs about as much as packing this many elements.
    constexpr std::int64_t search_cost = 16;
    const Tensor source = entries * search_cost >= x.numel() ? packed(x) : x.detach();
    visit(x.dtype(), [&]<class T>(T) {
        parallel_for(entries, grain_for(selection.around.inner), [&](std::int64_t begin, std::int64_t end) {
            read_entries(source, selection, raw_mut<T>(part), begin, end);
        });
    });
    return part;
}

Tensor record_take(Op& op, const Tensor& x, Selection selection) {
    Tensor part = read_selection(x, selection);
    return record(op, std::move(part), wrt_adding(x, adding_at(std::move(selection))));
}

Tensor record_add(Op& op, Tensor& x, const Selection& selection, const Tensor& part) {
    const Tensor source = spread(part, selection.part);
    Tensor whole = x.defined() ? writable_value(x) : zeros(selection.whole, part.dtype());
    write_selection(whole, selection, source, [](auto old, auto added) { return wrapping(old) + wrapping(added); });
    return record(op, std::move(whole), wrt(part, [selection](const Tensor& g) { return take_at(g, selection); }),
                  wrt(x, [](Tensor g) { return g; }));
}

Tensor record_put(Op& op, Tensor& x, const Selection& selection, const Tensor& part) {
    const Tensor source = spread(part, selection.part);
    Tensor whole = writable_value(x);
    write_selection(whole, selection, source, [](auto /*old*/, auto value) { return value; });
    // The part's gradient comes first, so that the other can clear the selection in place.
    return record(op, std::move(whole),
                  wrt(part, [selection](const Tensor& g) { return take_at(g, last_writes(selection)); }),
                  wrt(x, [selection](Tensor g) {
                      const Tensor zero = scalar(0, g.dtype());
                      return put_at(std::move(g), selection, zero);
                  }));
}

Tensor take_at(const Tensor& x, Selection selection) {
    Op op("take_at", x);
    return record_take(op, x, std::move(selection));
}

Tensor add_at(Tensor x, const Selection& selection, const Tensor& part) {
    Op op("add_at", x, part);
    return record_add(op, x, selection, part);
}

Tensor put_at(Tensor x, const Selection& selection, const Tensor& part) {
    Op op("put_at", x, part);
    return record_put(op, x, selection, part);
}

}  // namespace spool::detail
