// Differentiable clipping.
#include <cmath>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

TEST_CASE("derivatives of clipping") {
    const Tensors matrix{sample({2, 3})};
    check_ops({
        {"clip_values", matrix, [](In in) { return clip_values(in[0], -0.5, 1); }},
        {"clip_norm", matrix, [](In in) { return clip_norm(in[0], 0.1); }},
        {"clip_norm of order 1", matrix, [](In in) { return clip_norm(in[0], 0.1, 1); }},
        {"clip_norm within the limit", matrix, [](In in) { return clip_norm(in[0], 100); }},
    });
}

TEST_CASE("clip_values passes the gradient of what it leaves unchanged") {
    const Tensor x = variable(tensor({-3., -1., 0.5, 2.}));
    CHECK(equal(clip_values(x, 1), tensor({-1., -1., 0.5, 1.})));
    CHECK(equal(grad(sum(clip_values(x, 1)), x), tensor({0., 1., 1., 0.})));
    CHECK(fails_with([&] { clip_values(x, 2, 1); }, {"clip_values", "2 and 1"}));
}

TEST_CASE("clip_norm does not overflow, and leaves alone what it cannot scale") {
    CHECK(close(clip_norm(tensor({3e19F, 4e19F}), 1), tensor({0.6, 0.8}), 1e-7));
    CHECK(close(clip_norm(tensor({3e200, 4e200}), 1), tensor({0.6, 0.8})));
    CHECK(close(clip_norm(tensor({3., -4.}), 2, HUGE_VAL), tensor({1.5, -2.})));
    CHECK(equal(clip_norm(tensor({HUGE_VAL, 1.}), 1), tensor({HUGE_VAL, 1.})));
    CHECK(equal(clip_norm(zeros({2}), 0), zeros({2})));
    CHECK(fails_with([] { clip_norm(ones({2}), -1); }, {"clip_norm", "-1"}));
}
