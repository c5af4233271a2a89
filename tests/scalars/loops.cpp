// Long loops and rows of data, in bounded memory.
#include <spool/scalars.hpp>
#include <spool/vmap.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;
using scalars::Real;

namespace {

using Numbers = std::vector<Real>;

const auto swing = [](const auto& state, const auto& rates, std::int64_t number) {
    return std::vector{state[0] + 0.01 * state[1],
                       state[1] - 0.01 * rates[0] * sin(state[0] + 1e-3 * static_cast<double>(number))};
};

const auto misses = [](const auto& row, const auto& shared) {
    return std::vector{row[0] * exp(shared[0] * row[1]), row[0] > 0 ? shared[1] * row[1] : shared[0]};
};

Tensor misses_by_ops(const Tensor& rows, const Tensor& shared) {
    const Tensor a = select(rows, 1, 0), b = select(rows, 1, 1);
    return stack({a * exp(shared[0] * b), where(a > 0, shared[1] * b, shared[0])}, 1);
}

}  // namespace

TEST_CASE("iterate gives a plain loop's derivatives, for any count of steps and through every driver") {
    for (const std::int64_t steps : {0, 1, 2, 5, 16, 17, 1000}) {
        INFO(steps, " steps");
        const auto plain = [=](const auto& x) {
            std::vector state{x[0] * x[1], x[1]};
            for (std::int64_t i = 0; i < steps; ++i) state = swing(state, std::vector{2 * x[2]}, i);
            return state[0] * state[1] + x[2];
        };
        const auto thrifty = [=](const auto& x) {
            const auto state = scalars::iterate(swing, std::vector{x[0] * x[1], x[1]}, {2 * x[2]}, steps);
            return state[0] * state[1] + x[2];
        };
        const std::vector at{1.0, 0.5, 2.0};
        const Tensor expected = tensor(scalars::value_and_grad(plain, at).grad);
        CHECK(close(tensor(scalars::value_and_grad(thrifty, at).grad), expected));
        CHECK(close(scalars::jacobian(thrifty, at), expected));
        CHECK(close(jacobian([&](const Tensor& x) { return scalars::apply(thrifty, x); }, tensor(at)), expected));
        CHECK(close(scalars::hessian(thrifty, at), scalars::hessian(plain, at)));
        CHECK(thrifty(at) == plain(at));
    }
}

TEST_CASE("iterate refuses a step that it cannot run again, and leaves the tape fit") {
    const auto captures = [](const Numbers& x) {
        return scalars::iterate([x](const Numbers& s, const Numbers&, std::int64_t) { return Numbers{s[0] * x[0]}; }, x,
                                {}, 9)[0];
    };
    CHECK(fails_with([&] { scalars::value_and_grad(captures, {1.0}); }, {"iterate", "parameters"}));
    int calls = 0;
    const auto counting = [&](const Numbers& s, const Numbers&, std::int64_t) { return Numbers{s[0] + ++calls}; };
    const auto drifts = [&](const Numbers& x) { return scalars::iterate(counting, x, {}, 9)[0] * x[0]; };
    CHECK(fails_with([&] { scalars::value_and_grad(drifts, {1.0}); }, {"iterate", "second time"}));
    CHECK(fails_with([] { scalars::iterate(swing, {1, 2}, {3}, -1); }, {"iterate", "-1"}));
    CHECK(scalars::value_and_grad([](const Numbers& x) { return x[0] * x[1] + x[0]; }, {2.0, 3.0}).grad ==
          std::vector{4.0, 2.0});
}

TEST_CASE("apply_rows is the op that its function spells out, under every transform") {
    const Tensor rows = sample({70, 2}), shared = sample({2});
    const auto results = [&](const TensorFunction& f) {
        const auto loss = [&](In in) { return sum(sin(f(in))); };
        const Tensors in{rows, shared};
        const auto slope_at = [&](const Tensor& s) { return value_and_grad(loss, {rows, s}).grads[1]; };
        return joined({f(in), joined(value_and_grad(loss, in).grads), jvp(f, in, {cos(rows), cos(shared)}),
                       joined(jacobian(f, in)), vmap(slope_at, stack({shared, -shared})),
                       f({slice(rows, 0, 0, 0), shared})});
    };
    const TensorFunction by_rows = [](In in) { return scalars::apply_rows(misses, in[0], in[1]); };
    CHECK(close(results(by_rows), results([](In in) { return misses_by_ops(in[0], in[1]); })));
    check_reproducible(
        [&] { return value_and_grad([&](In in) { return sum(by_rows(in)); }, {rows, shared}).grads[1]; });
    CHECK(by_rows({rows.to(DType::f32), shared.to(DType::f32)}).dtype() == DType::f32);
    CHECK(
        fails_with([&] { hessian([&](const Tensor& s) { return sum(by_rows({rows, s})); }, shared); }, {"apply_rows"}));
    const auto ragged = [](const Numbers& row, const Numbers&) { return Numbers(row[0] > 0 ? 1 : 2); };
    CHECK(fails_with([&] { scalars::apply_rows(ragged, rows, shared); }, {"apply_rows", "row"}));
}

TEST_CASE("apply_rows holds the tape of one row at a time") {
    const Tensor rows = sample({20'000, 2}), shared = variable(sample({2}));
    const std::int64_t usual = scalars::tape_limit();
    scalars::set_tape_limit(10);
    const Tensor slopes = grad(sum(scalars::apply_rows(misses, rows, shared)), shared);
    scalars::set_tape_limit(usual);
    CHECK(close(slopes, grad(sum(misses_by_ops(rows, shared)), shared)));
}

TEST_CASE("under vmap, apply never calls a function whose captures have gone") {
    const auto f = [](const Tensor& x) {
        static bool is_inside = false;
        is_inside = true;
        const Tensor y = scalars::apply([](const Numbers& v) { return is_inside ? v[0] * v[1] : not_a_number; }, x);
        is_inside = false;
        return y;
    };
    const Tensor x = sample({4, 2});
    CHECK(close(vmap(f, x), prod(x, 1)));
    CHECK(close(vmap([&](const Tensor& v) { return value_and_grad(f, v).grad; }, x), flip(x, 1)));
}
