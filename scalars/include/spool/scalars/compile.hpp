// Machine code for the derivatives of a function that is differentiated many times.
//
//     const auto fast = scalars::compile([](const auto& x) { return x[0] * sin(x[1]); });
//     for (const std::vector<double>& point : points) use(scalars::value_and_grad(fast, point));
//
// Each call below gives what the call of the same name gives for the plain function, up to rounding.
#pragma once

#include <spool/detail/paths.hpp>
#include <spool/scalars/minimize.hpp>

namespace spool::scalars {

/// A function whose program would be longer stays on the tape. An operation takes about three, with its derivative.
inline constexpr std::int64_t max_instructions = 1 << 21;

/// What `compile` gives. Copies share their programs, and any number of threads may use one.
template <class Function>
class Compiled {
public:
    /// The same as `compile`.
    Compiled(Function function, const CompileOptions& options)
        : function_(std::move(function)), paths_(detail::new_paths(options)) {}

    /// Calls the plain function.
    template <class... Arguments>
    auto operator()(Arguments&&... arguments) const -> std::invoke_result_t<const Function&, Arguments...> {
        return function_(std::forward<Arguments>(arguments)...);
    }
    /// The function that was compiled.
    [[nodiscard]] const Function& plain() const { return function_; }
    /// How the calls so far were served.
    [[nodiscard]] CompileReport report() const { return detail::report_of(*paths_); }
    /// Its programs, for the calls below.
    [[nodiscard]] const std::shared_ptr<detail::Paths>& paths() const { return paths_; }

private:
    Function function_;
    std::shared_ptr<detail::Paths> paths_;
};

/// Stands in for a generic `function` in the calls below. The first call records it and generates code, and later ones
/// check that each comparison comes out as it did. If one does not, they take another program, or the tape.
///
/// What the function captures must stay as it is: a change is a `GraphError` within as many calls again.
template <class Function>
Compiled<Function> compile(Function function, const CompileOptions& options = {}) {
    return {std::move(function), options};
}

}  // namespace spool::scalars

namespace spool::detail {

template <class Fast>
concept IsCompiled = requires(Fast fast) { []<class Function>(const scalars::Compiled<Function>&) {}(fast); };

SymbolicFunction gradient_function(const auto& fast) {
    return [&fast](const std::vector<scalars::Symbolic>& x) { return scalars::value_and_grad(fast.plain(), x).grad; };
}

}  // namespace spool::detail

namespace spool::scalars {

/// Writes the outputs to `values`, and the Jacobian to `slopes`, row by row. A replay allocates nothing and takes no
/// lock. The spans must have the right sizes, and may not overlap.
template <detail::IsCompiled Fast>
void value_and_jacobian(const Fast& fast, std::span<const double> at, std::span<double> values,
                        std::span<double> slopes) {
    detail::Request request{detail::Wanted::jacobian, at, {}, values, slopes};
    if (!detail::replay(*fast.paths(), std::cref(fast.plain()), request))
        detail::fill_from_tape(std::cref(fast.plain()), request);
}

/// The same for one output, which it returns.
template <detail::IsCompiled Fast>
double value_and_grad(const Fast& fast, std::span<const double> at, std::span<double> grad) {
    double value = 0;
    value_and_jacobian(fast, at, {&value, 1}, grad);
    return value;
}

/// The same for the gradient and the Hessian.
template <detail::IsCompiled Fast>
void grad_and_hessian(const Fast& fast, std::span<const double> at, std::span<double> grad, std::span<double> second) {
    detail::Request request{detail::Wanted::hessian, at, {}, grad, second};
    if (detail::replay(*fast.paths(), detail::gradient_function(fast), request)) return;
    detail::fill_from_tape([&](const std::vector<Real>& x) { return value_and_grad(fast.plain(), x).grad; }, request);
}

/// The output and its gradient.
template <detail::IsCompiled Fast>
ValueAndGrad value_and_grad(Fast&& fast, const std::vector<double>& at) {
    ValueAndGrad found{0, std::vector<double>(at.size())};
    detail::Request request{detail::Wanted::jacobian, at, {}, {&found.value, 1}, found.grad};
    if (!detail::replay(*fast.paths(), std::cref(fast.plain()), request)) return value_and_grad(fast.plain(), at);
    return found;
}

/// An `f64` tensor with a row for each output.
template <detail::IsCompiled Fast>
Tensor jacobian(const Fast& fast, const std::vector<double>& at) {
    auto found = detail::replay_dense(*fast.paths(), std::cref(fast.plain()), {detail::Wanted::jacobian, at});
    return found ? std::move(*found) : jacobian(std::cref(fast.plain()), at);
}

/// The same in compressed rows. Both sides of an `fmin` or `fmax` have their entries.
template <detail::IsCompiled Fast>
SparseMatrix sparse_jacobian(const Fast& fast, const std::vector<double>& at) {
    auto found = detail::replay_sparse(*fast.paths(), std::cref(fast.plain()), {detail::Wanted::sparse_jacobian, at});
    return found ? std::move(*found) : sparse_jacobian(std::cref(fast.plain()), at);
}

/// The second derivatives as an `f64` matrix.
template <detail::IsCompiled Fast>
Tensor hessian(Fast&& fast, const std::vector<double>& at) {
    auto found = detail::replay_dense(*fast.paths(), detail::gradient_function(fast), {detail::Wanted::hessian, at});
    return found ? std::move(*found) : hessian(fast.plain(), at);
}

/// The same in compressed rows.
template <detail::IsCompiled Fast>
SparseMatrix sparse_hessian(Fast&& fast, const std::vector<double>& at) {
    auto found =
        detail::replay_sparse(*fast.paths(), detail::gradient_function(fast), {detail::Wanted::sparse_hessian, at});
    return found ? std::move(*found) : sparse_hessian(fast.plain(), at);
}

/// The output, its gradient, and the Hessian times `direction`. `hvp` calls it too.
template <detail::IsCompiled Fast>
ValueGradAndHvp value_grad_and_hvp(Fast&& fast, const std::vector<double>& at, const std::vector<double>& direction) {
    detail::check_direction(direction.size(), at.size());
    const auto grad_then_value = [&fast](const std::vector<Symbolic>& x) {
        auto [value, slopes] = value_and_grad(fast.plain(), x);
        slopes.push_back(value);
        return slopes;
    };
    ValueGradAndHvp found{0, std::vector<double>(at.size() + 1), std::vector<double>(at.size())};
    detail::Request request{detail::Wanted::hvp, at, direction, found.grad, found.hvp};
    if (!detail::replay(*fast.paths(), grad_then_value, request))
        return value_grad_and_hvp(fast.plain(), at, direction);
    found.value = found.grad.back();
    found.grad.pop_back();
    return found;
}

/// The function as one op between tensors.
template <detail::IsCompiled Fast>
Tensor apply(const Fast& fast, const Tensor& x) {
    const VectorFunction on_tape = [&fast](std::vector<Real>& at) {
        auto outputs = detail::replay_on_tape(*fast.paths(), std::cref(fast.plain()), at);
        return outputs ? std::move(*outputs) : detail::RealOutputs(fast(at));
    };
    return scalars::apply(on_tape, x);
}

/// The function on each row, many rows at a time in vector lanes. Rows that take a rare path run on the tape.
template <detail::IsCompiled Fast>
Tensor apply_rows(const Fast& fast, const Tensor& rows, const Tensor& shared) {
    const auto in_one = [&](const std::vector<Symbolic>& x) {
        const auto middle = x.end() - shared.numel();
        return fast(std::vector(x.begin(), middle), std::vector(middle, x.end()));
    };
    return detail::apply_rows(fast.plain(), rows, shared, fast.paths(), in_one);
}

}  // namespace spool::scalars
