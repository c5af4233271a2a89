// When a symmetric matrix changes by `d`, the vector `v` of a value `s` changes by `(s - a)⁺ · d · v`. That resolvent
// is an op here, whose derivative is written in itself and in `v` alone. So a vector that the result does not use gets
// a gradient of exactly zero at every order, and may belong to a repeated value. A pair of singular vectors is an
// eigenvector of [[0, a], [aᵀ, 0]], and takes the same path.
#include "linalg/spectral_grad.hpp"

#include "linalg/each_matrix.hpp"

namespace spool::detail {
namespace {

/// What the vectors of one side, with the gradient `g`, contribute to the check of one matrix after another.
class VectorUse {
public:
    VectorUse(const Tensor& vectors, const Tensor& g) : count_(vectors.defined() ? vectors.size(-1) : 0) {
        if (!g.defined()) return;
        length_ = g.size(-2);
        sizes_ = amax(abs(g.detach()), -2).to_vector<double>();
        shares_ = matmul(transpose(vectors.detach()), g.detach()).to_vector<double>();
    }

    [[nodiscard]] bool is_square() const { return length_ == count_; }
    [[nodiscard]] bool is_tall() const { return length_ > count_; }
    [[nodiscard]] bool is_silent() const { return std::ranges::count(sizes_, 0.0) == std::ssize(sizes_); }
    /// Vectors are numbered through the whole batch.
    [[nodiscard]] double size(Index i) const { return length_ ? sizes_.data()[i] : 0; }
    /// The slope as vector `j` moves along `i`, plus `sign` times the slope the other way round.
    [[nodiscard]] double slope(Index i, Index j, double sign) const {
        return length_ ? shares_.data()[i * count_ + j % count_] + sign * shares_.data()[j * count_ + i % count_] : 0;
    }

private:
    Index count_, length_ = 0;
    std::vector<double> sizes_, shares_;
};

/// Values that differ by this share of the largest may be equal but for the rounding of the matrix or of the solver.
double rounding_share(DType dtype) { return std::max(32 * epsilon_of(dtype), 1024 * epsilon_of(DType::f64)); }

void require_no_choice(const Spectrum& factors, const Spectrum& grads, bool vectors_hidden, const Tensor& same,
                       const Tensor& vanishes) {
    const Index count = factors.values.size(-1);
    const double slack = 8 * rounding_share(factors.values.dtype());
    const VectorUse u(factors.u, grads.u);
    const VectorUse v(factors.v, grads.v);
    const bool is_silent = u.is_silent() && v.is_silent();
    const bool none_distinct = *raw<bool>(all(same));
    const bool one_sided = !vectors_hidden && grads.u.defined() != grads.v.defined();
    const std::vector<double> weights =
        grads.values.defined() ? grads.values.to_vector<double>() : std::vector<double>();
    const auto refuse = [&](Index i, const char* fault) {
        fail<GraphError>(
            factors.u.defined() ? "svd" : "eigh", ": value ", i % count, " of matrix ", i / count, " ", fault,
            " up to rounding, so its vector is not unique, and this derivative depends on the choice. For a "
            "root, a logarithm or another function of a symmetric matrix, use symmetric_function");
    };
    for (Index first = 0; first < factors.values.numel(); first += count) {
        const bool* const equals = raw<bool>(same) + first * count;
        const bool all_equal = equals[count - 1];
        const auto weight = [&](Index i) { return weights.empty() ? 0 : weights.data()[i]; };
        double noise = 0;
        for (Index i = first; i < first + count; ++i) noise = std::max(noise, slack * std::abs(weight(i)));
        for (Index i = first; i < first + count; ++i) {
            const bool is_zero = raw<bool>(vanishes)[i];
            const bool counts = std::abs(weight(i)) > noise;
            for (const VectorUse* side : {&u, &v}) {
                if (is_zero && side->is_tall() && (side->size(i) > 0 || counts)) refuse(i, "is zero");
            }
            for (Index j = i + 1; j < first + count && equals[(i - first) * count + j - first]; ++j) {
                const double own = u.size(i) + v.size(i);
                const double other = u.size(j) + v.size(j);
                const auto matters = [&](double slope) { return std::abs(slope) > slack * (own + other); };
                // The result must not change as the two vectors turn. For a value of zero, each side turns on its own.
                bool depends =
                    matters(u.slope(i, j, -1) + v.slope(i, j, -1)) || (is_zero && matters(u.slope(i, j, -1)));
                // It may only be at rest by chance if it uses one of them, or a basis of the whole space.
                depends |= one_sided && own + other > 0 &&
                           (own == 0 || other == 0 || (all_equal && (u.is_square() || v.is_square())));
                // In `v · f(values) · vᵀ` the turn is 0 / 0. Where f is zero, only the values' gradients show that.
                depends |= !weights.empty() && (matters(u.slope(i, j, 1)) || matters(v.slope(i, j, 1)) ||
                                                std::abs(weight(i) - weight(j)) > noise ||
                                                (counts && (is_zero || is_silent)) || (is_silent && none_distinct));
                if (depends) refuse(i, "repeats");
            }
        }
    }
}

/// Gives a matrix that tells which values equal which, and which singular values are zero, both up to rounding. Throws
/// if that leaves no derivative for these gradients.
Tensors find_repeats(const Tensor& values, const Tensor& u, const Tensor& v, const Tensor& values_grad,
                     const Tensor& u_grad, const Tensor& v_grad, bool vectors_hidden) {
    static constexpr Definition definition = general_op<find_repeats>("find_repeats", spreading, {.checks = true});
    Op op(definition, values, u, v, values_grad, u_grad, v_grad, attribute("vectors_hidden", vectors_hidden));
    const Index count = values.size(-1);
    const Tensor sorted = packed(values_as(values, DType::f64));
    const Tensor same = zeros(matrices(batch_of(v), count, count), DType::boolean);
    const Tensor vanishes = zeros(values.shape(), DType::boolean);
    bool found = false;
    for (Index first = 0; first < values.numel(); first += count) {
        const double* const s = raw<double>(sorted) + first;
        const double tolerance = rounding_share(values.dtype()) * std::max(std::abs(s[0]), std::abs(s[count - 1]));
        for (Index begin = 0, end = 1; begin < count; begin = end++) {
            while (end < count && std::abs(s[end] - s[end - 1]) <= tolerance) ++end;
            const bool is_zero = u.defined() && s[end - 1] <= tolerance;
            for (Index i = first + begin; i < first + end; ++i) {
                std::fill_n(raw_mut<bool>(same) + i * count + begin, end - begin, true);
                raw_mut<bool>(vanishes)[i] = is_zero;
            }
            found |= is_zero || end - begin > 1;
        }
    }
    if (found && !op.stands_in())
        require_no_choice({values, u, v}, {values_grad, u_grad, v_grad}, vectors_hidden, same, vanishes);
    return op.results({same, vanishes});
}

Tensors resolve(const Tensor& a, const Tensor& values, const Tensor& same, const Tensor& vanishes, const Tensor& v,
                const Tensor& v_part, const Tensor& u, const Tensor& u_part);

/// For y = (s - a)⁺ · x with the gradient g, that of x is z = (s - a)⁺ · g, and that of `a` is z · yᵀ.
/// `in` has the arguments of `resolve`.
void resolve_backward(BackwardContext& context, const Tensors& in) {
    const Tensor& same = in[2];
    const std::size_t sides = in[6].defined() ? 2 : 1;
    const Tensors z = resolve(in[0], in[1], same, in[3], in[4], context.output_grad(0), in[6],
                              sides == 2 ? context.output_grad(1) : Tensor());
    Tensor values_grad = zeros_like(in[1]);
    for (std::size_t side = 0; side < sides; ++side) {
        const std::size_t place = 4 + 2 * side;
        const Tensor y = context.output(side);
        const auto own_share = [&](const Tensor& x) { return where(same, matmul(transpose(x), in[place]), 0); };
        values_grad -= sum(z[side] * y, -2);
        context.set_input_grad(
            place, -matmul(z[side], own_share(in[place + 1])) - matmul(y, own_share(context.output_grad(side))));
        context.set_input_grad(place + 1, z[side]);
    }
    context.set_input_grad(1, std::move(values_grad));
    const Tensor a_grad = matmul(z.back(), transpose(context.output(0)));
    context.set_input_grad(0,
                           sides == 1 ? symmetric_part(a_grad) : a_grad + matmul(context.output(1), transpose(z[0])));
}

/// Column `i` of the result is `(values[i] - a)⁺` times that of the parts, less their share along the vectors of that
/// value. It has a part for `v`, and then one for `u` if there is a `u`.
Tensors resolve(const Tensor& a, const Tensor& values, const Tensor& same, const Tensor& vanishes, const Tensor& v,
                const Tensor& v_part, const Tensor& u, const Tensor& u_part) {
    static constexpr Definition definition = general_op<resolve>("resolvent", spreading);
    Op op(definition, a, values, same, vanishes, v, v_part, u, u_part);
    const Tensor s = values.detach();
    const auto shares = [](const Tensor& vectors, const Tensor& x) {
        return matmul(transpose(vectors.detach()), x.detach());
    };
    const auto over = [&](const Tensor& x, const Tensor& others) {
        return where(same, 0, x / (as_row(s) - as_column(others)));
    };
    const Tensor along_v = shares(v, v_part);
    Tensors results;
    if (u.defined()) {
        const Tensor along_u = shares(u, u_part);
        const Tensor together = over((along_v + along_u) / 2, s);
        const Tensor opposed = over((along_v - along_u) / 2, -s);
        const auto side = [&](const Tensor& vectors, const Tensor& x, const Tensor& along, const Tensor& mix) {
            const Tensor within = matmul(vectors, mix);
            if (vectors.size(-2) == vectors.size(-1)) return within;
            return within + where(as_row(vanishes), 0, (x - matmul(vectors, along)) / as_row(s));
        };
        results = {side(v.detach(), v_part.detach(), along_v, together + opposed),
                   side(u.detach(), u_part.detach(), along_u, together - opposed)};
    } else {
        results = {matmul(v.detach(), over(along_v, s))};
    }
    const Tensors inputs{a, values, same, vanishes, v, v_part, u, u_part};
    return record(op.saving_outputs(), std::move(results), inputs,
                  backward_of([inputs](BackwardContext& context) { resolve_backward(context, inputs); }));
}

}  // namespace

void turn_equal_vectors(const Tensor& values, const Tensor& vectors) {
    const Index count = values.size(-1);
    for (Index first = 0; first < values.numel(); first += count) {
        const double* const s = raw<double>(values) + first;
        const MatrixView<double> basis = matrix_of<double>(vectors, first / count);
        for (Index j = 1; j < count; ++j) {
            if (s[j] != s[j - 1]) continue;
            const double sine = 0.9 - 0.3 / static_cast<double>(j), cosine = std::sqrt(1 - sine * sine);
            for (Index row = 0; row < vectors.size(-2); ++row) {
                double& p = *const_cast<double*>(basis.from(row, j - 1).data);
                double& q = *const_cast<double*>(basis.from(row, j).data);
                std::tie(p, q) = std::pair(cosine * p + sine * q, cosine * q - sine * p);
            }
        }
    }
}

Tensor spectral_grad(const Tensor& a, const Spectrum& factors, const Spectrum& grads, bool vectors_hidden) {
    const auto& [values, u, v] = factors;
    if (a.empty()) return zeros_like(a);
    Tensor left = grads.values.defined() ? (u.defined() ? u : v) * as_row(grads.values) : Tensor();
    if (!grads.u.defined() && !grads.v.defined()) return matmul(left, transpose(v));

    const Tensors repeats = find_repeats(values, u, v, grads.values, grads.u, grads.v, vectors_hidden);
    const Tensor u_grad = grads.u.defined() || !u.defined() ? grads.u : zeros_like(u);
    const Tensor v_grad = grads.v.defined() ? grads.v : zeros_like(v);
    const Tensors moves = resolve(a, values, repeats[0], repeats[1], v, v_grad, u, u_grad);
    left = left.defined() ? std::move(left) + moves.back() : moves.back();
    if (!u.defined()) return symmetric_part(matmul(left, transpose(v)));

    // Among equal values, the two sides can still turn against each other.
    const Tensor turns = repeats[0] & ~as_row(repeats[1]);
    const Tensor twist = matmul(transpose(u), u_grad) - matmul(transpose(v), v_grad);
    const Tensor sums = where(turns, as_row(values) + as_column(values), 1);
    left += matmul(u, where(turns, twist - transpose(twist), 0) / 2 / sums);
    return matmul(left, transpose(v)) + matmul(u, transpose(moves[0]));
}

}  // namespace spool::detail
