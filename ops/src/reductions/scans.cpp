// Running sums and products, and the whole product, whose derivative is made of running ones.
#include <spool/detail/map.hpp>
#include <spool/detail/op.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/factories.hpp>
#include <spool/ops/arithmetic.hpp>
#include <spool/ops/rearrange.hpp>
#include <spool/ops/reductions.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/views.hpp>

#include "reductions/reduced_shapes.hpp"

namespace spool {

using namespace detail;

namespace {

enum class Direction : bool { forward, backward };

Direction opposite(Direction direction) {
    return direction == Direction::forward ? Direction::backward : Direction::forward;
}

/// Floats run in f64, and integers wrap.
template <class T>
using Running = std::conditional_t<std::is_floating_point_v<T>, double, std::uint64_t>;

/// Walks each line along `dim`. Its first element starts the state, and `step(state, at, previous)` gives each later
/// one from the offsets of an element and of the one before it.
template <class T, class Step>
Tensor scan_values(const Tensor& x, std::int64_t dim, Direction direction, const Step& step) {
    Tensor result = allocate(x.shape(), x.dtype());
    if (x.empty()) return result;
    const Around around(x.shape(), dim);
    const std::int64_t stride = direction == Direction::forward ? around.inner : -around.inner;
    const std::int64_t start = direction == Direction::forward ? 0 : (around.size - 1) * around.inner;
    const T* const in = raw<T>(x);
    T* const out = raw_mut<T>(result);
    const auto scan_columns = [&](std::int64_t at, auto columns, Running<T>* states) {
        for (std::int64_t c = 0; c < columns; ++c) states[c] = static_cast<Running<T>>(out[at + c] = in[at + c]);
        for (std::int64_t i = 1; i < around.size; ++i) {
            at += stride;
            for (std::int64_t c = 0; c < columns; ++c) {
                states[c] = step(states[c], at + c, at + c - stride);
                out[at + c] = static_cast<T>(states[c]);
            }
        }
    };
    parallel_for(around.outer * around.inner, grain_for(around.size), [&](std::int64_t line, std::int64_t end) {
        Running<T> states[256];
        for (Running<T> state; around.inner == 1 && line < end; ++line) {
            scan_columns(line * around.size + start, std::integral_constant<std::int64_t, 1>(), &state);
        }
        while (line < end) {
            const std::int64_t column = line % around.inner;
            const std::int64_t columns = std::min({end - line, around.inner - column, std::ssize(states)});
            scan_columns((line - column) * around.size + column + start, columns, states);
            line += columns;
        }
    });
    return result;
}

template <class Combine>
Tensor running_values(const Tensor& x, std::int64_t dim, Direction direction, Combine combine) {
    const Tensor source = packed(x.detach().to(wider(x.dtype(), DType::i64)));
    const auto run = [&]<class T>(T) {
        return scan_values<T>(source, dim, direction, [in = raw<T>(source), combine](auto state, auto at, auto) {
            return combine(state, static_cast<Running<T>>(in[at]));
        });
    };
    return is_floating(x.dtype()) ? visit_float(x.dtype(), run) : run(std::int64_t{});
}

/// Each entry moved one place up along `dim`, with `first` in the gap.
Tensor shifted(const Tensor& x, std::int64_t dim, int first) {
    if (x.dim() == 0 || x.empty()) return full_like(x, first);
    Dims padding = Shape::filled(2 * (x.dim() - dim), 0);
    padding[padding.rank() - 2] = 1;
    padding.back() = -1;
    return pad(x, padding, {.value = first});
}

Tensor record_running_sum(Op& op, const Tensor& x, std::int64_t dim, Direction direction) {
    return record(op, running_values(x, dim, direction, std::plus()), wrt(x, [dim, direction](const Tensor& g) {
                      Op back("cumsum_backward", g);
                      return record_running_sum(back, g, dim, opposite(direction));
                  }));
}

/// Forward, `y[i] = terms[i] + links[i] * y[i - 1]`. Backward is its transpose,
/// `y[i] = terms[i] + links[i + 1] * y[i + 1]`, so the two are closed under differentiation.
Tensor recurrence(const Tensor& terms, const Tensor& links, std::int64_t dim, Direction direction) {
    Op op("cumprod_backward", terms, links);
    const Tensor b = packed(terms);
    const Tensor a = packed(links);
    Tensor value = visit_float(b.dtype(), [&]<class T>(T) {
        return scan_values<T>(b, dim, direction, [a = raw<T>(a), b = raw<T>(b)](double y, auto at, auto previous) {
            return b[at] + a[std::max(at, previous)] * y;
        });
    });
    const auto transposed = [=](const Tensor& g) { return recurrence(g, links, dim, opposite(direction)); };
    return record(op, std::move(value), wrt(terms, transposed), wrt(links, [=](const Tensor& g, const Tensor& y) {
                      return direction == Direction::forward ? transposed(g) * shifted(y, dim, 0)
                                                             : y * shifted(transposed(g), dim, 0);
                  }));
}

/// The product along one dimension, which stays. An element's derivative is the product of all the others.
Tensor product_along(const Tensor& x, std::int64_t dim) {
    Op op("prod", x, attribute("dims", Dims(dim)), attribute("keepdim", true));
    Shape kept = x.shape();
    kept[dim] = 1;
    Tensor value = x.empty() ? ones(kept, x.dtype())
                             : packed(slice(running_values(x, dim, Direction::forward, std::multiplies()), dim, -1));
    return record(op, std::move(value), wrt(x, [x, dim](const Tensor& g) {
                      const auto before = [dim](const Tensor& v) { return shifted(cumprod(v, dim), dim, 1); };
                      return before(x) * flip(before(flip(x, dim)), dim) * g;
                  }));
}

}  // namespace

Tensor cumsum(const Tensor& x, std::int64_t dim) {
    Op op("cumsum", x, attribute("dim", dim));
    return record_running_sum(op, x, wrap_dim(op.name(), dim, x.shape()), Direction::forward);
}

Tensor cumprod(const Tensor& x, std::int64_t dim) {
    Op op("cumprod", x, attribute("dim", dim));
    dim = wrap_dim(op.name(), dim, x.shape());
    return record(op, running_values(x, dim, Direction::forward, std::multiplies()),
                  wrt(x, [x, dim](const Tensor& g, const Tensor& y) {
                      return recurrence(g, x, dim, Direction::backward) * shifted(y, dim, 1);
                  }));
}

Tensor prod(const Tensor& x, const Dims& dims, bool keep) {
    Op op("prod", x, attribute("dims", dims), attribute("keepdim", keep));
    const ReducedShapes reduction(op.name(), x.shape(), dims, keep);
    Tensor product = x.to(wider(x.dtype(), DType::i64));
    if (dims.empty()) return op.result(reshape(product_along(flatten(product), 0), reduction.result));
    for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
        if (x.size(dim) != reduction.kept[dim]) product = product_along(product, dim);
    }
    return op.result(reshape(std::move(product), reduction.result));
}

}  // namespace spool
