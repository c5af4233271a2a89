// Every transform is a series of calls of one linear primitive, `dft`, whose transpose is another such call.
#include "fft/kernels/fourier.hpp"
#include "support/batching.hpp"

namespace spool::fft {

using namespace detail;

namespace {

/// The first `count` entries of a transform of length `n`, divided by `n` to the `power`. Both `x` and the result have
/// a real part, and perhaps an imaginary one.
Tensors dft(const Tensors& x, Index dim, Index n, Index count, bool inverse, double power, std::size_t parts) {
    const Op op(dft_op, x, attribute("dim", dim), attribute("n", n), attribute("count", count),
                attribute("inverse", inverse), attribute("power", power), attribute("parts", parts));
    Shape shape = x[0].shape();
    const Index given = std::exchange(shape[dim], count);
    Tensors in, out(parts);
    for (const Tensor& part : x) in.push_back(packed(part));
    for (Tensor& part : out) part = (x[0].empty() ? zeros : allocate)(shape, x[0].dtype());
    if (!x[0].empty() && count > 0)
        visit_float(x[0].dtype(),
                    [&](auto type) { fourier_kernel(type)(in, out, dim, n, inverse, std::pow(n, -power)); });
    const auto transposed = [=, inputs = x.size()](BackwardContext& context) {
        Tensors g;
        for (std::size_t k = 0; k < parts; ++k) g.push_back(context.output_grad(k));
        g = dft(g, dim, n, given, !inverse, power, inputs);
        for (std::size_t i = 0; i < inputs; ++i) context.set_input_grad(i, std::move(g[i]));
    };
    return record(op, std::move(out), x, backward_of(transposed));
}

enum class Kind : std::uint8_t { forward, inverse, from_real, to_real };

/// Without dimensions or lengths in the options, it works along the `last` few dimensions, or with 0 along all.
Complex run(OpName name, const Signal& z, Kind kind, const FftnOptions& options, Index last = 0) {
    Tensors x = z.imag.defined() ? Tensors{z.real, z.imag} : Tensors{z.real};
    Op op(name, x);
    const Shape &shape = z.real.shape(), &s = options.s;
    if (shape.empty()) op.fail("needs at least one dimension");
    if (x.back().shape() != shape) op.fail("the parts differ: ", shape, " and ", z.imag.shape());
    Dims dims = options.dim;
    if (last == 0) last = s.empty() ? shape.rank() : s.rank();
    for (; options.dim.empty() && last > 0; --last) dims.push_back(-last);
    dims = wrap_dims(name, dims, shape);
    if (!s.empty() && s.rank() != dims.rank()) op.fail("the lengths ", s, " do not fit the dimensions ", dims);

    const bool inverse = kind == Kind::inverse || kind == Kind::to_real;
    const double power = options.norm == Norm::ortho ? 0.5 : (options.norm == Norm::backward) == inverse;
    const DType dtype = wider(x[0].dtype(), x.back().dtype(), DType::f32);
    // The last dimension is the halved one: it goes first from a real signal, and last to one.
    for (Index turn = 0; turn < dims.rank(); ++turn) {
        const Index i = inverse ? turn : dims.rank() - 1 - turn, dim = dims[i], size = shape[dim];
        const bool is_last = i == dims.rank() - 1, to_real = is_last && kind == Kind::to_real;
        const Index n = !s.empty() && s[i] != -1 ? s[i] : to_real ? 2 * size - 2 : size;
        if (n < 1 || n > max_elements) op.fail("cannot take the length ", n, " along dimension ", dim, " of ", shape);
        Shape along = Shape::filled(shape.rank(), 1);
        along[dim] = std::min(size, to_real ? n / 2 + 1 : n);
        for (Tensor& part : x) {
            part = as_type(s.empty() ? part : slice(part, dim, 0, to_real ? n / 2 + 1 : n), dtype);
            // The bins between 0 and n / 2 also stand for their mirror images.
            if (to_real) part = std::move(part) * reshape(1 + sign(remainder(2 * arange(along[dim]), n)), along);
        }
        x = dft(x, dim, n, is_last && kind == Kind::from_real ? n / 2 + 1 : n, inverse, power, to_real ? 1 : 2);
    }
    x = op.results(std::move(x));
    return {x[0], x.size() == 2 ? x[1] : Tensor()};
}

Complex run(OpName name, const Signal& x, Kind kind, const FftOptions& options) {
    if (options.n.value_or(1) < 1) fail<ShapeError>(name, ": n must be positive, not ", *options.n);
    return run(name, x, kind, {options.n ? Shape{*options.n} : Shape(), options.dim, options.norm}, 1);
}

Tensor shifted(OpName name, const Tensor& x, Dims dims, Index sign) {
    Op op(name, x);
    for (Index dim = dims.empty() ? 0 : x.dim(); dim < x.dim(); ++dim) dims.push_back(dim);
    Dims shifts = wrap_dims(name, dims, x.shape());
    for (Index& entry : shifts) entry = sign * (x.size(entry) / 2);
    return op.result(dims.empty() ? x : roll(x, shifts, dims));
}

Tensor frequencies(const char* name, Index n, double d, DType dtype, bool half) {
    if (n < 1 || !is_floating(dtype)) fail(name, ": needs a positive n and a floating type, not ", n, " and ", dtype);
    const Tensor bins = half ? arange(n / 2 + 1) : ifftshift(arange(-(n / 2), n - n / 2));
    return (bins.to(DType::f64) / (static_cast<double>(n) * d)).to(dtype);
}

}  // namespace

Complex fft(const Signal& x, const FftOptions& options) { return run("fft", x, Kind::forward, options); }
Complex ifft(const Signal& x, const FftOptions& options) { return run("ifft", x, Kind::inverse, options); }
Complex rfft(const Tensor& x, const FftOptions& options) { return run("rfft", x, Kind::from_real, options); }
Tensor irfft(const Signal& x, const FftOptions& options) { return run("irfft", x, Kind::to_real, options).real; }
Complex fft2(const Signal& x, const FftnOptions& options) { return run("fft2", x, Kind::forward, options, 2); }
Complex ifft2(const Signal& x, const FftnOptions& options) { return run("ifft2", x, Kind::inverse, options, 2); }
Complex rfft2(const Tensor& x, const FftnOptions& options) { return run("rfft2", x, Kind::from_real, options, 2); }
Tensor irfft2(const Signal& x, const FftnOptions& options) { return run("irfft2", x, Kind::to_real, options, 2).real; }
Complex fftn(const Signal& x, const FftnOptions& options) { return run("fftn", x, Kind::forward, options); }
Complex ifftn(const Signal& x, const FftnOptions& options) { return run("ifftn", x, Kind::inverse, options); }
Complex rfftn(const Tensor& x, const FftnOptions& options) { return run("rfftn", x, Kind::from_real, options); }
Tensor irfftn(const Signal& x, const FftnOptions& options) { return run("irfftn", x, Kind::to_real, options).real; }

std::ostream& operator<<(std::ostream& out, const Complex& z) { return out << z.real << "\n+ i * " << z.imag; }
Tensor fftshift(const Tensor& x, const Dims& dims) { return shifted("fftshift", x, dims, 1); }
Tensor ifftshift(const Tensor& x, const Dims& dims) { return shifted("ifftshift", x, dims, -1); }
Tensor fftfreq(Index n, double d, DType dtype) { return frequencies("fftfreq", n, d, dtype, false); }
Tensor rfftfreq(Index n, double d, DType dtype) { return frequencies("rfftfreq", n, d, dtype, true); }

}  // namespace spool::fft

const spool::detail::Definition spool::detail::dft_op = linear_op<fft::dft>("dft", along_dims);
