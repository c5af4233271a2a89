// The search for a root or a fit records nothing. Derivatives come from a few more steps, taken at the solution.
#include <spool/detail/composing.hpp>
#include <spool/solvers.hpp>

namespace spool::solvers {

using namespace detail;

namespace {

bool holds(const Tensor& condition) { return all(condition).item<bool>(); }
double length(const Tensor& x) { return vector_norm(x).item(); }

/// The step to subtract, as a function of the damping, or none. `scales` has the greatest length of each column so far.
std::function<Tensor(double)> steps_for(bool fits, const Tensor& j, const Tensor& r, const Tensor& scales) {
    if (const Tensor inverse = fits ? Tensor() : inverse_if_any(j); inverse.defined())
        return [newton = matmul(inverse, r)](double damping) { return newton / (1 + damping); };
    if (!fits) return nullptr;
    const SvdResult f = svd(j / scales, {.full_matrices = false});
    const Tensor pull = where(f.s > 8 * epsilon_of(j.dtype()) * amax(f.s), matmul(r, f.u) * f.s, 0);
    return [=](double damping) { return matmul(pull / (square(f.s) + damping + (pull == 0)), f.vh) / scales; };
}

Tensor search(OpName name, bool fits, const UnaryFunction& function, Tensor x, const RootOptions& options) {
    const NoGrad no_grad;
    const double tolerance = options.tolerance.value_or(std::pow(epsilon_of(x.dtype()), 0.75));
    const double noise = std::max(tolerance, std::sqrt(epsilon_of(x.dtype())));
    Tensor r = function(x), lengths = zeros_like(x);
    const Index m = r.numel(), n = x.numel();
    if (!fits && m != n) fail<ShapeError>(name, ": there are ", m, " equations for ", n, " unknowns");
    double damping = 1e-3, last_length = 0;
    for (Index count = 0; !x.empty() && !holds(r == 0); ++count) {
        const auto give_up = [&](std::string_view why) {
            fail(name, ": no convergence after ", count, " steps, with residuals of length ", length(r), ": ", why);
        };
        const Tensor j = jacobian(function, x);
        if (!holds(isfinite(r)) || !holds(isfinite(j))) give_up("the function or its Jacobian is not finite");
        lengths = maximum(lengths, vector_norm(j, 2, 0));
        const Tensor scales = where(lengths == 0, 1, lengths);
        const auto step = steps_for(fits, j, r, scales);
        if (!step) give_up("the Jacobian is singular");
        const Tensor whole = step(0);
        if (holds(abs(whole) <= tolerance * abs(x))) return x - whole;

        // Near a fit, rounding hides what a step gains. So while the steps keep shrinking, a tie counts as a gain.
        const bool shrinks = fits && length(whole) < 0.9 * std::exchange(last_length, length(whole));
        const double bar = length(r) * (shrinks ? 1 + noise : 1);
        Tensor next, next_r;
        bool gains = false;
        damping = fits ? std::max(damping / 5, 1e-30) : 0;
        while (!gains && count < options.max_steps && damping < 1e30 && !equal(next = x - step(damping), x)) {
            gains = length(next_r = function(next)) < bar;
            if (!gains) damping = fits ? 4 * damping : 2 * damping + 1;
        }
        if (!gains) {
            const bool is_flat = fits && length(matmul(r, j) / scales) <= std::sqrt(noise) * length(r);
            if (holds(abs(whole) <= noise * (1 + abs(x))) || (is_flat && count < options.max_steps)) break;
            give_up(count < options.max_steps ? "no step lessens them" : "max_steps ran out");
        }
        x = next;
        r = next_r;
    }
    return x;
}

/// Zeros whose first `order` derivatives by `x` are zero too, and whose next one throws.
Tensor order_limit(OpName name, const Tensor& x, int order) {
    const auto derivative = [=](const Tensor& g) {
        if (order == 0) fail<GraphError>(name, ": a derivative of this order needs a higher `order` in its options");
        return grad_enabled() ? g * order_limit(name, x, order - 1) : g * 0;
    };
    return record({.name = name, .order = Order::any}, zeros_like(x), wrt(x, derivative));
}

Tensor solved(OpName name, bool fits, const UnaryFunction& given, const Tensor& guess, const RootOptions& options) {
    Tensor x = reshape(widen(guess).detach(), {guess.numel()});
    require_floating(name, x);
    if (!(options.tolerance.value_or(1) > 0) || options.order < 1) fail(name, ": tolerance and order must be positive");
    const auto shaped = [&](const Tensor& flat) { return reshape(flat, guess.shape()); };
    const UnaryFunction function = [&](const Tensor& at) { return as_type(flatten(given(shaped(at))), x.dtype()); };
    x = search(name, fits, function, x, options);

    if (grad_enabled() && function(x).requires_grad()) {
        const auto cost = [&](const Tensor& at) { return sum(square(function(at))); };
        const auto slope = [&](const Tensor& at) { return value_and_grad(cost, at, {.create_graph = true}).grad; };
        const UnaryFunction condition = fits ? slope : function;
        const Tensor inverse = inverse_if_any(jacobian(condition, x).detach());
        if (!inverse.defined()) fail(name, ": the solution is not isolated, and has no derivative; solve under NoGrad");
        // Each Newton step with this fixed Jacobian leaves the value as it is, and makes one more derivative exact.
        for (int k = 0; k < options.order; ++k) {
            const Tensor r = condition(x);
            x = x - matmul(inverse, r - r.detach());
        }
        x = x + order_limit(name, x, options.order);
    }
    return after_branching(name, shaped(x));
}

}  // namespace

Tensor find_root(const UnaryFunction& function, const Tensor& guess, const RootOptions& options) {
    return solved("find_root", /*fits=*/false, function, guess, options);
}

Tensor least_squares(const UnaryFunction& residuals, const Tensor& guess, const RootOptions& options) {
    return solved("least_squares", /*fits=*/true, residuals, guess, options);
}

}  // namespace spool::solvers
