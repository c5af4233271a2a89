#include "linalg/elimination.hpp"

namespace spool::detail {
namespace {

/// The condition past which half the digits of entries with this epsilon are at risk.
double doubtful_condition(double epsilon) { return 0.25 / std::sqrt(epsilon); }

/// The number of the matrix of `a` that is broadcast to this one of `b`.
Index number_within(const Tensor& a, const Tensor& b, Index number) {
    Index own = 0;
    for (Index back = 3, step = 1; back <= a.dim(); step *= a.size(-back), number /= b.size(-back), ++back) {
        own += number % b.size(-back) % a.size(-back) * step;
    }
    return own;
}

}  // namespace

Elimination::Elimination(const Tensor& a, DType dtype, Index columns, std::optional<Triangle> triangle)
    : a_(values_as(a, dtype)),
      epsilon_(epsilon_of(a.dtype())),
      triangle_(triangle),
      is_small_(std::max(a.size(-1), columns) <= small_size) {
    if (a.empty() || is_small_ || triangle) return;
    if (dtype == DType::f64 || a.size(-1) <= small_size || !factorize(dtype)) factorize(DType::f64);
}

/// Returns whether all matrices are well enough conditioned for the type.
bool Elimination::factorize(DType dtype) {
    const Tensor a = as_type(a_, dtype);
    const Index count = batch_of(a).numel();
    const Index size = a.size(-1);
    scales_ = allocate({count, size}, dtype);
    order_ = allocate({count, size}, DType::i64);
    conditions_ = allocate({count}, DType::f64);
    visit_float(dtype, [&]<class T>(T) {
        factors_ = allocate({count, size, Workspace<T>::stride_for(size)}, dtype);
        for_each_matrix(
            a, [&](Index i) { raw_mut<double>(conditions_)[i] = factors_of<T>(i).factorize(matrix_of<T>(a, i)); });
    });
    return std::ranges::all_of(conditions_.data<double>(),
                               [&](double condition) { return condition < doubtful_condition(epsilon_of(dtype)); });
}

template <class T>
Lu<T> Elimination::factors_of(Index number) const {
    const Index size = a_.size(-1);
    return {size, rows_of<T>(factors_, number), raw_mut<T>(scales_) + number * size,
            raw_mut<Index>(order_) + number * size};
}

void Elimination::require_regular(const Op* refusing) const {
    const auto is_doubtful = [&](double condition) { return !(condition < doubtful_condition(epsilon_)); };
    if (!refusing || std::ranges::none_of(conditions_.data<double>(), is_doubtful)) return;
    const Tensor a = as_type(a_, DType::f64);
    const Index size = a.size(-1);
    for_each_matrix(a, [&](Index number) {
        if (!is_doubtful(raw<double>(conditions_)[number])) return;
        const MatrixView<double> matrix = matrix_of<double>(a, number);
        const Workspace<double> inverse(size, size);
        factors_of<double>(number).invert(inverse);
        double sum = 0;
        double squares = 0;
        for (Index i = 0; i < size; ++i) {
            for (Index j = 0; j < size; ++j) {
                const double entry = *matrix.from(i, j).data, term = entry * inverse[j][i];
                if (!std::isfinite(entry)) return;
                sum += term;
                squares += term * term;
            }
        }
        if (is_singular(sum, squares, size, epsilon_))
            reject_matrix(*refusing, a.shape(), number, "is singular up to rounding");
    });
}

template <class T>
void Elimination::eliminate_small(Tensor a, SmallSystems<T> systems, const Op* refusing) const {
    systems.a = stack_of<T>(a);
    systems.epsilon = refusing ? epsilon_ : 0;
    parallel_for(batch_of(a).numel(), grain_for_matrices(a), [&](Index begin, Index end) {
        const Index stop = small_kernels(T{}).solve(systems, begin, end);
        if (refusing && stop < end)
            reject_matrix(*refusing, a_.shape(), number_within(a_, a, stop), "is singular up to rounding");
    });
}

Tensor Elimination::solve(const Tensor& b, bool transposed, const Op* refusing) const {
    Tensor x = allocate(b.shape(), working_type());
    Tensor sides = values_as(b, x.dtype());
    if (x.empty()) return as_type(std::move(x), a_.dtype());
    const Index size = b.size(-2), columns = b.size(-1);
    visit_float(x.dtype(), [&]<class T>(T) {
        if (factors_.defined()) {
            require_regular(refusing);
            return for_each_matrix(b, [&](Index i) {
                factors_of<T>(number_within(a_, b, i))
                    .solve(matrix_of<T>(sides, i), columns, transposed, rows_of<T>(x, i));
            });
        }
        const Tensor a = for_batch(transposed ? transpose(a_) : a_, batch_of(b));
        std::optional<Triangle> part = triangle_;
        if (part) part->upper ^= transposed;
        if (is_small_)
            return eliminate_small<T>(a, {size, {}, part, columns, stack_of<T>(sides), raw_mut<T>(x)},
                                      part ? nullptr : refusing);
        for_each_matrix(a, [&](Index i) {
            const Workspace<T> work(matrix_of<T>(sides, i), size, columns);
            Triangular<T>::solve(matrix_of<T>(a, i), size, *part, work, columns);
            row_kernels(T{}).copy(work.view(), size, columns, rows_of<T>(x, i));
        });
    });
    return as_type(std::move(x), a_.dtype());
}

Tensor Elimination::inverse(const Op* refusing) const {
    Tensor x = allocate(a_.shape(), working_type());
    if (x.empty()) return x;
    visit_float(x.dtype(), [&]<class T>(T) {
        if (is_small_) return eliminate_small<T>(a_, {.size = a_.size(-1), .inverse = raw_mut<T>(x)}, refusing);
        require_regular(refusing);
        for_each_matrix(a_, [&](Index i) { factors_of<T>(i).invert(rows_of<T>(x, i)); });
    });
    return as_type(std::move(x), a_.dtype());
}

PoolVector<Unbounded> Elimination::determinants() const {
    PoolVector<Unbounded> products(static_cast<std::size_t>(batch_of(a_).numel()), Unbounded(1));
    if (a_.empty()) return products;
    visit_float(working_type(), [&]<class T>(T) {
        if (is_small_) return eliminate_small<T>(a_, {.size = a_.size(-1), .determinants = products.data()}, nullptr);
        for (Index i = 0; Unbounded & product : products) product = factors_of<T>(i++).determinant();
    });
    return products;
}

}  // namespace spool::detail
