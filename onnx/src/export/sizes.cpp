#include "export/sizes.hpp"

#include <cmath>
#include <spool/ops.hpp>

namespace spool::detail::onnx_export {
namespace {

/// No size is this large. Below it, the products in a fit cannot overflow.
constexpr std::int64_t size_limit = std::int64_t{1} << 30;

template <class Predicate>
bool in_all_runs(std::size_t runs, Predicate holds) {
    return std::ranges::all_of(std::views::iota(std::size_t{0}, runs), holds);
}

struct Line {
    std::int64_t slope;
    std::int64_t offset;
};

std::optional<Line> line_through(const PerRun<std::int64_t>& x, const PerRun<std::int64_t>& y) {
    const auto other = std::ranges::find_if(x, [&](std::int64_t value) { return value != x[0]; }) - x.begin();
    if (other == std::ssize(x)) return std::nullopt;
    const std::int64_t slope = (y[other] - y[0]) / (x[other] - x[0]);
    const bool fits = in_all_runs(x.size(), [&](std::size_t r) { return slope * (x[r] - x[0]) == y[r] - y[0]; });
    return fits ? std::optional(Line{slope, y[0] - slope * x[0]}) : std::nullopt;
}

}  // namespace

std::vector<PerRun<std::int64_t>> by_entry(const PerRun<Shape>& lists) {
    if (!is_fixed(each(lists, &Shape::rank))) throw NoFormula();
    std::vector<PerRun<std::int64_t>> entries;
    for (std::int64_t i = 0; i < lists[0].rank(); ++i)
        entries.push_back(each(lists, [i](const Shape& list) { return list[i]; }));
    return entries;
}

bool same_bits(const PerRun<Tensor>& tensors) {
    const Tensor& first = tensors[0];
    return std::ranges::all_of(tensors, [&](const Tensor& x) {
        if (&TensorAccess::array(x) == &TensorAccess::array(first)) return true;
        return x.shape() == first.shape() &&
               all(logical_or(x == first, logical_and(x != x, first != first))).item<bool>();
    });
}

void Sizes::learn(const Expr& value, const PerRun<Shape>& shapes) {
    const auto entries = by_entry(shapes);
    for (std::int64_t axis = 0; axis < std::ssize(entries); ++axis) {
        const PerRun<std::int64_t>& sizes = entries[axis];
        if (!is_fixed(sizes) && !is_known(sizes) && std::ranges::max(sizes) < size_limit)
            known_.push_back({sizes, [=] { return value.size(axis); }});
    }
}

std::vector<Sizes::Term> Sizes::terms() const {
    std::vector<Term> terms = known_;
    for (std::size_t i = 0; i < known_.size(); ++i) {
        for (std::size_t j = i; j < known_.size(); ++j) {
            Term product{known_[i].values, [=, this] { return known_[i].write() * known_[j].write(); }};
            std::ranges::transform(product.values, known_[j].values, product.values.begin(), std::multiplies());
            if (!is_fixed(product.values) && std::ranges::max(product.values) < size_limit) terms.push_back(product);
        }
    }
    return terms;
}

Expr Sizes::integer(const PerRun<std::int64_t>& values) {
    if (is_fixed(values)) return write_.index(values[0]);
    if (std::ranges::min(values) <= -size_limit || std::ranges::max(values) >= size_limit) throw NoFormula();
    const std::size_t runs = values.size();
    const std::vector<Term> candidates = terms();
    if (const auto same = std::ranges::find(candidates, values, &Term::values); same != candidates.end())
        return same->write();

    // The simplest formulas go first. One with an offset must hold in more runs than it has unknowns.
    for (const bool has_offset : {false, true}) {
        if (has_offset && runs < 3) break;
        for (const Term& term : candidates) {
            const std::optional<Line> line = line_through(term.values, values);
            if (line && (has_offset || line->offset == 0)) return term.line(line->slope, line->offset);
        }
    }
    for (const Term& term : known_) {
        for (const std::int64_t tilt : {0, -1, 1}) {
            if (const auto stairs = staircase(term, tilt, values)) return *stairs;
        }
    }
    throw NoFormula();
}

std::optional<Expr> Sizes::staircase(const Term& term, std::int64_t tilt, PerRun<std::int64_t> values) {
    std::ranges::transform(values, term.values, values.begin(), [=](auto y, auto x) { return y - tilt * x; });
    struct Stairs {
        std::int64_t shift;
        std::int64_t divisor;
        Line line;
    };
    std::vector<Stairs> fits;
    for (std::int64_t divisor = 2; divisor <= 64; ++divisor) {
        for (std::int64_t shift = 0; shift < divisor; ++shift) {
            const auto quotients = each(term.values, [=](std::int64_t x) { return (x + shift) / divisor; });
            if (const auto line = line_through(quotients, values)) fits.push_back({shift, divisor, *line});
        }
    }
    if (fits.size() != 1) return std::nullopt;  // Where several fit the runs, none can be trusted.
    const auto [shift, divisor, line] = fits[0];
    return term.line(1, shift) / divisor * line.slope + (tilt == 0 ? line.offset : term.line(tilt, line.offset));
}

Expr Sizes::join(const std::vector<PerRun<std::int64_t>>& entries) {
    Exprs parts;
    Ints fixed;
    for (const PerRun<std::int64_t>& entry : entries) {
        if (is_fixed(entry)) {
            fixed.push_back(entry[0]);
            continue;
        }
        if (!fixed.empty()) parts.push_back(write_.constant(tensor(std::exchange(fixed, {}))));
        parts.push_back(unsqueeze(integer(entry), {0}));
    }
    if (!fixed.empty() || parts.empty()) parts.push_back(write_.constant(tensor(fixed)));
    return concat(parts, 0);
}

Expr Sizes::new_shape(const PerRun<Shape>& shapes) {
    auto entries = by_entry(shapes);
    const auto varies = [](const PerRun<std::int64_t>& entry) { return !is_fixed(entry); };
    auto open = std::ranges::find_if(entries, [&](const auto& entry) { return varies(entry) && !is_known(entry); });
    if (open == entries.end()) open = std::ranges::find_if(entries, varies);
    if (open != entries.end() && shapes[0].numel() > 0) std::ranges::fill(*open, -1);
    return join(entries);
}

Expr Sizes::real(const PerRun<double>& values, DType dtype) {
    if (is_fixed(values) || std::ranges::all_of(values, [](double value) { return std::isnan(value); }))
        return write_.constant(scalar(values[0], dtype));
    const double tolerance = dtype == DType::f32 ? 1e-6 : 1e-12;
    // A multiple of a power of a size, or of one less or more: a mean, a deviation, an even spacing.
    for (const std::int64_t offset : {0, -1, 1}) {
        for (const Term& term : terms()) {
            for (const double power : {1.0, -1.0, 0.5, -0.5}) {
                const auto x = [&](std::size_t r) { return std::pow(term.values[r] + offset, power); };
                const double factor = values.back() / x(values.size() - 1);
                const auto fits = [&](std::size_t r) {
                    return std::abs(factor * x(r) - values[r]) <= tolerance * std::abs(values[r]);
                };
                if (!in_all_runs(values.size(), fits)) continue;
                Expr size = term.line(1, offset).to(dtype);
                if (std::abs(power) == 0.5) size = node("Sqrt", {size});
                return power > 0 ? factor * size : factor / size;
            }
        }
    }
    if (!std::ranges::all_of(values, [](double value) { return value == std::floor(value); })) throw NoFormula();
    return integer(each(values, convert<std::int64_t, double>)).to(dtype);
}

Expr Sizes::element(const PerRun<Tensor>& scalars) {
    const DType dtype = scalars[0].dtype();
    if (same_bits(scalars)) return write_.constant(scalars[0]);
    if (is_floating(dtype)) return real(each(scalars, [](const Tensor& x) { return x.item(); }), dtype);
    if (dtype != DType::i64) throw NoFormula();
    return integer(each(scalars, [](const Tensor& x) { return x.item<std::int64_t>(); }));
}

Expr Sizes::ramp(const PerRun<Tensor>& vectors) {
    const DType dtype = vectors[0].dtype();
    const Tensor longest = std::ranges::max(vectors, {}, &Tensor::numel);
    const auto last_of = [](const Tensor& x) { return x.empty() ? scalar(0, x.dtype()) : select(x, 0, -1); };
    const auto start_of = [&](const Tensor& x) { return select(x.empty() ? longest : x, 0, 0); };
    const auto step_of = [&](const Tensor& x) {
        const Tensor& source = x.numel() > 1 ? x : longest;
        return ((last_of(source).to(DType::f64) - start_of(source)) / (source.numel() - 1)).to(dtype);
    };
    if (longest.dim() != 1 || longest.numel() < 2 || size_of(dtype) == 1) throw NoFormula();
    for (const Tensor& x : vectors) {
        const Tensor straight = arange(x.numel(), dtype) * step_of(x) + start_of(x);
        const double slack = is_floating(dtype) ? amax(abs(longest)).item() * (dtype == DType::f32 ? 1e-6 : 1e-12) : 0;
        if (!allclose(x, straight, {.rtol = 0, .atol = slack})) throw NoFormula();
    }
    const PerRun<Tensor> steps = each(vectors, step_of);
    const bool keeps_step = std::ranges::all_of(
        steps, [&](const Tensor& step) { return allclose(step, step_of(longest), {.rtol = 1e-6, .atol = 0}); });
    const Expr places = range(integer(each(vectors, &Tensor::numel))), start = element(each(vectors, start_of));
    const Expr line = places.to(dtype) * (keeps_step ? write_.constant(step_of(longest)) : element(steps)) + start;
    return keeps_step ? line : where(places == 0, start, line);  // An even spacing of one point has an infinite step.
}

Expr Sizes::constant(const PerRun<Tensor>& tensors) {
    const Tensor& example = tensors[0];
    if (same_bits(tensors)) return write_.constant(example);
    if (example.dim() == 0) return element(tensors);
    const auto all_are = [&](const auto& pattern) {
        return std::ranges::all_of(tensors, [&](const Tensor& x) { return same_bits({x, pattern(x)}); });
    };
    const PerRun<Shape> shapes = each(tensors, [](const Tensor& x) { return x.shape(); });
    if (is_fixed(shapes) && example.dtype() == DType::i64 && example.dim() == 1 && example.numel() <= max_rank)
        return integers(each(tensors, [](const Tensor& x) { return Shape(x.to_vector<std::int64_t>()); }));

    const Tensor largest = std::ranges::max(tensors, {}, &Tensor::numel);
    const auto first_of = [&](const Tensor& x) {
        return largest.empty() ? scalar(0, x.dtype()) : select(flatten(x.empty() ? largest : x), 0, 0);
    };
    if (all_are([&](const Tensor& x) { return broadcast_to(first_of(x), x.shape()); })) {
        return node("Expand", {element(each(tensors, first_of)), integers(shapes)});
    }
    if (example.dim() == 2 && all_are([](const Tensor& x) { return eye(x.size(0), x.size(1), x.dtype()); })) {
        const Expr identity = node("EyeLike", {node("ConstantOfShape", {integers(shapes)})});
        return Expr(write_, identity.name, DType::f32).to(example.dtype());
    }
    return ramp(tensors);
}

}  // namespace spool::detail::onnx_export
