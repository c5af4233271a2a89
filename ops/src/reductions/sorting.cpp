#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <spool/detail/layout.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/visit.hpp>
#include <spool/ops/indexing.hpp>
#include <spool/ops/sorting.hpp>

#include "reductions/chosen.hpp"

namespace spool {

using namespace detail;

namespace {

/// An unsigned key in the order of the values, so that one sort serves every type.
template <class T>
std::uint64_t key_of(T value) {
    if constexpr (std::is_floating_point_v<T>) {
        using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;
        constexpr Bits sign = Bits{1} << (8 * sizeof(T) - 1);
        if (std::isnan(value)) return ~Bits{0};
        const auto bits = std::bit_cast<Bits>(value + 0);  // The sum makes the two zeros one.
        return (bits & sign) != 0 ? ~bits : bits | sign;
    } else {
        return static_cast<std::uint64_t>(value) ^ (std::uint64_t{1} << 63);
    }
}

struct Keyed {
    std::uint64_t key;
    std::int64_t index;

    friend bool operator<(Keyed a, Keyed b) { return a.key != b.key ? a.key < b.key : a.index < b.index; }
};

/// Sorts stably by each byte in which the keys differ, lowest first. The result is in one of the two buffers.
const Keyed* radix_sort(Keyed* items, Keyed* spare, std::int64_t size) {
    std::uint64_t differing = 0;
    for (std::int64_t i = 0; i < size; ++i) differing |= items[i].key ^ items[0].key;
    for (int shift = 0; shift < 64; shift += 8) {
        if ((differing >> shift & 255) == 0) continue;
        std::array<std::int64_t, 256> next{};
        for (std::int64_t i = 0; i < size; ++i) ++next[items[i].key >> shift & 255];
        std::exclusive_scan(next.begin(), next.end(), next.begin(), std::int64_t{0});
        for (std::int64_t i = 0; i < size; ++i) spare[next[items[i].key >> shift & 255]++] = items[i];
        std::swap(items, spare);
    }
    return items;
}

/// Sends each item to its rank. For a few items, comparing all pairs is cheaper than mispredicted branches.
const Keyed* rank_sort(const Keyed* items, Keyed* sorted, std::int64_t size) {
    for (std::int64_t i = 0; i < size; ++i) {
        std::int64_t rank = 0;
        for (std::int64_t j = 0; j < i; ++j) rank += items[j].key <= items[i].key ? 1 : 0;
        for (std::int64_t j = i + 1; j < size; ++j) rank += items[j].key < items[i].key ? 1 : 0;
        sorted[rank] = items[i];
    }
    return sorted;
}

/// The `count` least of `size` items, in order. `items` has room for twice the size.
const Keyed* least_in_order(Keyed* items, std::int64_t size, std::int64_t count) {
    constexpr std::int64_t radix_from = 48;
    constexpr std::int64_t heap_up_to_one_in = 16;
    if (count * heap_up_to_one_in > size)
        return (size < radix_from ? rank_sort(items, items + size, size) : radix_sort(items, items + size, size));
    std::partial_sort(items, items + count, items + size);
    return items;
}

/// The first `count` indices of the order along `dim`.
Tensor leading_indices(const Tensor& x, std::int64_t dim, std::int64_t count, bool descending) {
    Shape shape = x.shape();
    if (!shape.empty()) shape[dim] = count;
    Tensor indices = allocate(shape, DType::i64);
    if (indices.empty()) return indices;
    const Tensor source = packed(x);
    const Around around(x.shape(), dim);
    const std::int64_t size = around.size;
    const std::int64_t inner = around.inner;
    const std::uint64_t reversal = descending ? ~std::uint64_t{0} : 0;
    parallel_for(around.outer * inner, grain_for(8 * size), [&](std::int64_t begin, std::int64_t end) {
        const Scratch<Keyed> items(2 * size);
        for (std::int64_t line = begin; line < end; ++line) {
            const std::int64_t column = line % inner;
            visit(x.dtype(), [&]<class T>(T) {
                const T* const in = raw<T>(source) + (line - column) * size + column;
                for (std::int64_t i = 0; i < size; ++i) items[i] = {key_of(in[i * inner]) ^ reversal, i};
            });
            const Keyed* const ordered = least_in_order(items.data(), size, count);
            std::int64_t* const out = raw_mut<std::int64_t>(indices) + (line - column) * count + column;
            for (std::int64_t i = 0; i < count; ++i) out[i * inner] = ordered[i].index;
        }
    });
    return indices;
}

Tensor order_along(const Op& op, const Tensor& x, std::int64_t dim, bool descending) {
    dim = wrap_dim(op.name(), dim, x.shape());
    return leading_indices(x, dim, Around(x.shape(), dim).size, descending);
}

}  // namespace

ValuesAndIndices sort(const Tensor& x, std::int64_t dim, bool descending) {
    Op op("sort", x, attribute("dim", dim), attribute("descending", descending));
    const Tensor indices = order_along(op, x, dim, descending);
    return chosen(op, gather(x, dim, indices), indices);
}

Tensor argsort(const Tensor& x, std::int64_t dim, bool descending) {
    Op op("argsort", x, attribute("dim", dim), attribute("descending", descending));
    return op.result(order_along(op, x, dim, descending));
}

ValuesAndIndices topk(const Tensor& x, std::int64_t k, std::int64_t dim, bool largest) {
    Op op("topk", x, attribute("k", k), attribute("dim", dim), attribute("largest", largest));
    dim = wrap_dim(op.name(), dim, x.shape());
    if (k < 0 || k > Around(x.shape(), dim).size)
        op.fail("cannot take ", k, " from dimension ", dim, " of ", x.shape());
    const Tensor indices = leading_indices(x, dim, x.dim() == 0 ? 1 : k, largest);
    return chosen(op, gather(x, dim, indices), indices);
}

}  // namespace spool
