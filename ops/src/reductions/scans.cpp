// Running sums and products, and the whole product, which is the last of the running ones. Floats run in f64, in
// products with an exponent that cannot overflow, and integers wrap.
#include <cfenv>

#include "reductions/reduction.hpp"
#include "support/common.hpp"
#include "support/kernels/lines.hpp"
#include "support/unbounded.hpp"

namespace spool {

using namespace detail;

namespace {

enum class Direction : bool { forward, backward };

/// Calls `state = step(state, row, line)` for each element, with a state for each line, which `finish` gets at the end.
/// A row's state stays in a register, and a panel's lines make a loop that vectorizes.
template <class Number, class Step, class Finish>
void walk(const LineBatch& batch, Direction direction, Number start, const Step& step, const Finish& finish) {
    const Index size = batch.size;
    const Index count = batch.count;
    const Index way = direction == Direction::forward ? 1 : -1;
    Index row = direction == Direction::forward ? 0 : size - 1;
    if (count == 1) {
        for (Index i = 0; i < size; ++i, row += way) start = step(start, row, 0);
        return finish(start, 0);
    }
    Number states[max_panel_lines];
    std::fill_n(states, count, start);
    for (Index i = 0; i < size; ++i, row += way) {
        for (Index line = 0; line < count; ++line) states[line] = step(states[line], row, line);
    }
    for (Index line = 0; line < count; ++line) finish(states[line], line);
}

template <class Number, class Step>
void walk(const LineBatch& batch, Direction direction, Number start, const Step& step) {
    walk(batch, direction, start, step, [](Number /*state*/, Index /*line*/) {});
}

/// Reads and writes the operands as `Number`.
template <class T, class Number>
struct Arrays {
    explicit Arrays(const LineBatch& batch)
        : inputs{static_cast<const T*>(batch.in[0]), static_cast<const T*>(batch.in[1])},
          output(static_cast<T*>(batch.out[0])),
          stride(batch.stride),
          direction(*static_cast<const Direction*>(batch.context)) {}

    [[nodiscard]] Number read(int input, Index row, Index line) const {
        return static_cast<Number>(inputs[input][row * stride + line]);
    }
    Number write(Number value, Index row, Index line) const {
        output[row * stride + line] = static_cast<T>(value);
        return value;
    }

    const T* inputs[2];
    T* output;
    Index stride;
    Direction direction;
};

constexpr auto sums_so_far = []<class T, class Number>(const LineBatch& batch, Arrays<T, Number> a) {
    walk(batch, a.direction, -Number{0},
         [a](Number sum, Index row, Index line) { return a.write(sum + a.read(0, row, line), row, line); });
};

constexpr auto products_so_far = []<class T, class Number>(const LineBatch& batch, Arrays<T, Number> a) {
    walk(batch, a.direction, Number{1},
         [a](Number product, Index row, Index line) { return a.write(product * a.read(0, row, line), row, line); });
};

/// The last of the running products. The dimension stays, and is not empty.
constexpr auto last_products = []<class T, class Number>(const LineBatch& batch, Arrays<T, Number> a) {
    walk(
        batch, a.direction, Number{1},
        [a](Number product, Index row, Index line) { return product * a.read(0, row, line); },
        [a](Number product, Index line) { a.write(product, 0, line); });
};

/// Forward, `y[i] = terms[i] + links[i] * y[i - 1]`. Backward is its transpose,
/// `y[i] = terms[i] + links[i + 1] * y[i + 1]`.
constexpr auto recurrence_steps = []<class T, class Number>(const LineBatch& batch, Arrays<T, Number> a) {
    walk(batch, a.direction, Number{0}, [a](Number carried, Index row, Index line) {
        const Number link = a.read(1, row, line);
        if (a.direction == Direction::backward) return a.write(a.read(0, row, line) + carried, row, line) * link;
        return a.write(a.read(0, row, line) + (row == 0 ? carried : link * carried), row, line);
    });
};

/// The backward recurrence of `g` and `x`, times the product of the elements before each.
constexpr auto products_backward = []<class T, class Number>(const LineBatch& batch, Arrays<T, Number> a) {
    const Scratch<Number> scratch(batch.size * batch.count);
    const auto before = [products = scratch.data(), count = batch.count](Index row, Index line) -> Number& {
        return products[row * count + line];
    };
    walk(batch, Direction::forward, Number{1},
         [=](Number product, Index row, Index line) { return (before(row, line) = product) * a.read(1, row, line); });
    walk(batch, Direction::backward, Number{0}, [=](Number carried, Index row, Index line) {
        const Number after = a.read(0, row, line) + carried;
        const Number next = after * a.read(1, row, line);
        a.write(before(row, line) * after, row, line);
        return next;
    });
};

template <auto along, class T, class Number>
[[gnu::noinline]] void scan_in(const LineBatch& batch) {
    along(batch, Arrays<T, Number>(batch));
}

/// Whether the kernel ran without overflow and underflow. The processor notes both for free.
bool stays_in_range(LineKernel kernel, const LineBatch& batch) {
    constexpr int range_errors = FE_OVERFLOW | FE_UNDERFLOW;
    const int earlier = std::fetestexcept(range_errors);
    std::fexcept_t saved{};
    std::fegetexceptflag(&saved, earlier);
    if (earlier != 0) std::feclearexcept(earlier);
    kernel(batch);
    const bool stayed = std::fetestexcept(range_errors) == 0;
    if (earlier != 0) std::fesetexceptflag(&saved, earlier);
    return stayed;
}

template <auto along, class T>
void scan_floats(const LineBatch& batch) {
    if (!stays_in_range(scan_in<along, T, double>, batch)) scan_in<along, T, Unbounded>(batch);
}

template <auto along>
LineKernel for_floats(DType dtype) {
    return dtype == DType::f32 ? scan_floats<along, float> : scan_floats<along, double>;
}

/// For f32, f64 and i64.
template <auto along>
LineKernel for_numbers(DType dtype) {
    return is_floating(dtype) ? for_floats<along>(dtype) : scan_in<along, std::int64_t, std::uint64_t>;
}

Tensor scan(LineKernel kernel, Lines::Operands inputs, Index dim, Direction direction, bool keeps_all = true) {
    const Tensor& x = *inputs.begin();
    Lines lines(x.shape(), dim);
    // Either way gives the same bits, so rows are left as they are only if they are few or too long for the cache.
    lines.revisits = false;
    lines.least_row = lines.count < 4 ? 1 : 4096;
    Tensor result = allocate(keeps_all ? lines.shape : lines.kept, x.dtype());
    lines.map(kernel, inputs, {result}, &direction);
    return result;
}

Tensor running_sums(const Tensor& x, Index dim, Direction direction) {
    const LineKernel kernel = x.dtype() == DType::f32   ? scan_in<sums_so_far, float, double>
                              : x.dtype() == DType::f64 ? scan_in<sums_so_far, double, double>
                                                        : scan_in<sums_so_far, std::int64_t, std::uint64_t>;
    return scan(kernel, {x}, dim, direction);
}

Tensor as_number(const Tensor& x) { return as_type(x, wider(x.dtype(), DType::i64)); }

/// `x` with `before` and `after` more entries of `value` along `dim`. A negative count takes entries away.
Tensor padded_along(const Tensor& x, std::int64_t dim, std::int64_t before, std::int64_t after, int value) {
    return pad(x, margins_along(dim, x.dim(), before, after), {.value = value});
}

/// Each entry moved `places` up along `dim`, with `gap` where none arrives.
Tensor shifted(const Tensor& x, std::int64_t dim, int places, int gap) {
    return x.dim() == 0 || x.empty() ? full_like(x, gap) : padded_along(x, dim, places, -places, gap);
}

Tensor cumsum_backward(const Tensor& g, std::int64_t dim) {
    static constexpr Definition definition = linear_op<cumsum_backward>("cumsum_backward", along_dims);
    Op op(definition, g, attribute("dim", dim));
    return record(op, running_sums(g, dim, Direction::backward),
                  wrt(g, [dim](const Tensor& h) { return cumsum(h, dim); }));
}

/// The two directions are each other's transpose, so they are closed under differentiation.
Tensor recurrence(const Tensor& terms, const Tensor& links, std::int64_t dim, Direction direction) {
    static constexpr Definition definition = general_op<recurrence>("linear_recurrence", along_dims);
    Op op(definition, terms, links, attribute("dim", dim), attribute("direction", direction));
    const Direction opposite = direction == Direction::forward ? Direction::backward : Direction::forward;
    const auto transposed = [=](const Tensor& g) { return recurrence(g, links, dim, opposite); };
    return record(op, scan(for_floats<recurrence_steps>(terms.dtype()), {terms, links}, dim, direction),
                  wrt(terms, transposed), wrt(links, [=](const Tensor& g, const Tensor& y) {
                      return direction == Direction::forward ? transposed(g) * shifted(y, dim, 1, 0)
                                                             : y * shifted(transposed(g), dim, 1, 0);
                  }));
}

/// `before * recurrence(g, x, backward)`, as one op, because either factor may be out of range where it is not.
Tensor cumprod_backward(const Tensor& g, const Tensor& x, std::int64_t dim) {
    static constexpr Definition definition = general_op<cumprod_backward>("cumprod_backward", along_dims);
    Op op(definition, g, x, attribute("dim", dim));
    const auto tangent = [=](const Tensor& h) {
        return recurrence(h * shifted(cumprod(x, dim), dim, 1, 1), x, dim, Direction::forward);
    };
    return record(op, scan(for_floats<products_backward>(x.dtype()), {g, x}, dim, Direction::backward), wrt(g, tangent),
                  wrt(x, [=](const Tensor& h) {
                      const Tensor after = recurrence(g, x, dim, Direction::backward);
                      return after * shifted(tangent(h), dim, 1, 0) +
                             cumprod_backward(shifted(h * after, dim, -1, 0), x, dim);
                  }));
}

/// An element's derivative is the product of all the others. Away from zeros and the ends of the range, that is a
/// quotient.
Tensor prod_backward(const Tensor& g, const Tensor& x, const Tensor& y, std::int64_t dim) {
    if (x.empty()) return zeros_like(x);
    const auto plain = [&] { return cumprod_backward(padded_along(g, dim, x.size(dim) - 1, 0, 0), x, dim); };
    if (grad_enabled()) return plain();
    static constexpr Definition definition = general_op<prod_backward>("prod_backward", along_dims);
    Op op(definition, g, x, y, attribute("dim", dim));
    const Tensor scaled = g * y;
    const double least = least_normal(y.dtype());
    return op.result(all_finite_from(packed(y), least) && all_finite_from(scaled, least) ? scaled / x : plain());
}

/// The product along one dimension, which stays.
Tensor product_along(const Tensor& x, std::int64_t dim) {
    static constexpr Definition definition = general_op<product_along>("product_along", along_dims);
    Op op(definition, x, attribute("dim", dim));
    Shape kept = x.shape();
    kept[dim] = 1;
    const LineKernel kernel = for_numbers<last_products>(x.dtype());
    return record(op.as("prod"), x.empty() ? ones(kept, x.dtype()) : scan(kernel, {x}, dim, Direction::forward, false),
                  wrt(x, [x, dim](const Tensor& g, const Tensor& y) { return prod_backward(g, x, y, dim); }));
}

}  // namespace

const Definition detail::cumsum_op = linear_op<cumsum>("cumsum", along_dims);

Tensor cumsum(const Tensor& x, std::int64_t dim) {
    Op op(cumsum_op, x, attribute("dim", dim));
    dim = wrap_dim(op.name(), dim, x.shape());
    return record(op, running_sums(as_number(x), dim, Direction::forward),
                  wrt(x, [dim](const Tensor& g) { return cumsum_backward(g, dim); }));
}

const Definition detail::cumprod_op = general_op<cumprod>("cumprod", along_dims);

Tensor cumprod(const Tensor& x, std::int64_t dim) {
    Op op(cumprod_op, x, attribute("dim", dim));
    dim = wrap_dim(op.name(), dim, x.shape());
    const Tensor numbers = as_number(x);
    return record(op, scan(for_numbers<products_so_far>(numbers.dtype()), {numbers}, dim, Direction::forward),
                  wrt(x, [x, dim](const Tensor& g) { return cumprod_backward(g, x, dim); }));
}

const Definition detail::prod_op{"prod"};

Tensor prod(const Tensor& x, const Dims& dims, bool keep) {
    if (is_bf16(x)) return prod(widen(x), dims, keep);
    Op op(prod_op, x, attribute("dims", dims), attribute("keepdim", keep));
    const ReducedShapes reduction(op.name(), x.shape(), dims, keep);
    if (dims.size() == 1 && x.dim() > 0) {
        return op.result(
            reshape(product_along(as_number(x), wrap_dim(op.name(), dims[0], x.shape())), reduction.result));
    }
    // Several dimensions become one, so that no partial product has to fit the type.
    Dims order;
    for (const bool reduced : {false, true}) {
        for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
            if ((reduction.kept[dim] == 1) == reduced) order.push_back(dim);
        }
    }
    const Tensor rows = reshape(permute(as_number(x), order), {reduction.kept.numel(), reduction.count});
    return op.result(reshape(product_along(rows, 1), reduction.result));
}

}  // namespace spool
