#include "common.hpp"

namespace spool {

using detail::fail;

namespace {

/// A tensor whose element `i` in row-major order is `value(i)`.
template <class Function>
Tensor generate(const Shape& shape, DType dtype, const Function& value) {
    if (dtype == DType::bf16) return generate(shape, DType::f32, value).to(dtype);
    Tensor result = detail::allocate(shape, dtype);
    detail::visit(dtype, [&]<class T>(T) {
        T* const out = detail::raw_mut<T>(result);
        for (std::int64_t i = 0, count = result.numel(); i < count; ++i) out[i] = detail::convert<T>(value(i));
    });
    return result;
}

bool any_floating(Scalar a, Scalar b, Scalar c) { return is_floating(detail::wider(a.dtype(), b.dtype(), c.dtype())); }

}  // namespace

void detail::check_value_count(std::size_t count, const Shape& shape) {
    if (static_cast<std::int64_t>(count) != shape.numel()) {
        fail<ShapeError>("tensor: ", count, " values do not fill the shape ", shape);
    }
}

Tensor detail::adopt_buffer(void* data, const Shape& shape, DType dtype, std::function<void()> release) {
    if (!data && shape.numel() > 0) fail("from_buffer: a null pointer cannot hold ", shape);
    struct Releaser {
        std::function<void()> release;
        ~Releaser() {
            if (release) release();
        }
    };
    const auto owner = std::make_shared<Releaser>();
    Tensor result = adopt(data, shape, dtype, owner);
    owner->release = std::move(release);
    return result;
}

Tensor scalar(Scalar value) { return scalar(value, value.dtype()); }
Tensor scalar(Scalar value, DType dtype) { return full({}, value, dtype); }

Tensor full(const Shape& shape, Scalar value, DType dtype) {
    if (dtype == DType::bf16) return clone(broadcast_to(scalar(value, DType::f32).to(dtype), shape));
    Tensor result = detail::allocate(shape, dtype);
    detail::visit(dtype, [&]<class T>(T) {
        T* const out = detail::raw_mut<T>(result);
        detail::parallel_for(result.numel(), 4 * detail::parallel_grain, [&](std::int64_t begin, std::int64_t end) {
            std::fill(out + begin, out + end, value.as<T>());
        });
    });
    return result;
}

Tensor zeros(const Shape& shape, DType dtype) { return full(shape, 0, dtype); }
Tensor ones(const Shape& shape, DType dtype) { return full(shape, 1, dtype); }
Tensor full_like(const Tensor& x, Scalar value) { return full(x.shape(), value, x.dtype()); }
Tensor zeros_like(const Tensor& x) { return full_like(x, 0); }
Tensor ones_like(const Tensor& x) { return full_like(x, 1); }

Tensor arange(Scalar end) { return arange(0, end); }
Tensor arange(Scalar end, DType dtype) { return arange(0, end, 1, dtype); }

Tensor arange(Scalar start, Scalar end, Scalar step) {
    return arange(start, end, step, any_floating(start, end, step) ? DType::f32 : DType::i64);
}

Tensor arange(Scalar start, Scalar end, Scalar step, DType dtype) {
    // A long double holds any int64_t exactly. Floats divide as doubles, which gives PyTorch's count.
    const bool floating = any_floating(start, end, step);
    const long double steps = floating ? (end.as<double>() - start.as<double>()) / step.as<double>()
                                       : (end.as<long double>() - start.as<long double>()) / step.as<long double>();
    if (!(steps >= 0 && steps <= max_elements)) {
        fail("arange: cannot go from ", start.as<double>(), " to ", end.as<double>(), " in steps of ",
             step.as<double>());
    }
    auto count = static_cast<std::int64_t>(std::ceil(steps));
    if (floating) {
        const auto at = [&](std::int64_t i) { return start.as<double>() + static_cast<double>(i) * step.as<double>(); };
        // A quotient just above a whole number may be that only by rounding. The last element is then the end itself.
        const auto stored = [dtype](double value) { return dtype == DType::f32 ? static_cast<float>(value) : value; };
        const double room = stored(end.as<double>()) - stored(at(count - 1));
        if (count - steps > 0.5 && (step.as<double>() > 0 ? room : -room) <= 0) --count;
        return generate({count}, dtype, at);
    }
    return generate({count}, dtype, [&](std::int64_t i) {
        return static_cast<std::int64_t>(start.as<std::uint64_t>() +
                                         static_cast<std::uint64_t>(i) * step.as<std::uint64_t>());
    });
}

Tensor linspace(double start, double end, std::int64_t steps, DType dtype) {
    if (steps < 0) fail("linspace: the number of steps cannot be negative: ", steps);
    const double step = steps > 1 ? (end - start) / static_cast<double>(steps - 1) : 0;
    // Counting from the nearer end makes both ends exact.
    return generate({steps}, dtype, [&](std::int64_t i) {
        return 2 * i < steps ? start + step * static_cast<double>(i) : end - step * static_cast<double>(steps - 1 - i);
    });
}

Tensor eye(std::int64_t size, DType dtype) { return eye(size, size, dtype); }

Tensor eye(std::int64_t rows, std::int64_t columns, DType dtype) {
    return generate({rows, columns}, dtype, [columns](std::int64_t i) { return i / columns == i % columns; });
}

}  // namespace spool
