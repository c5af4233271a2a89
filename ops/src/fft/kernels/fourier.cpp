// Stockham's algorithm on `width` signals at once, which lie side by side as [n, width]. A pass of radix r turns
// [length, run] into [length / r, r * run], so vectors lie along the runs, and no lane ever meets another. A length
// with a prime factor above 7 becomes a convolution of a smooth length, by Bluestein's method.
#include "fft/kernels/fourier.hpp"

#include <complex>
#include <map>
#include <numeric>
#include <spool/detail/parallel.hpp>

#define HWY_TARGET_INCLUDE "fft/kernels/fourier.cpp"
#include "support/kernels/transpose-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace spool::detail::HWY_NAMESPACE {
namespace {

/// exp(-2πi k / n), exactly at each quarter turn.
std::complex<double> root(Index k, Index n) {
    const Index quarters = (4 * k + n / 2) / n;
    const std::complex<double> turns[] = {{1, 0}, {0, -1}, {-1, 0}, {0, 1}};
    return turns[quarters % 4] * std::polar(1.0, std::acos(0.0) * double(quarters * n - 4 * k) / double(n));
}

bool is_smooth(Index n) {
    while (std::gcd(n, 2 * 3 * 5 * 7) > 1) n /= std::gcd(n, 2 * 3 * 5 * 7);
    return n == 1;
}

/// Each step goes from `now` to `next`, and swaps the two. A run that is shorter than a vector spills into the
/// following ones, so those are written later, and the planes have room to spare.
template <class T>
struct Signals {
    using Factors = std::vector<std::complex<T>>;
    static constexpr Tag<T> d{};

    Signals(Index n, Index count) : width(count), plane((n * count / 16 + 4) * 16), memory(4 * plane) {}

    static HWY_INLINE void store_product(Vec<T> re, Vec<T> im, std::complex<T> by, std::array<T*, 2> to, Index at) {
        const Vec<T> x = hn::Set(d, by.real()), y = hn::Set(d, by.imag());
        hn::StoreU(hn::NegMulAdd(im, y, hn::Mul(re, x)), d, to[0] + at);
        hn::StoreU(hn::MulAdd(re, y, hn::Mul(im, x)), d, to[1] + at);
    }

    /// Multiplies the first `count` entries by a factor each.
    void multiply(const Factors& factors, Index count) {
        for (Index k = 0; k < count; ++k) {
            for (Index at = k * width; at < (k + 1) * width; at += lanes<T>)
                store_product(hn::LoadU(d, now[0] + at), hn::LoadU(d, now[1] + at), factors[k], next, at);
        }
        std::swap(now, next);
    }

    void clear(int part, Index begin, Index end) { std::fill(now[part] + begin * width, now[part] + end * width, 0); }
    /// Between two such swaps, a transform is the inverse one.
    void swap_parts() { std::swap(now[0], now[1]); }

    /// Entries j and r - j have conjugate factors, so their sum takes the cosine, and their difference the sine.
    template <int r>
    HWY_NOINLINE void pass(const Factors& roots, Index done) {
        const Index stride = std::ssize(roots) / r, run = done * width;
        const std::array<T*, 2> from = now, to = next;
        for (Index p = 0; p * done < stride; ++p) {
            for (Index start = 0; start < run; start += lanes<T>) {
                const Index q = std::max<Index>(std::min(start, run - lanes<T>), 0);
                Vec<T> even[2][r], odd[2][r];
                HWY_UNROLL(2) for (int part = 0; part < 2; ++part) {
                    const T* const x = from[part] + p * run + q;
                    std::fill_n(even[part], r, hn::LoadU(d, x));
                    std::fill_n(odd[part], r, hn::Zero(d));
                    HWY_UNROLL(4) for (int j = 1; j <= r / 2; ++j) {
                        const Vec<T> a = hn::LoadU(d, x + j * stride * width);
                        const Vec<T> b = hn::LoadU(d, x + (r - j) * stride * width);
                        const Vec<T> sum = 2 * j == r ? a : hn::Add(a, b), difference = hn::Sub(a, b);
                        HWY_UNROLL(5) for (int k = 0; k <= r / 2; ++k) {
                            const std::complex<T> w = roots[j * k % r * stride];
                            if (4 * (j * k % r) != r && 4 * (j * k % r) != 3 * r)
                                even[part][k] = hn::MulAdd(hn::Set(d, w.real()), sum, even[part][k]);
                            if (2 * j * k % r != 0)
                                odd[part][k] = hn::MulAdd(hn::Set(d, w.imag()), difference, odd[part][k]);
                        }
                    }
                }
                HWY_UNROLL(8) for (int k = 0; k < r; ++k) {
                    const int m = std::min(k, r - k);
                    store_product(k == m ? hn::Sub(even[0][m], odd[1][m]) : hn::Add(even[0][m], odd[1][m]),
                                  k == m ? hn::Add(even[1][m], odd[0][m]) : hn::Sub(even[1][m], odd[0][m]),
                                  roots[p * done * k], to, (p * r + k) * run + q);
                }
            }
        }
        std::swap(now, next);
    }

    /// The transform whose smooth length is the number of `roots`.
    template <int r = 8>
    void transform(const Factors& roots, Index done = 1) {
        for (; std::ssize(roots) / done % r == 0; done *= r) pass<r>(roots, done);
        if constexpr (r > 2) transform<r == 7 ? 5 : r - 1>(roots, done);
    }

    Index width, plane;
    Scratch<T> memory;
    std::array<T*, 2> now{&memory[0], &memory[plane]}, next{&memory[2 * plane], &memory[3 * plane]};
};

template <class T>
struct Plan {
    explicit Plan(Index n) : size(is_smooth(n) ? n : ceil_div(2 * n, 16) * 16) {
        while (!is_smooth(size)) size += 16;
        for (Index k = 0; k < size; ++k) roots.emplace_back(root(k, size));
        if (size == n) return;
        Signals<T> wave(size, 1);
        for (const int part : {0, 1}) wave.clear(part, 0, size);
        for (Index k = 0, square = 0; k < n; square = (square + 2 * k++ + 1) % (2 * n)) {
            const std::complex<T> c = chirp.emplace_back(root(square, 2 * n));
            for (const Index at : {k, (size - k) % size}) {
                wave.now[0][at] = c.real();
                wave.now[1][at] = -c.imag();
            }
        }
        wave.transform(roots);
        for (Index k = 0; k < size; ++k) filter.emplace_back(wave.now[0][k] / T(size), wave.now[1][k] / T(size));
    }

    /// Transforms the first `given` entries, into at least the first `wanted`.
    void run(Signals<T>& x, Index given, Index wanted) const {
        if (!chirp.empty()) x.multiply(chirp, given);
        for (const int part : {0, 1}) x.clear(part, given, size);
        x.transform(roots);
        if (chirp.empty()) return;
        x.multiply(filter, size);
        x.swap_parts();
        x.transform(roots);
        x.swap_parts();
        x.multiply(chirp, wanted);
    }

    Index size;
    std::vector<std::complex<T>> roots, chirp, filter;
};

template <class T>
void transform_all(const Tensors& in, const Tensors& out, Index dim, Index n, bool inverse, double scale) {
    thread_local std::map<Index, Plan<T>> plans;
    if (plans.size() >= 16 && !plans.contains(n)) plans.clear();
    const Plan<T>& plan = plans.try_emplace(n, n).first->second;

    // A group of signals is some rows, or some columns of one matrix. It is narrow where a wide one would be huge.
    const Around layout(in[0].shape(), dim);
    const Index given = layout.size, count = out[0].size(dim), inner = layout.inner;
    const Index usual = plan.size > 16384 ? 1 : 16 * std::max<Index>(128 / plan.size, 1);
    const bool rows = inner == 1;
    const Index across = rows ? layout.outer : inner, groups = std::max<Index>(across / usual, 1);
    parallel_for(groups * (rows ? 1 : layout.outer), grain_for(4 * usual * n), [&](Index begin, Index end) HWY_ATTR {
        for (Index i = begin; i < end; ++i) {
            const Index first = i % groups * usual, width = (i + 1) % groups == 0 ? across - first : usual;
            const auto at = [&](Index size) { return rows ? first * size : i / groups * size * inner + first; };
            Signals<T> x(plan.size, width);
            for (auto plane = x.now.begin(); const Tensor& part : in)
                copy_matrix<T>({raw<T>(part) + at(given), inner, rows ? given : 1}, given, width, *plane++, width);
            if (in.size() == 1) x.clear(1, 0, given);
            if (inverse) x.swap_parts();
            plan.run(x, given, count);
            if (inverse) x.swap_parts();
            // A real signal's bins 0 and n / 2 are real. Rounding must not turn their phase from π to -π.
            for (Index k = 0; in.size() == 1 && k < count; k += n % 2 ? n : n / 2) x.clear(1, k, k + 1);
            for (auto plane = x.now.begin(); const Tensor& part : out) {
                for (Index k = 0; scale != 1 && k < count * width; k += lanes<T>)
                    hn::Store(hn::Mul(hn::Load(x.d, *plane + k), hn::Set(x.d, T(scale))), x.d, *plane + k);
                rows ? copy_matrix<T>({*plane++, 1, width}, width, count, raw_mut<T>(part) + at(count), count)
                     : copy_matrix<T>({*plane++, width, 1}, count, width, raw_mut<T>(part) + at(count), inner);
            }
        }
    });
}

}  // namespace
}  // namespace spool::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

SPOOL_DISPATCH_FLOATS(fourier_kernel, transform_all)
