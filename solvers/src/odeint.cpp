// One driver for all methods. Stage i + 1 is the field at y + h * Σ a[i][j] * k[j]. The last such point is the step's
// result, so its slope is also the next step's first. The stiff method passes each stage through a linear system.
#include <spool/detail/composing.hpp>
#include <spool/detail/program.hpp>
#include <spool/detail/tangents.hpp>
#include <spool/recompute.hpp>
#include <spool/solvers.hpp>

namespace spool::solvers {

using namespace detail;

namespace {

using Weights = std::array<double, 8>;
/// A row of a method's table: the share of the step at which the next stage lies, and the weights that lead there.
using Stage = std::pair<double, Weights>;

// The coefficients are those of Hairer and Wanner's DOPRI5 and RODAS. The first has Shampine's estimate of the error.
constexpr Stage rk4[] = {{0.5, {0.5}}, {0.5, {0, 0.5}}, {1, {0, 0, 1}}, {1, {1.0 / 6, 1.0 / 3, 1.0 / 3, 1.0 / 6}}};
constexpr Stage dopri5[] = {{0.2, {0.2}},
                            {0.3, {3.0 / 40, 9.0 / 40}},
                            {0.8, {44.0 / 45, -56.0 / 15, 32.0 / 9}},
                            {8.0 / 9, {19372.0 / 6561, -25360.0 / 2187, 64448.0 / 6561, -212.0 / 729}},
                            {1, {9017.0 / 3168, -355.0 / 33, 46732.0 / 5247, 49.0 / 176, -5103.0 / 18656}},
                            {1, {35.0 / 384, 0, 500.0 / 1113, 125.0 / 192, -2187.0 / 6784, 11.0 / 84}}};
constexpr Weights dopri5_error{71.0 / 86400, 0, -142.0 / 50085, 71.0 / 2880, -5751.0 / 169600, 44.0 / 1575, -1.0 / 60};
constexpr Stage rodas[] = {{0.386, {1.544}},
                           {0.21, {0.9466785280815826, 0.2557011698983284}},
                           {0.63, {3.314825187068521, 2.896124015972201, 0.9986419139977817}},
                           {1, {1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895}},
                           {1, {1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895, 1}},
                           {1, {1.221224509226641, 6.019134481288629, 12.53708332932087, -0.687886036105895, 1, 1}}};
/// The right side of each linear system: the weight of the field's change with time, and those of the earlier stages.
constexpr Stage rodas_sides[] = {
    {0.25, {}},
    {-0.1043, {-5.6688}},
    {0.1035, {-2.430093356833875, -0.2063599157091915}},
    {-0.0362, {-0.1073529058151375, -9.594562251023355, -20.47028614809616}},
    {0, {7.496443313967647, -10.24680431464352, -33.99990352819905, 11.7089089320616}},
    {0, {8.083246795921522, -7.981132988064893, -31.52159432874371, 16.31930543123136, -6.058818238834054}}};

/// The weights of Dormand and Prince's stages in the solution at the share `s` of a step.
Weights dense_weights(double s) {
    Weights weights{
        -1.1270175653862835, 0, 2.675424484351598, -5.685526961588504, 3.5219323679207912, -1.7672812570757455,
        2.382468931778144};
    for (int j = 0; j < 7; ++j) {
        const double b = dopri5[5].second[j], first = (j == 0) - b, last = b - (j == 6);
        weights[j] = s * (b + (1 - s) * (first + s * (last - first + (1 - s) * weights[j])));
    }
    return weights;
}

/// `Σ weights[j] * terms[j]`. On a small state, where overhead is all, it is one op that gives the same bits.
Tensor weighted_sum(std::span<Tensor> terms, const Weights& weights) {
    if (terms[0].numel() > 1024 || is_tracing() || TangentLevel::is_active()) {
        Tensor sum = terms[0] * weights[0];
        for (std::size_t j = 1; j < terms.size(); ++j) sum = std::move(sum) + terms[j] * weights[j];
        return sum;
    }
    const bool in_place = !grad_enabled() && is_exclusive(terms[0]) && terms[0].is_contiguous();
    Tensor sum = in_place ? terms[0].detach() : allocate(terms[0].shape(), terms[0].dtype());
    visit_float(sum.dtype(), [&]<class T>(T) {
        for (std::size_t j = 0; j < terms.size(); ++j) {
            if (!terms[j].is_contiguous()) terms[j] = contiguous(terms[j]);
            std::transform(raw<T>(terms[j]), raw<T>(terms[j]) + sum.numel(), raw<T>(sum), raw_mut<T>(sum),
                           [j, w = T(weights[j])](T x, const T& total) { return j == 0 ? w * x : total + w * x; });
        }
    });
    const auto derivative = [weights, count = terms.size()](BackwardContext& context) {
        for (std::size_t j = 0; j < count; ++j) {
            if (!context.needs_grad(j)) continue;
            Tensor g[] = {context.take_input_grad(j), context.output_grad(0)};
            const double w = weights[j];
            context.set_input_grad(j, g[0].defined() ? weighted_sum(g, {1, w}) : weighted_sum({g + 1, 1}, {w}));
        }
    };
    if (grad_enabled()) attach({.name = "odeint", .order = Order::any}, {&sum, 1}, terms, backward_of(derivative));
    return sum;
}

/// `h * Σ a[j] * k[j] + keep * base`.
Tensor combined(const Tensor& base, double h, Weights a, const Tensors& k, double keep = 1) {
    Tensor terms[8];
    std::size_t count = 0;
    for (std::size_t j = 0; j < k.size(); ++j) {
        if (a[j] == 0) continue;
        terms[count] = k[j];
        a[count++] = h * a[j];
    }
    terms[count] = base;
    a[count++] = keep;
    return weighted_sum({terms, count}, a);
}

/// A solve, and how far it has come. It holds no state tensor, so a copy can take the same steps again.
struct Solver {
    std::shared_ptr<const Field> field;
    Tensor times;
    OdeOptions options;
    double t = times.at({0});
    double step_size = 0, last_ideal = 0;  // The next size to try; and what the last good step asked for.
    Index next = 1, steps = 0;             // The first of the times that is not reached, and the steps tried.
    bool is_stiff = options.method == Method::stiff, adapts = !options.step_size && options.method != Method::rk4;

    [[nodiscard]] Tensor slope(const Tensor& time, const Tensor& y) const {
        Tensor k = (*field)(time, y);
        if (k.shape() != y.shape()) fail<ShapeError>("odeint: the field gives ", k.shape(), " for ", y.shape());
        return as_type(std::move(k), y.dtype());
    }

    /// The root mean square of `x`, in units of what the tolerances allow at the greater of two states.
    [[nodiscard]] double measure(const Tensor& x, const Tensor& before, const Tensor& after) const {
        const double rtol = std::max(options.rtol, 2 * epsilon_of(x.dtype()));
        const Tensor dense[] = {packed(x), packed(before), packed(after)};
        return visit_float(x.dtype(), [&]<class T>(T) {
            const std::span<const T> e = dense[0].data<T>(), a = dense[1].data<T>(), b = dense[2].data<T>();
            double squares = 0;
            for (std::size_t i = 0; i < e.size(); ++i)
                squares += std::pow(e[i] / (options.atol + rtol * std::max(std::abs(a[i]), std::abs(b[i]))), 2);
            return std::sqrt(squares / static_cast<double>(std::max<std::size_t>(e.size(), 1)));
        });
    }

    /// A function that turns the last of `k` from the field into the stiff method's stage.
    [[nodiscard]] std::function<void(Tensors& k)> linearized(double h, const Tensor& y, const Tensor& first) const {
        const Tensor time = scalar(t, y.dtype());
        const auto of_both = [&](const Tensors& in) { return slope(in[0], in[1]); };
        const Tensors slopes = jacobian(of_both, {time, y}, {.create_graph = needs_grad(first)});
        // A field that takes the time out of its tensor seems not to depend on it, so a difference fills in.
        const Tensor later = time + h * std::sqrt(4 * epsilon_of(y.dtype()) * std::max(std::abs(t / h), 1.0));
        const Tensor by_difference = (slope(later, y) - first) / where(later == time, 1, later - time);
        const Tensor drift = h * where((slopes[0] == 0) | isinf(slopes[0]), by_difference, slopes[0]);
        const Index n = y.numel();
        const Tensor inverse = inverse_if_any(4 * eye(n, y.dtype()) - h * reshape(slopes[1], {n, n}));
        return [=](Tensors& k) {
            const auto& [by_time, by_stages] = rodas_sides[k.size() - 1];
            const Tensor b = combined(k.back() + drift * by_time, 1, by_stages, k);
            k.back() = inverse.defined() ? reshape(matmul(inverse, flatten(b)), b.shape()) : b * std::nan("");
        };
    }

    [[noreturn]] void give_up(std::string_view why) const {
        fail("odeint: ", why, " at the time ", t, is_stiff ? "" : "; if the equation is stiff, use Method::stiff");
    }

    /// Whether a step's error is small enough. By Gustafsson's rule, the next step also follows the trend of the sizes.
    bool accepts(double error, double h, bool was_cut) {
        const double ideal = error >= 0 ? 0.9 * std::pow(error + 1e-9, is_stiff ? -0.25 : -0.2) * h : 0;
        const double trend = error <= 1 && last_ideal > ideal && error > 0.01 && !was_cut ? ideal / last_ideal : 1;
        step_size = std::max(std::clamp(ideal * trend, 0.2 * h, 10 * h), error <= 1 && was_cut ? step_size : 0);
        if (error <= 1) last_ideal = std::min(ideal, 2 * h);
        if (step_size > std::max(1e-15 * std::abs(t), 1e-200)) return error <= 1;
        if (std::isnan(error)) fail("odeint: the solution is not finite after the time ", t);
        give_up("the step size vanishes");
    }

    /// Tries up to `count` steps from `y`. Stacks the solution at the times that it passes, and then the last state.
    Tensor advance(Tensor y, Index count) {
        const std::span<const Stage> tables[] = {dopri5, rk4, rodas};
        const std::span<const double> at = times.data<double>();
        Tensor first = slope(scalar(t, y.dtype()), y), result;
        if (steps == 0 && adapts) {
            const double size = measure(y, y, y), speed = measure(first, y, y);
            const double guess = speed > 0 ? std::min((size + 1) / speed, std::pow(100 * speed, -0.2)) : 1e-6;
            step_size = std::max({1e-100, 1e-13 * std::abs(t), guess});
        }
        Tensors path, k;
        for (; count > 0 && next < std::ssize(at); --count) {
            if (++steps > options.max_steps) give_up(text("max_steps, ", options.max_steps, ", ran out"));
            const double goal = adapts && !is_stiff ? at.back() : at[next], left = std::abs(goal - t);
            const double parts =
                left / std::min(options.max_step_size, adapts ? step_size : options.step_size.value_or(left));
            const double end = parts < 1.001 ? goal : t + (goal - t) / (adapts ? parts : std::ceil(parts - 1e-3));
            const double h = end - t;
            const auto solve_stage = is_stiff ? linearized(h, y, first) : nullptr;
            k = {first};
            for (const auto& [node, a] : tables[static_cast<int>(options.method)]) {
                if (is_stiff) solve_stage(k);
                result = combined(y, h, a, k);
                k.push_back(slope(scalar(std::lerp(t, end, node), y.dtype()), result));
            }
            if (adapts) {
                const NoGrad no_grad;  // In the error, the product with 0 turns an infinite state into NaN.
                const Tensor error = combined(result, h, is_stiff ? Weights{0, 0, 0, 0, 0, 1} : dopri5_error, k, 0);
                if (!accepts(measure(error, y, result), std::abs(h), end == goal)) continue;
            } else {
                const char* const advice = is_stiff ? "; try smaller steps" : "; try smaller steps, or Method::stiff";
                require_all("odeint", isfinite(result), text("the solution is not finite at the time ", end, advice));
            }
            for (; next < std::ssize(at) && (at[next] - t) / h <= 1; ++next)
                path.push_back(at[next] == end ? result : combined(y, h, dense_weights((at[next] - t) / h), k));
            t = end;
            y = result;
            first = k.back();
        }
        path.push_back(y);
        return stack(path);
    }
};

}  // namespace

Tensor odeint(const Field& field, const Tensor& start, const Tensor& times, const OdeOptions& options) {
    Tensor y = widen(start);
    require_floating("odeint", y);
    if (times.dim() != 1 || times.empty()) fail<ShapeError>("odeint: needs a vector of times, not ", times.shape());
    if (needs_grad(times)) fail<GraphError>("odeint: has no derivative by the times; detach them, or scale the field");
    if (!(options.rtol >= 0 && options.atol > 0)) fail("odeint: atol must be positive, and rtol cannot be negative");
    if (!(options.step_size.value_or(1) > 0 && options.max_step_size > 0 && options.taped_steps > 0))
        fail("odeint: step_size, max_step_size and taped_steps must be positive");
    const std::vector<double> t = times.to_vector<double>();
    for (std::size_t i = 1; i < t.size(); ++i) {
        const double gap = t.back() > t[0] ? t[i] - t[i - 1] : t[i - 1] - t[i];
        if (!(gap > 0 && gap < HUGE_VAL)) fail("odeint: needs finite, sorted times: ", t[i], " follows ", t[i - 1]);
    }
    Tensors parts{unsqueeze(y, 0)};
    const auto solver = std::make_shared<Solver>(Solver{std::make_shared<Field>(field), tensor(t), options});
    while (solver->next < std::ssize(t)) {
        const bool is_taped = solver->steps == 0 || !needs_grad(y);
        const Index count = is_taped ? options.taped_steps : options.taped_steps / 4 + 1;
        const auto stretch = [=, then = *solver](const Tensor& from) { return (*solver = then).advance(from, count); };
        const Tensor states = is_taped ? stretch(y) : recompute(stretch, y);
        y = select(states, 0, -1);
        parts.push_back(slice(states, 0, 0, -1));
    }
    return solver->adapts ? after_branching("odeint", cat(parts)) : cat(parts);
}

}  // namespace spool::solvers
