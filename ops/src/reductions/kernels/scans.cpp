#include <algorithm>
#include <cfenv>
#include <spool/detail/pool.hpp>
#include <spool/detail/storage.hpp>

#include "reductions/kernels/reductions.hpp"
#include "support/unbounded.hpp"

namespace spool::detail {
namespace {

using Index = std::int64_t;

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

constexpr auto last_products = []<class T, class Number>(const LineBatch& batch, Arrays<T, Number> a) {
    walk(
        batch, a.direction, Number{1},
        [a](Number product, Index row, Index line) { return product * a.read(0, row, line); },
        [a](Number product, Index line) { a.write(product, 0, line); });
};

constexpr auto recurrence_steps = []<class T, class Number>(const LineBatch& batch, Arrays<T, Number> a) {
    walk(batch, a.direction, Number{0}, [a](Number carried, Index row, Index line) {
        const Number link = a.read(1, row, line);
        if (a.direction == Direction::backward) return a.write(a.read(0, row, line) + carried, row, line) * link;
        return a.write(a.read(0, row, line) + (row == 0 ? carried : link * carried), row, line);
    });
};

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

}  // namespace

Tensor running_sums(const Tensor& x, Index dim, Direction direction) {
    const LineKernel kernel = x.dtype() == DType::f32   ? scan_in<sums_so_far, float, double>
                              : x.dtype() == DType::f64 ? scan_in<sums_so_far, double, double>
                                                        : scan_in<sums_so_far, std::int64_t, std::uint64_t>;
    return scan(kernel, {x}, dim, direction);
}

Tensor running_products(const Tensor& x, Index dim) {
    return scan(for_numbers<products_so_far>(x.dtype()), {x}, dim, Direction::forward);
}

Tensor whole_products(const Tensor& x, Index dim) {
    return scan(for_numbers<last_products>(x.dtype()), {x}, dim, Direction::forward, false);
}

Tensor linear_recurrence(const Tensor& terms, const Tensor& links, Index dim, Direction direction) {
    return scan(for_floats<recurrence_steps>(terms.dtype()), {terms, links}, dim, direction);
}

Tensor running_products_backward(const Tensor& g, const Tensor& x, Index dim) {
    return scan(for_floats<products_backward>(x.dtype()), {g, x}, dim, Direction::backward);
}

}  // namespace spool::detail
