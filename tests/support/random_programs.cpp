// Random chains of the table's rows under nested transforms, against plain loops of reverse passes.
#include <cstdlib>
#include <random>
#include <spool/compile.hpp>
#include <spool/vmap.hpp>

#include "support/checks.hpp"

namespace spool::testing {
namespace {

/// Each link of a chain, and each transformed chain, takes and gives a vector of this size.
constexpr std::int64_t width = 3;

Tensor mixing(std::int64_t rows, std::int64_t columns) {
    return reshape(cos(arange(rows * columns, DType::f64) * 1.7 + 0.3), {rows, columns});
}

Tensor folded(const Tensor& x) {
    const Tensor flat = flatten(x).to(DType::f64);
    return matmul(mixing(width, flat.numel()), where(isfinite(flat), flat, 0));
}

/// The row at a point near its own. `h` moves the floating inputs, and chooses the order of the others.
Tensor link(const OpRow& row, const Tensor& h, bool varies_indices) {
    const Tensors inputs = transformed(row.inputs, [&](const Tensor& x) {
        if (is_floating(x.dtype()))
            return x * (1 - 0.01 * square(reshape(matmul(mixing(x.numel(), width), h), x.shape())));
        return varies_indices ? where(h[0] > 0, x, reshape(flip(flatten(x), 0), x.shape())) : x;
    });
    return sin(folded(row.function(inputs)) + h);
}

/// Rows of other families, so that each table meets them.
std::vector<OpRow> companions() {
    const Tensor x = mixing(2, 4);
    return {{"cross_entropy", {x, tensor({3, 0})}, [](In in) { return cross_entropy(in[0], in[1]); }},
            {"index_select", {x, tensor({-1, 2, 0})}, [](In in) { return index_select(in[0], 1, in[1]); }},
            {"max and dropout", {x}, [](In in) { return dropout(in[0] * amax(in[0]), 0.4); }},
            {"clip_norm", {x}, [](In in) { return clip_norm(in[0], 1.95); }},
            {"repeat", {x}, [](In in) { return repeat(in[0], {2, 1}); }},
            {"einsum", {x}, [](In in) { return einsum("ij,kj->ik", {in[0], in[0]}); }},
            {"layer_norm", {x}, [](In in) { return layer_norm(in[0], {4}); }},
            {"unbind", {x}, [](In in) { return unbind(in[0])[1] * in[0][0]; }}};
}

Tensor plain_jacobian(const UnaryFunction& f, const Tensor& x) {
    const Tensor point = x.requires_grad() ? x * 1 : variable(x);
    const Tensor y = f(point);
    Tensors rows;
    for (std::int64_t i = 0; i < width; ++i) {
        const Tensor row = grad(y[i], point, {.create_graph = true, .allow_unused = true});
        rows.push_back(row.defined() ? row : zeros_like(x));
    }
    return stack(rows);
}

Tensor batch_near(const Tensor& x) { return stack({x, flip(x, 0) * 0.8, -0.9 * x}); }

struct Transform {
    const char* name;
    int order;
    Tensor (*by_spool)(const UnaryFunction&, const Tensor&);
    Tensor (*by_loops)(const UnaryFunction&, const Tensor&);
};

const std::vector<Transform>& transforms() {
    using F = const UnaryFunction&;
    using X = const Tensor&;
    static const std::vector<Transform> all{
        {"vmap", 0, [](F f, X x) { return vmap(f, batch_near(x)); },
         [](F f, X x) { return stack(transformed(unbind(batch_near(x)), f)); }},
        {"vmap in chunks", 0, [](F f, X x) { return vmap(f, batch_near(x), {.chunk_size = 2}); },
         [](F f, X x) { return stack(transformed(unbind(batch_near(x)), f)); }},
        {"recompute", 0, [](F f, X x) { return recompute(f, x); }, [](F f, X x) { return f(x); }},
        {"reverse jacobian", 1, [](F f, X x) { return jacobian(f, x, {.mode = JacobianMode::reverse}); },
         plain_jacobian},
        {"forward jacobian", 1, [](F f, X x) { return jacobian(f, x, {.mode = JacobianMode::forward}); },
         plain_jacobian},
        {"jvp", 1, [](F f, X x) { return value_and_jvp(f, x, cos(x)).tangent; },
         [](F f, X x) { return matmul(plain_jacobian(f, x), cos(x)); }},
        {"grad", 1, [](F f, X x) { return value_and_grad([&](X v) { return sum(f(v)); }, x).grad; },
         [](F f, X x) { return sum(plain_jacobian(f, x), 0); }}};
    return all;
}

void check_one(const OpRow& first, const std::vector<OpRow>& pool, std::uint32_t seed) {
    std::mt19937 random(seed);
    std::vector<const OpRow*> chain{&first};
    for (auto more = random() % 3; more > 0; --more)
        chain.insert(chain.begin() + static_cast<int>(random() % (chain.size() + 1)), &pool[random() % pool.size()]);
    const bool varies_indices = random() % 2 == 0;
    UnaryFunction by_spool = [&](Tensor h) {
        for (const OpRow* row : chain) h = link(*row, h, varies_indices);
        return h;
    };
    UnaryFunction by_loops = by_spool;
    const Tensor x = sin(arange(width, DType::f64) * 2 + static_cast<double>(random() % 100));
    manual_seed(1);
    if (!error_of([&] { by_loops(x); }).empty()) return;
    const bool draws = default_generator() != Generator(1);

    std::string story;
    for (const OpRow* row : chain) story += row->name + "; ";
    bool maps = false;
    int order = 0;
    for (auto levels = 1 + random() % 3; levels > 0;) {
        const Transform& transform = transforms()[random() % transforms().size()];
        const bool is_vmap = std::string_view(transform.name).starts_with("vmap");
        // The table promises two derivatives, and a batch draws in another order than a loop.
        if (order + transform.order > 2 || (is_vmap && draws)) continue;
        by_spool = [&transform, f = by_spool](const Tensor& v) { return folded(transform.by_spool(f, v)); };
        by_loops = [&transform, f = by_loops](const Tensor& v) { return folded(transform.by_loops(f, v)); };
        story += std::string("in ") + transform.name + "; ";
        maps |= is_vmap, order += transform.order, --levels;
    }
    Tensor expected;
    Tensor actual;
    manual_seed(1);
    const std::string refusal = error_of([&] { expected = by_loops(x); });
    manual_seed(1);
    const std::string error = error_of([&] { actual = by_spool(x); });
    if (maps && is_unmappable(error)) return;
    INFO("program ", seed, ": ", story);
    CHECK_MESSAGE(error.empty() == refusal.empty(), error, refusal);
    if (error.empty() && refusal.empty()) CHECK_MESSAGE(close(actual, expected, 1e-8), actual, " against ", expected);

    // The second call would be recorded again, and so would mend what the first had frozen.
    const auto fast = compile(by_spool, {.check_captures = false});
    if (!error.empty() || !error_of([&] { fast(0.7 * flip(x, 0)); }).empty()) return;
    manual_seed(1);
    actual = fast(x);
    CHECK_MESSAGE(close(actual, expected, 1e-8), "compiled: ", actual, " against ", expected);
}

}  // namespace

void check_random_programs(const std::vector<OpRow>& rows) {
    const char* const wanted = std::getenv("SPOOL_PROGRAMS_PER_ROW");
    std::vector<OpRow> pool = companions();
    pool.insert(pool.end(), rows.begin(), rows.end());
    for (const OpRow& row : rows) {
        std::uint32_t seed = 0;
        for (const char c : row.name) seed = seed * 31 + static_cast<unsigned char>(c);
        for (int left = wanted ? std::stoi(wanted) : 4; left > 0; --left) check_one(row, pool, ++seed);
    }
}

}  // namespace spool::testing
