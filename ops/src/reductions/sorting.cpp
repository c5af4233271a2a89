// Sorting, and what is read off a sorted tensor: its quantiles, its distinct values, and where others would lie.
#include <array>
#include <bit>
#include <numeric>
#include <spool/ops/sorting.hpp>

#include "reductions/reduction.hpp"
#include "support/common.hpp"
#include "support/selection.hpp"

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

/// Sends each item to its rank. For a few items, comparing all pairs is cheaper than mispredicted branches.
void rank_sort(const Keyed* items, Keyed* sorted, std::int64_t size) {
    for (std::int64_t i = 0; i < size; ++i) {
        std::int64_t rank = 0;
        for (std::int64_t j = 0; j < i; ++j) rank += items[j].key <= items[i].key ? 1 : 0;
        for (std::int64_t j = i + 1; j < size; ++j) rank += items[j].key < items[i].key ? 1 : 0;
        sorted[rank] = items[i];
    }
}

std::uint64_t differing_bits(const Keyed* items, std::int64_t size) {
    std::uint64_t differing = 0;
    for (std::int64_t i = 0; i < size; ++i) differing |= items[i].key ^ items[0].key;
    return differing;
}

/// Sorts stably into `sorted`, and spoils `items`. Three passes order the highest 24 bits in which the keys differ,
/// which seldom leaves more than a few items to be ordered by the rest.
void radix_sort(Keyed* items, Keyed* sorted, std::int64_t size) {
    if (size < 32) return rank_sort(items, sorted, size);
    const int low = std::max(static_cast<int>(std::bit_width(differing_bits(items, size))) - 24, 0);
    std::array<std::array<std::int64_t, 256>, 3> next{};
    for (std::int64_t i = 0; i < size; ++i) {
        const std::uint64_t digits = items[i].key >> low;
        for (std::size_t pass = 0; pass < 3; ++pass) ++next[pass][digits >> 8 * pass & 255];
    }
    for (int pass = 0; pass < 3; ++pass) {
        auto& place = next[static_cast<std::size_t>(pass)];
        std::exclusive_scan(place.begin(), place.end(), place.begin(), std::int64_t{0});
        const Keyed* const from = pass == 1 ? sorted : items;
        Keyed* const to = pass == 1 ? items : sorted;
        for (std::int64_t i = 0; i < size; ++i) to[place[from[i].key >> (low + 8 * pass) & 255]++] = from[i];
    }
    for (std::int64_t first = 0, end = 1; low > 0 && first < size; first = end++) {
        while (end < size && (sorted[end].key ^ sorted[first].key) >> low == 0) ++end;
        if (end - first == 1) continue;
        std::copy(sorted + first, sorted + end, items + first);
        radix_sort(items + first, sorted + first, end - first);
    }
}

/// Puts the `count` first of a line in order at the start of `items`, which has room for twice the line.
template <class T>
void order_line(const T* line, std::int64_t step, std::int64_t size, std::int64_t count, bool descending,
                Keyed* items) {
    const auto item = [=](std::int64_t i) {
        return Keyed{key_of(line[i * step]) ^ (descending ? ~std::uint64_t{0} : 0), i};
    };
    if (count > size / 16) {
        for (std::int64_t i = 0; i < size; ++i) items[size + i] = item(i);
        return radix_sort(items + size, items, size);
    }
    // The heap has the last of the chosen ones on top. Most elements lose to it in one comparison.
    for (std::int64_t i = 0; i < count; ++i) items[i] = item(i);
    std::make_heap(items, items + count);
    for (std::int64_t i = count; i < size; ++i) {
        const T last = line[items[0].index * step];
        while (i < size && (descending ? line[i * step] <= last : line[i * step] >= last)) ++i;
        if (i == size || items[0] < item(i)) continue;
        std::pop_heap(items, items + count);
        items[count - 1] = item(i);
        std::push_heap(items, items + count);
    }
    std::sort_heap(items, items + count);
}

/// Moves the item of that rank to the front. Each pass keeps those that share its next eight differing bits.
void select_rank(Keyed* items, std::int64_t size, std::int64_t rank) {
    while (const std::uint64_t differing = differing_bits(items, size)) {
        const int low = std::max(static_cast<int>(std::bit_width(differing)) - 8, 0);
        std::array<std::int64_t, 256> counts{};
        for (std::int64_t i = 0; i < size; ++i) ++counts[items[i].key >> low & 255];
        std::size_t digit = 0;
        while (rank >= counts[digit]) rank -= counts[digit++];
        for (std::int64_t i = 0, end = std::exchange(size, 0); i < end; ++i) {
            items[size] = items[i];
            size += (items[i].key >> low & 255) == digit ? 1 : 0;
        }
    }
    items[0] = items[rank];
}

/// The first `count` indices that `order(line, step, size, items)` leaves for each line along `dim`.
template <class Order>
Tensor indices_along(const Tensor& x, std::int64_t dim, std::int64_t count, const Order& order) {
    if (is_bf16(x)) return indices_along(widen(x), dim, count, order);
    Shape shape = x.shape();
    if (!shape.empty()) shape[dim] = count;
    Tensor indices = allocate(shape, DType::i64);
    if (indices.empty()) return indices;
    const Tensor source = packed(x);
    const Around around(x.shape(), dim);
    const std::int64_t size = around.size;
    const std::int64_t inner = around.inner;
    parallel_for(around.outer * inner, grain_for(8 * size), [&](std::int64_t begin, std::int64_t end) {
        const Scratch<Keyed> items(2 * size);
        for (std::int64_t line = begin; line < end; ++line) {
            const std::int64_t column = line % inner;
            visit(x.dtype(), [&]<class T>(T) {
                order(raw<T>(source) + (line - column) * size + column, inner, size, items.data());
            });
            std::int64_t* const out = raw_mut<std::int64_t>(indices) + (line - column) * count + column;
            for (std::int64_t i = 0; i < count; ++i) out[i * inner] = items[i].index;
        }
    });
    return indices;
}

/// The first `count` indices of the order along `dim`.
Tensor leading_indices(const Tensor& x, std::int64_t dim, std::int64_t count, bool descending) {
    static constexpr Definition definition = general_op<leading_indices>("leading_indices", along_dims);
    Op op(definition, x, attribute("dim", dim), attribute("count", count), attribute("descending", descending));
    return op.result(
        indices_along(x, dim, count, [=](const auto* line, std::int64_t step, std::int64_t size, Keyed* items) {
            order_line(line, step, size, count, descending, items);
        }));
}

Tensor order_along(const Op& op, const Tensor& x, std::int64_t dim, bool descending) {
    dim = wrap_dim(op.name(), dim, x.shape());
    return leading_indices(x, dim, Around(x.shape(), dim).size, descending);
}

/// Where the lower middle element along `dim` is, or else a NaN. That dimension is not empty, and stays with size 1.
Tensor middle_indices(const Tensor& x, std::int64_t dim) {
    static constexpr Definition definition = general_op<middle_indices>("middle_indices", along_dims);
    Op op(definition, x, attribute("dim", dim));
    return op.result(indices_along(x, dim, 1, [](const auto* line, std::int64_t step, std::int64_t size, Keyed* items) {
        bool has_nan = false;
        for (std::int64_t i = 0; i < size; ++i) {
            items[i] = {key_of(line[i * step]), i};
            has_nan |= std::isnan(line[i * step]);
        }
        select_rank(items, size, has_nan ? size - 1 : (size - 1) / 2);
    }));
}

/// The order that sorts a vector, and whether each element in that order differs from the one before.
struct EqualRuns {
    explicit EqualRuns(const Tensor& values) : order(argsort(values)) {
        const Tensor sorted = index_select(values.detach(), 0, order);
        is_first =
            cat({ones({values.empty() ? 0 : 1}, DType::boolean), slice(sorted, 0, 1) != slice(sorted, 0, 0, -1)});
        firsts = index_select(order, 0, flatten(nonzero(is_first)));
    }

    Tensor order, is_first;
    Tensor firsts;  ///< Where each distinct value first occurs.
};

/// The middle element of each row, whose gradient the elements that equal it share.
Tensor shared_middle(const Tensor& x) {
    static constexpr Definition definition = general_op<shared_middle>("middle", leading);
    Op op(definition, x);
    return record(op, gather(x.detach(), -1, middle_indices(x, x.dim() - 1)),
                  wrt(x, [x](const Tensor& g, const Tensor& middle) {
                      const Tensor ties = logical_or(x == middle, isnan(x)).to(x.dtype());
                      return g * (ties / sum(ties, -1, keepdim));
                  }));
}

/// Each line of `values` is looked up in its own line of `sorted`.
Tensor ranks_among(const Tensor& sorted, const Tensor& values, bool right) {
    static constexpr Definition definition = general_op<ranks_among>("ranks_among", spreading);
    Op op(definition, sorted, values, attribute("right", right));
    const Tensor lines = packed(sorted), points = packed(values);
    const std::int64_t size = sorted.size(-1), count = values.size(-1);
    Tensor ranks = allocate(values.shape(), DType::i64);
    visit(values.dtype(), [&]<class T>(T) {
        parallel_for(ranks.numel(), grain_for(32), [&](std::int64_t begin, std::int64_t end) {
            for (std::int64_t i = begin; i < end; ++i) {
                const T *const line = raw<T>(lines) + i / count * size, point = raw<T>(points)[i];
                const auto precedes = [=](T x) {
                    return std::isnan(point) ? right || !std::isnan(x) : right ? x <= point : x < point;
                };
                std::int64_t rank = 0;  // A binary search with no branch to mispredict.
                for (std::int64_t left = size + 1; left > 1; left -= left / 2)
                    rank += precedes(line[rank + left / 2 - 1]) * (left / 2);
                raw_mut<std::int64_t>(ranks)[i] = rank;
            }
        });
    });
    return op.result(std::move(ranks));
}

}  // namespace

const Definition detail::sort_op{"sort"};

ValuesAndIndices sort(const Tensor& x, std::int64_t dim, bool descending) {
    Op op(sort_op, x, attribute("dim", dim), attribute("descending", descending));
    const Tensor indices = order_along(op, x, dim, descending);
    return chosen(op, gather(x, dim, indices), indices);
}

const Definition detail::argsort_op{"argsort"};

Tensor argsort(const Tensor& x, std::int64_t dim, bool descending) {
    Op op(argsort_op, x, attribute("dim", dim), attribute("descending", descending));
    return op.result(order_along(op, x, dim, descending));
}

const Definition detail::topk_op{"topk"};

ValuesAndIndices topk(const Tensor& x, std::int64_t k, std::int64_t dim, bool largest) {
    Op op(topk_op, x, attribute("k", k), attribute("dim", dim), attribute("largest", largest));
    dim = wrap_dim(op.name(), dim, x.shape());
    if (k < 0 || k > Around(x.shape(), dim).size)
        op.fail("cannot take ", k, " from dimension ", dim, " of ", x.shape());
    const Tensor indices = leading_indices(x, dim, x.dim() == 0 ? 1 : k, largest);
    return chosen(op, gather(x, dim, indices), indices);
}

ValuesAndIndices median(const Tensor& x, std::int64_t dim, bool keep) {
    Op op("median", x, attribute("dim", dim), attribute("keepdim", keep));
    dim = wrap_dim(op.name(), dim, x.shape());
    const Tensor lines = x.dim() == 0 ? flatten(x) : x;
    if (lines.size(dim) == 0) op.fail("dimension ", dim, " of ", x.shape(), " is empty");
    const Tensor indices = middle_indices(lines, dim);
    const Tensor values = gather(lines, dim, indices);
    return keep && x.dim() > 0 ? chosen(op, values, indices) : chosen(op, squeeze(values, dim), squeeze(indices, dim));
}

Tensor median(const Tensor& x) {
    Op op("median", x);
    if (x.empty()) op.fail("the tensor ", x.shape(), " is empty");
    return op.result(reshape(shared_middle(flatten(x)), {}));
}

Tensor searchsorted(const Tensor& sorted, Operand values, bool right) {
    const DType dtype = wider(result_type(sorted, values));
    const Tensor points = as_tensor(std::move(values), dtype);
    Op op("searchsorted", sorted, points);
    const Tensor lines = sorted.dim() == 1 ? flatten(points) : points;
    const Shape &shape = sorted.shape(), &other = lines.shape();
    if (shape.empty() || shape.rank() != other.rank() || !std::equal(shape.begin(), shape.end() - 1, other.begin()))
        op.fail("needs a vector to search, or the leading dimensions of ", points.shape(), ", not ", shape);
    return op.result(reshape(ranks_among(as_type(sorted, dtype), lines, right), points.shape()));
}

Tensor bincount(const Tensor& x, const Tensor& weights, std::int64_t minlength) {
    Op op("bincount", x, weights);
    if (x.dim() != 1 || is_floating(x.dtype())) op.fail("needs a vector of integers, not ", x.dtype(), " ", x.shape());
    if (weights.defined() && weights.shape() != x.shape())
        op.fail("needs weights of ", x.shape(), ", not ", weights.shape());
    if (minlength < 0) op.fail("minlength cannot be ", minlength);
    const Tensor bins = contiguous(as_type(x, DType::i64)), least = bins.empty() ? bins : amin(bins);
    require_all(op.name(), least >= 0, "a bin cannot be negative", least);
    const std::int64_t last = bins.empty() ? -1 : std::min(amax(bins).item<std::int64_t>(), max_elements);
    const Tensor amounts = weights.defined() ? as_type(weights, wider(weights.dtype(), DType::i64)) : scalar(1);
    return op.result(add_at({}, Selection::elements({std::max(last + 1, minlength)}, bins), amounts));
}

Tensor quantile(const Tensor& x, Operand q, const QuantileOptions& options) {
    const Tensor shares = as_tensor(std::move(q), DType::f64);
    Op op("quantile", x, shares);
    const Tensor lines = as_floating(options.dim && x.dim() > 0 ? x : flatten(x));
    const std::int64_t dim = wrap_dim(op.name(), options.dim.value_or(0), lines.shape()), size = lines.size(dim);
    if (size == 0) op.fail("dimension ", dim, " of ", x.shape(), " is empty");
    if (shares.dim() > 1) op.fail("q must be a number or a vector, not ", shares.shape());
    require_all(op.name(), (shares >= 0) & (shares <= 1), "q must be from 0 to 1", shares);

    const Tensor sorted = transpose(unsqueeze(sort(lines, dim).values, 0), 0, dim + 1);
    const Tensor place = reshape(shares, followed_by({shares.numel()}, Shape::filled(lines.dim(), 1))) * (size - 1);
    const auto at = [&](const Tensor& whole) { return index_select(sorted, 0, flatten(whole).to(DType::i64)); };
    using enum QuantileMode;
    const QuantileMode mode = options.interpolation;
    Tensor y = at(mode == higher ? ceil(place) : mode == nearest ? round(place) : floor(place));
    if (mode == linear || mode == midpoint) {
        const Tensor gap = where(isinf(y), 0, at(ceil(place)) - y);
        y = y + (mode == midpoint ? gap / 2 : gap * as_type(place - floor(place), y.dtype()));
    }
    const Tensor last = select(sorted, 0, -1);
    y = where(isnan(last), last, y);
    const Shape kept = options.dim && x.dim() > 0 ? last.shape() : Shape::filled(x.dim(), 1);
    return op.result(options.keepdim ? reshape(y, followed_by(shares.shape(), kept))
                                     : squeeze(shares.dim() == 0 ? squeeze(y, 0) : y, shares.dim() + dim));
}

Tensor unique(const Tensor& x) {
    Op op("unique", x);
    const Tensor values = flatten(x);
    return op.result(index_select(values, 0, EqualRuns(values).firsts));
}

UniqueResult unique_all(const Tensor& x) {
    Op op("unique_all", x);
    const Tensor values = flatten(x);
    const auto [order, is_first, indices] = EqualRuns(values);
    const Tensor inverse = index_copy(zeros_like(order), 0, order, cumsum(is_first, 0) - 1);
    const Tensors results = op.results({index_select(values, 0, indices), indices, reshape(inverse, x.shape()),
                                        index_add(zeros_like(indices), 0, inverse, 1)});
    return {results[0], results[1], results[2], results[3]};
}

}  // namespace spool
