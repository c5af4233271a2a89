// The rows of ops that have no derivative. Each result scales an input, so that every transform has to carry it along.
#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

OpRow scaling_row(const std::string& name, const TensorFunction& op) {
    return {name, {sample({3, 4}), sample({3, 4})}, [op](In in) {
                const Tensor found = op(in).to(in[0].dtype() == DType::f64 ? DType::f64 : DType::f32);
                return sum(square(in[0])) * (found + 1);
            }};
}

/// A small step of an input changes no probability.
OpRow drawing_row(const std::string& name, const UnaryFunction& draw) {
    return scaling_row(name, [draw](In in) { return draw(where(in[1] > 0, 0.75, 0.25).to(DType::f64)); });
}

}  // namespace

TEST_CASE("comparisons and logic pass the table of ops") {
    manual_seed(1);
    check_ops({
        scaling_row("eq", [](In in) { return eq(floor(in[0]), floor(in[1])); }),
        scaling_row("ne", [](In in) { return ne(floor(in[0]), floor(in[1])); }),
        scaling_row("lt", [](In in) { return lt(in[0], in[1]); }),
        scaling_row("le", [](In in) { return le(in[0], in[1]); }),
        scaling_row("gt", [](In in) { return gt(in[0], in[1]); }),
        scaling_row("ge", [](In in) { return ge(in[0], in[1]); }),
        scaling_row("isnan", [](In in) { return isnan(log(in[1])); }),
        scaling_row("isinf", [](In in) { return isinf(1 / floor(in[1])); }),
        scaling_row("isfinite", [](In in) { return isfinite(log(in[1])); }),
        scaling_row("logical_and", [](In in) { return logical_and(in[0] > 0, in[1] > 0); }),
        scaling_row("logical_or", [](In in) { return logical_or(in[0] > 0, in[1] > 0); }),
        scaling_row("logical_xor", [](In in) { return logical_xor(in[0] > 0, in[1] > 0); }),
        scaling_row("logical_not", [](In in) { return logical_not(in[1] > 0); }),
        scaling_row("isclose", [](In in) { return isclose(in[0], in[1], {.atol = 1}); }),
        scaling_row("cast to integers", [](In in) { return cast(in[1] * 3, DType::i64); }),
    });
}

TEST_CASE("ops that give places pass the table of ops") {
    manual_seed(1);
    check_ops({
        scaling_row("nonzero", [](In in) { return nonzero(in[1] > 0); }),
        scaling_row("argmax", [](In in) { return argmax(in[1], 1); }),
        scaling_row("argmin", [](In in) { return argmin(in[1]); }),
        scaling_row("any", [](In in) { return any(in[1] > 1, 0); }),
        scaling_row("all", [](In in) { return all(in[1] > -1, 1); }),
        scaling_row("argsort", [](In in) { return argsort(in[1], 0, true); }),
    });
}

TEST_CASE("draws pass the table of ops") {
    manual_seed(1);
    check_ops({
        drawing_row("uniform", [](const Tensor& p) { return uniform(p.shape(), 1, 2); }),
        drawing_row("normal", [](const Tensor& p) { return normal(p.shape(), 1, 2); }),
        drawing_row("bernoulli", [](const Tensor& p) { return bernoulli(p); }),
        drawing_row("multinomial", [](const Tensor& p) { return multinomial(p, 2, false); }),
        drawing_row("categorical", [](const Tensor& p) { return categorical(p); }),
    });
}
