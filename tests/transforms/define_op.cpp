// Users' ops with a definition.
#include <spool/define_op.hpp>
#include <spool/vmap.hpp>
#include <thread>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

using Given = const Tensor&;

DefinedOp counted_cube_root(std::atomic<int>& runs) {
    return define_op(
        {.name = "cube_root", .form = OpForm::elementwise, .order = Order::any},
        [&runs](const Tensor& x) {
            ++runs;
            std::vector<double> values = x.to_vector<double>();
            for (double& v : values) v = std::cbrt(v);
            return tensor(values, x.shape()).to(x.dtype());
        },
        [](Given g, Given /*x*/, Given out) { return g / (3 * square(out)); });
}

}  // namespace

TEST_CASE("a defined op passes the table of ops, in each form") {
    std::atomic<int> runs = 0;
    const DefinedOp cube_root = counted_cube_root(runs);
    const DefinedOp length = define_op(
        {.name = "length", .form = OpForm::elementwise, .order = Order::any},
        [](Given x, Given y) { return sqrt(x * x + y * y); },
        [](Given g, Given x, Given /*y*/, Given out) { return g * x / out; },
        [](Given g, Given /*x*/, Given y, Given out) { return g * y / out; });
    const auto running_sum = [](bool takes_batches) {
        return define_op(
            {.name = "running_sum", .form = OpForm::linear, .order = Order::any, .takes_batches = takes_batches},
            [](Given x) { return cumsum(x, -1); },
            [](Given g, Given /*x*/, Given /*out*/) { return flip(cumsum(flip(g, -1), -1), -1); });
    };
    check_ops({{"cube_root", {sample({2, 3}, 1, 2)}, [&](In in) { return cube_root(in[0]); }},
               {"length, broadcast", {sample({2, 3}), sample({3})}, [&](In in) { return length(in[0], in[1]); }},
               {"running_sum", {sample({4})}, [op = running_sum(true)](In in) { return op(in[0]); }},
               {"running_sum of one sample",
                {sample({4})},
                [op = running_sum(false)](In in) { return op(in[0]); },
                "its kernel takes no batch"}});
}

TEST_CASE("vmap runs a defined op's kernel once on the batch, on any thread") {
    std::atomic<int> runs = 0;
    const DefinedOp cube_root = counted_cube_root(runs);
    Tensor roots[2];
    {
        const std::jthread other([&] { roots[0] = vmap(cube_root, full({50, 2}, 27.0, DType::f64)); });
        roots[1] = vmap(cube_root, full({50, 2}, 8.0, DType::f64));
    }
    CHECK(close(roots[0], full({50, 2}, 3.0)));
    CHECK(close(roots[1], full({50, 2}, 2.0)));
    CHECK(runs == 4);  // Each thread traces one sample first.
}

TEST_CASE("a defined op says what is wrong, and claims no second derivative by default") {
    const auto twice = [](Given g, Given /*x*/, Given /*out*/) { return 2 * g; };
    const DefinedOp doubled = define_op({.name = "doubled"}, [](Given x) { return 2 * x; }, twice);
    const Tensor x = sample({3});
    CHECK(fails_with([&] { doubled(x, x); }, {"doubled", "2"}));
    CHECK(fails_with([&] { hessian([&](Given v) { return sum(square(doubled(v))); }, x); }, {"doubled"}));
    CHECK(close(jacobian(doubled, x), 2 * eye(3)));

    const DefinedOp summed =
        define_op({.name = "summed", .form = OpForm::elementwise}, [](Given v) { return sum(v); }, twice);
    CHECK(fails_with([&] { summed(x); }, {"summed"}));
}
