// L-BFGS, with its line search.
#include <functional>
#include <optional>
#include <spool/optim/lbfgs.hpp>
#include <sstream>

#include "common.hpp"

namespace spool::optim {

using namespace detail;

namespace {

// A line search for the strong Wolfe conditions: bracketing, then zooming in by cubic interpolation.

constexpr std::int64_t max_probes = 25;

/// The loss at some length along a line, with its slope along that line and its whole gradient.
struct LinePoint {
    double length;
    double loss;
    double slope;
    Tensor gradient;
};

constexpr double sufficient_decrease = 1e-4;
constexpr double flat_enough = 0.9;

/// Where the cubic through both points is least, kept between the bounds. If it has no minimum, their middle.
double cubic_minimum(const LinePoint& a, const LinePoint& b, double bound, double other_bound) {
    const double bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length);
    const double root = std::copysign(std::sqrt(bend * bend - a.slope * b.slope), b.length - a.length);
    const double least = b.length - (b.length - a.length) * (b.slope + root - bend) / (b.slope - a.slope + 2 * root);
    if (!std::isfinite(least)) return (bound + other_bound) / 2;
    return std::clamp(least, std::min(bound, other_bound), std::max(bound, other_bound));
}

/// A point that meets both conditions, or else the lowest one found: `start`, if none is lower. It gives up when the
/// bracket is narrower than `resolution`, and after `most_probes`.
LinePoint search_line(const std::function<LinePoint(double)>& probe, const LinePoint& start, double first_length,
                      double resolution, std::int64_t most_probes) {
    LinePoint best = start;
    std::optional<LinePoint> wall;  // Once it is known, an acceptable point lies between it and `best`.
    double length = first_length;
    for (int probes = 0; probes < std::min(most_probes, max_probes); ++probes) {
        LinePoint point = probe(length);
        const bool lower = std::isfinite(point.loss) && std::isfinite(point.slope) && point.loss < best.loss &&
                           point.loss <= start.loss + sufficient_decrease * length * start.slope;
        if (!lower) {
            wall = std::move(point);
        } else if (std::abs(point.slope) <= -flat_enough * start.slope) {
            return point;
        } else {
            if (point.slope * (wall ? wall->length - length : 1) >= 0) wall = best;
            if (!wall) length = cubic_minimum(best, point, 2 * length, 10 * length);
            best = std::move(point);
        }
        if (!wall) continue;
        const double width = wall->length - best.length;
        if (std::abs(width) < resolution) break;
        length = cubic_minimum(best, *wall, best.length + 0.1 * width, wall->length - 0.1 * width);
    }
    return best;
}

double inner(const Tensor& a, const Tensor& b) { return dot(a, b).item(); }

double largest_magnitude(const Tensor& x) { return x.empty() ? 0 : amax(abs(x)).item(); }

std::string names_of(const ParameterRegistry& parameters) {
    std::string names;
    for (const auto& [name, parameter] : parameters) names += name + "\n";
    return names;
}

}  // namespace

LBFGS::LBFGS(const ParameterRegistry& parameters, LBFGSOptions options)
    : Optimizer(parameters, {.kind = "LBFGS",
                             .lr = options.lr,
                             .others = {{"max_iter", options.max_iter},
                                        {"max_eval", options.max_eval.value_or(0)},
                                        {"tolerance_grad", options.tolerance_grad},
                                        {"tolerance_change", options.tolerance_change},
                                        {"history_size", options.history_size},
                                        {"line_search_fn", !options.line_search_fn.empty()}}}),
      search_(std::move(options)) {
    require_positive("LBFGS", "max_iter", search_.max_iter);
    require_positive("LBFGS", "max_eval", search_.max_eval.value_or(1));
    require_not_negative("LBFGS", "tolerance_grad", search_.tolerance_grad);
    require_not_negative("LBFGS", "tolerance_change", search_.tolerance_change);
    require_positive("LBFGS", "history_size", search_.history_size);
    if (!search_.line_search_fn.empty() && search_.line_search_fn != "strong_wolfe") {
        fail("LBFGS: line_search_fn must be \"strong_wolfe\" or empty, not \"", search_.line_search_fn, "\"");
    }
}

/// The two-loop recursion: minus the estimated inverse Hessian, times the gradient.
Tensor LBFGS::descent_direction(const Secants& secants, const Tensor& gradient) {
    Tensor direction = -gradient;
    if (secants.empty()) return direction;
    std::vector<double> shares(secants.size());
    for (std::size_t i = secants.size(); i-- > 0;) {
        shares[i] = inner(secants[i].move, direction) / secants[i].curvature;
        direction -= shares[i] * secants[i].change;
    }
    direction *= secants.back().curvature / inner(secants.back().change, secants.back().change);
    for (std::size_t i = 0; i < secants.size(); ++i) {
        direction += (shares[i] - inner(secants[i].change, direction) / secants[i].curvature) * secants[i].move;
    }
    return direction;
}

Tensor LBFGS::minimize(const Closure& evaluate) {
    for (const GroupOptions& group : groups()) {
        if (group.lr_multiplier == 1 && group.weight_decay.value_or(0) == 0) continue;
        fail("LBFGS: the group \"", group.name,
             "\" has a rate or a decay of its own, which one line search cannot give");
    }
    const ParameterRegistry moving = parameters().trainable();
    const Tensor origin = moving.to_flat().to(DType::f64);
    Secants secants = names_of(moving) == covered_ ? secants_ : Secants();
    std::int64_t evaluations_left =
        search_.max_eval.value_or(search_.max_iter + std::max<std::int64_t>(search_.max_iter / 4, 1)) - 1;

    const Tensor first_loss = evaluate();
    LinePoint here{0, first_loss.item(), 0, moving.flat_grad().to(DType::f64)};
    if (!std::isfinite(here.loss) || !std::isfinite(norm_of(here.gradient))) {
        fail("LBFGS: the loss or its gradient is not finite at the start of the step; the loss is ", here.loss);
    }
    Tensor position = origin;
    try {
        for (std::int64_t i = 0; i < search_.max_iter && largest_magnitude(here.gradient) > search_.tolerance_grad;
             ++i) {
            const Tensor direction = descent_direction(secants, here.gradient);
            here.length = 0;
            here.slope = inner(here.gradient, direction);
            if (!(here.slope < -search_.tolerance_change)) break;
            const auto probe = [&](double length) {
                moving.from_flat(position + length * direction);
                --evaluations_left;
                const double loss = evaluate().item();
                const Tensor gradient = moving.flat_grad().to(DType::f64);
                return LinePoint{length, loss, inner(gradient, direction), gradient};
            };
            // With no curvature to go by, the gradient's size says nothing about the distance.
            const double length = lr() * (secants.empty() ? std::min(1.0, 1 / sum(abs(direction)).item()) : 1);
            const double resolution = search_.tolerance_change / largest_magnitude(direction);
            const bool searches = !search_.line_search_fn.empty();
            if (evaluations_left == 0) {  // With a `max_eval` of 1.
                if (!searches) position += length * direction;
                break;
            }
            const std::int64_t most_probes = i == 0 && !search_.max_eval ? max_probes : evaluations_left;
            LinePoint next = searches ? search_line(probe, here, length, resolution, most_probes) : probe(length);

            Secant secant{next.length * direction, next.gradient - here.gradient,
                          next.length * (next.slope - here.slope)};
            position += secant.move;
            if (secant.curvature > 1e-10 * next.length * -here.slope) secants.push_back(std::move(secant));
            if (std::ssize(secants) > search_.history_size) secants.pop_front();
            // They led nowhere, and not for lack of evaluations, so the next step starts afresh.
            if (next.length == 0 && (i == 0 || evaluations_left > 0)) secants.clear();
            const bool settled =
                next.length <= resolution || std::abs(next.loss - here.loss) < search_.tolerance_change;
            here = std::move(next);
            if (settled || evaluations_left <= 0) break;
        }
        covered_ = names_of(moving);
        moving.from_flat(position);
    } catch (...) {
        moving.from_flat(origin);
        throw;
    }
    secants_ = std::move(secants);
    return first_loss;
}

NamedTensors LBFGS::state() const {
    NamedTensors saved = Optimizer::state();
    saved.add("covered", text_tensor(covered_));
    saved.add("secants", scalar(secants_.size()));
    for (std::size_t i = 0; i < secants_.size(); ++i) {
        const auto& [move, change, curvature] = secants_[i];
        saved.add(text("secants.", i), {{"move", move}, {"change", change}, {"curvature", scalar(curvature)}});
    }
    return saved;
}

void LBFGS::load_state(const NamedTensors& state) {
    const StateReader read("LBFGS", state);
    read.require_kind();
    std::string covered = text_of(read.tensor("covered"));
    std::int64_t size = 0;
    std::istringstream names(covered);
    for (std::string name; std::getline(names, name);)
        size += parameters().contains(name) ? parameters().at(name).numel() : 0;
    const Tensor like = zeros({size}, DType::f64);
    Secants secants;
    for (std::int64_t i = 0; i < read.count("secants"); ++i) {
        const std::string prefix = text("secants.", i, ".");
        secants.push_back({read.tensor_like(prefix + "move", like), read.tensor_like(prefix + "change", like),
                           read.real(prefix + "curvature")});
    }
    Optimizer::load_state(state);
    secants_ = std::move(secants);
    covered_ = std::move(covered);
}

}  // namespace spool::optim
