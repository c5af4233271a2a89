#include "attention/kernels/attention.hpp"

#include <spool/detail/pool.hpp>

#define HWY_TARGET_INCLUDE "attention/kernels/attention.cpp"
#include "support/kernels/lookahead.hpp"
#include "support/kernels/math-inl.hpp"
#include "support/kernels/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

using Index = std::int64_t;

/// Some neighbouring queries, and the keys that any of them sees.
struct Strip {
    const AttentionShape& shape;
    Index number;
    Index stride = shape.strip();  ///< Between the rows of a matrix that has a column for each query.
    Index first = number * stride;
    Index queries = std::min(stride, shape.queries - first);
    Index keys = shape.is_causal ? std::min(shape.keys, shape.past + first + queries) : shape.keys;
};

/// A matrix in rows that lie side by side, in `room` if need be. The rows of one head among many are far apart, and
/// would evict each other from the cache in every product.
template <class T>
struct CloseRows : MatrixView<T> {
    CloseRows(MatrixView<T> from, Index rows, Index columns) : MatrixView<T>(from), room(rows * columns) {
        if (from.column_stride == 1 && from.row_stride == columns) return;
        copy_matrix(from, rows, columns, room.data(), columns);
        MatrixView<T>::operator=({room.data(), columns, 1});
    }

    Scratch<T> room;
};

/// Turns the scores of each query into weights, in place.
template <class T>
HWY_FLATTEN void softmax_strip(Strip strip, T* scores) {
    const bool is_causal = strip.shape.is_causal;
    const Tag<T> d;
    for_vectors<T>(strip.queries, [=](auto part) HWY_ATTR {
        const auto row = [=](Index key) { return scores + key * strip.stride; };
        const Index first_query = strip.shape.past + strip.first + part.at;
        const Index seen = is_causal ? std::min(strip.keys, first_query + lanes<T>) : strip.keys;
        const Index seen_by_all = is_causal ? std::min(seen, first_query + 1) : seen;

        Vec<T> shift = splat(std::numeric_limits<T>::lowest());
        for (Index key = 0; key < seen_by_all; ++key) shift = hn::Max(shift, part.load(row(key)));
        for (Index key = seen_by_all; key < seen; ++key) {
            const Vec<T> hidden = splat(-std::numeric_limits<T>::infinity());
            const Vec<T> score = hn::IfThenElse(first_lanes<T>(key - first_query), hidden, part.load(row(key)));
            part.store(score, row(key));
            shift = hn::Max(shift, score);
        }
        Vec<T> total = hn::Zero(d);
        for (Index key = 0; key < seen; ++key) {
            const Vec<T> weight = exp_nonpositive<T>(part.load(row(key)) - shift);
            part.store(weight, row(key));
            total = total + weight;
        }
        const Vec<T> factor = reciprocal_or_zero<T>(total);
        for (Index key = 0; key < seen; ++key) part.store(part.load(row(key)) * factor, row(key));
        for (Index key = seen; key < strip.keys; ++key) part.store(hn::Zero(d), row(key));
    });
}

/// Turns the gradient of the weights into that of the unscaled scores, in place.
template <class T>
HWY_FLATTEN void softmax_strip_backward(Strip strip, const T* weights, T scale, T* gradient) {
    const Index end = strip.keys * strip.stride;
    for_vectors<T>(strip.queries, [=](auto part) HWY_ATTR {
        Vec<T> average = hn::Zero(Tag<T>());
        for (Index at = 0; at < end; at += strip.stride) {
            average = hn::MulAdd(part.load(weights + at), part.load(gradient + at), average);
        }
        for (Index at = 0; at < end; at += strip.stride) {
            const Vec<T> excess = part.load(gradient + at) - average;
            part.store(part.load(weights + at) * splat(scale) * excess, gradient + at);
        }
    });
}

/// `to = from * dropout`, which may be in place.
template <class T>
const T* drop(Strip strip, MatrixView<T> dropout, const T* from, T* to) {
    if (!dropout.data) return from;
    for (Index key = 0; key < strip.keys; ++key) {
        const T* const factors = dropout.from(key, strip.first).data;
        const Index at = key * strip.stride;
        for_vectors<T>(strip.queries,
                       [=](auto part) HWY_ATTR { part.store(part.load(from + at) * part.load(factors), to + at); });
    }
    return to;
}

/// Sets `weights` for one strip.
template <class T>
void weigh(Strip strip, MatrixView<T> queries, MatrixView<T> keys, MatrixView<T> mask, T* weights, Lookahead& ahead) {
    const AttentionShape& shape = strip.shape;
    const Scratch<T> turned(shape.width * strip.stride);  // Its queries as columns.
    copy_matrix(queries.transposed(), shape.width, strip.queries, turned.data(), strip.stride);
    const Vec<T> scale = splat(static_cast<T>(shape.scale));
    for (T* row = turned.data(); row < turned.data() + shape.width * strip.stride; row += strip.stride) {
        for_vectors<T>(strip.queries, [=](auto part) HWY_ATTR { part.store(part.load(row) * scale, row); });
    }
    if (mask.data && mask.row_stride == 0) {
        for (Index key = 0; key < strip.keys; ++key) {
            std::fill_n(weights + key * strip.stride, strip.queries, *mask.from(0, key).data);
        }
    } else if (mask.data) {
        copy_matrix(mask.from(strip.first, 0).transposed(), strip.keys, strip.queries, weights, strip.stride);
    }
    gemm<T>(strip.keys, strip.queries, shape.width, keys, {turned.data(), strip.stride, 1}, {weights, strip.stride},
            {.accumulate = mask.data != nullptr, .ahead = &ahead});
    softmax_strip(strip, weights);
}

/// `to = shares · rows`, where `shares` is a strip's [keys, queries]: a mix of `rows` for each query.
template <class T>
void mix_for_queries(Strip strip, const T* shares, MatrixView<T> rows, Index width, Rows<T> to, Lookahead& ahead) {
    gemm<T>(strip.queries, width, strip.keys, {shares, 1, strip.stride}, rows, to.from(strip.first, 0),
            {.ahead = &ahead});
}

/// The reverse: a mix of `rows` for each key, which starts or adds to `to`.
template <class T>
void mix_for_keys(Strip strip, const T* shares, MatrixView<T> rows, Index width, T* to, bool accumulate,
                  Lookahead& ahead) {
    gemm<T>(strip.keys, width, strip.queries, {shares, strip.stride, 1}, rows, {to, width},
            {.accumulate = accumulate, .ahead = &ahead});
}

/// All that either pass reads or writes of a head. The last to be added is fetched first.
template <class T>
Lookahead lookahead_for(const AttentionShape& shape, const AttentionHead<T>& head) {
    Lookahead ahead;
    ahead.add(head.key_grad.view(), shape.keys, shape.width);
    ahead.add(head.value_grad.view(), shape.keys, shape.value_width);
    ahead.add(head.query_grad.view(), shape.queries, shape.width);
    ahead.add(head.output.view(), shape.queries, shape.value_width);
    for (Index number = 0; head.weights && number < shape.strips() && number < 4; ++number) {
        ahead.add<T>({head.weights + number * shape.weights_in_strip(), shape.strip(), 1}, Strip{shape, number}.keys,
                     shape.strip());
    }
    ahead.add(head.output_grad, shape.queries, shape.value_width);
    ahead.add(head.query, shape.queries, shape.width);
    ahead.add(head.value, shape.keys, shape.value_width);
    ahead.add(head.key, shape.keys, shape.width);
    return ahead;
}

template <class T>
void attend(const AttentionShape& shape, const AttentionHead<T>& head, const AttentionHead<T>& next, Index begin,
            Index end) {
    Lookahead ahead = lookahead_for(shape, next);
    const Index seen = Strip{shape, end - 1}.keys;
    const Scratch<T> room(shape.weights_in_strip());
    const CloseRows<T> keys(head.key, seen, shape.width);
    const CloseRows<T> values(head.value, seen, shape.value_width);
    for (Index number = begin; number < end; ++number) {
        const Strip strip{shape, number};
        T* const weights = head.weights ? head.weights + number * shape.weights_in_strip() : room.data();
        const CloseRows<T> queries(head.query.from(strip.first, 0), strip.queries, shape.width);
        weigh(strip, queries, keys, head.mask, weights, ahead);
        mix_for_queries(strip, drop(strip, head.dropout, weights, room.data()), values, shape.value_width, head.output,
                        ahead);
    }
}

/// Copies the sums for the keys that were seen. The others have no gradient.
template <class T>
void unpack_sums(const Scratch<T>& sums, Index seen, Index keys, Index width, Rows<T> to) {
    if (!to.data) return;
    copy_matrix<T>({sums.data(), width, 1}, seen, width, to.data, to.stride);
    for (Index key = seen; key < keys; ++key) std::fill_n(to.data + key * to.stride, width, T{0});
}

template <class T>
void attend_backward(const AttentionShape& shape, const AttentionHead<T>& head, const AttentionHead<T>& next) {
    Lookahead ahead = lookahead_for(shape, next);
    const Index last = shape.strips() - 1;
    const Index seen = Strip{shape, last}.keys;
    const Scratch<T> key_sums(seen * shape.width);
    const Scratch<T> value_sums(seen * shape.value_width);
    const Scratch<T> turned(shape.value_width * shape.strip());
    const Scratch<T> weight_room(shape.weights_in_strip());
    const Scratch<T> slopes(shape.weights_in_strip());
    const CloseRows<T> keys(head.key, seen, shape.width);
    const CloseRows<T> values(head.value, seen, shape.value_width);

    // The last strip sees the most keys, so it starts the sums.
    for (Index number = last; number >= 0; --number) {
        const Strip strip{shape, number};
        const CloseRows<T> queries(head.query.from(strip.first, 0), strip.queries, shape.width);
        const CloseRows<T> g(head.output_grad.from(strip.first, 0), strip.queries, shape.value_width);
        T* const weights = head.weights ? head.weights + number * shape.weights_in_strip() : weight_room.data();
        if (!head.weights) weigh(strip, queries, keys, head.mask, weights, ahead);
        if (head.value_grad.data) {
            const T* const kept = drop(strip, head.dropout, weights, slopes.data());
            mix_for_keys(strip, kept, g, shape.value_width, value_sums.data(), number < last, ahead);
        }
        if (!head.query_grad.data && !head.key_grad.data) continue;

        copy_matrix(g.transposed(), shape.value_width, strip.queries, turned.data(), strip.stride);
        gemm<T>(strip.keys, strip.queries, shape.value_width, values, {turned.data(), strip.stride, 1},
                {slopes.data(), strip.stride}, {.ahead = &ahead});
        drop(strip, head.dropout, slopes.data(), slopes.data());
        softmax_strip_backward(strip, weights, static_cast<T>(shape.scale), slopes.data());
        if (head.query_grad.data) mix_for_queries(strip, slopes.data(), keys, shape.width, head.query_grad, ahead);
        if (head.key_grad.data)
            mix_for_keys(strip, slopes.data(), queries, shape.width, key_sums.data(), number < last, ahead);
    }
    unpack_sums(key_sums, seen, shape.keys, shape.width, head.key_grad);
    unpack_sums(value_sums, seen, shape.keys, shape.value_width, head.value_grad);
}

template <class T>
constexpr AttentionKernels<T> kernels{.forward = attend<T>, .backward = attend_backward<T>};

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

SPOOL_DISPATCH_FLOATS(attention_kernels, kernels)
