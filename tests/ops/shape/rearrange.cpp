// Flipping, rolling, tiling, padding, triangles and diagonals.
#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

TEST_CASE("derivatives of the ops that move entries") {
    const Tensors cube{sample({2, 3, 3})};
    const Tensors matrix{sample({4, 2})};
    check_ops({
        {"flip", cube, [](In in) { return flip(in[0], {0, -1}); }},
        {"roll", cube, [](In in) { return roll(in[0], {1, -4}, {1, 2}); }},
        {"repeat", matrix, [](In in) { return repeat(in[0], {2, 1, 2}); }},
        {"tril", cube, [](In in) { return tril(in[0], -1); }},
        {"triu", matrix, [](In in) { return triu(in[0]); }},
        {"diagonal", cube, [](In in) { return diagonal(in[0], -1, 2, 0); }},
        {"diag_embed", matrix, [](In in) { return diag_embed(in[0], 1, 2, 0); }},
        {"trace", matrix, [](In in) { return trace(in[0]); }},
        {"pad that crops past the end", matrix, [](In in) { return pad(in[0], {-3, 4}, {.value = 1}); }},
    });
    for (const PadMode mode : {PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular}) {
        CAPTURE(mode);
        check_ops({{"pad", matrix, [mode](In in) { return pad(in[0], {1, 1, -1, 2}, {.mode = mode}); }}});
    }
}

TEST_CASE("flip, roll and repeat move the entries") {
    const Tensor x = reshape(arange(6), {2, 3});
    CHECK(equal(flip(x, 1), tensor({2, 1, 0, 5, 4, 3}, {2, 3})));
    CHECK(equal(flip(x, {}), x));
    CHECK(equal(roll(x, 1), tensor({5, 0, 1, 2, 3, 4}, {2, 3})));
    CHECK(equal(roll(x, -1, 1), tensor({1, 2, 0, 4, 5, 3}, {2, 3})));
    CHECK(equal(roll(x, INT64_MIN, 0), x));
    CHECK(equal(repeat(x, {2, 2}), cat({cat({x, x}, 1), cat({x, x}, 1)})));
    CHECK(repeat(x, {3, 0, 1}).shape() == Shape{3, 0, 3});
}

TEST_CASE("each mode of padding") {
    const Tensor x = tensor({1, 2, 3});
    CHECK(equal(pad(x, {2, -1}, {.value = 9}), tensor({9, 9, 1, 2})));
    CHECK(equal(pad(x, {2, 1}, {.mode = PadMode::replicate}), tensor({1, 1, 1, 2, 3, 3})));
    CHECK(equal(pad(x, {2, 5}, {.mode = PadMode::reflect}), tensor({3, 2, 1, 2, 3, 2, 1, 2, 3, 2})));
    CHECK(equal(pad(x, {4, 1}, {.mode = PadMode::circular}), tensor({3, 1, 2, 3, 1, 2, 3, 1})));
    CHECK(equal(pad(x, {-1, 2}, {.mode = PadMode::reflect}), tensor({2, 3, 2, 1})));
    CHECK(equal(pad(x, {-1, 2}, {.mode = PadMode::circular}), tensor({2, 3, 2, 3})));
    CHECK(equal(pad(zeros({0}), {1, 1}, {.value = 2}), full({2}, 2)));
    CHECK(pad(zeros({0, 2}), {0, 1LL << 40}, {.mode = PadMode::reflect}).empty());
}

TEST_CASE("triangles and diagonals") {
    const Tensor x = reshape(arange(1, 7), {2, 3});
    CHECK(equal(tril(x), tensor({1, 0, 0, 4, 5, 0}, {2, 3})));
    CHECK(equal(triu(x, 1), tensor({0, 2, 3, 0, 0, 6}, {2, 3})));
    CHECK(equal(tril(x, INT64_MAX), x));
    CHECK(equal(tril(x, INT64_MIN), zeros_like(x)));
    CHECK(equal(diagonal(x, 1), tensor({2, 6})));
    CHECK(equal(diagonal(x, 1, 1, 0), tensor({4})));
    CHECK(diagonal(x).shares_storage_with(x));
    CHECK(diagonal(x, INT64_MIN).empty());
    CHECK(equal(diag_embed(tensor({1, 2}), -1), tensor({0, 0, 0, 1, 0, 0, 0, 2, 0}, {3, 3})));
    CHECK(trace(x).item() == 6);
}

TEST_CASE("the ops that move entries name what is wrong") {
    const Tensor x = zeros({2, 3});
    CHECK(fails_with([&] { flip(x, {1, -1}); }, {"flip", "twice"}));
    CHECK(fails_with([&] { roll(x, {1, 2}, 0); }, {"roll", "[1, 2]"}));
    CHECK(fails_with([&] { repeat(x, 2); }, {"repeat", "[2, 3]"}));
    CHECK(fails_with([&] { repeat(x, {1, INT64_MAX}); }, {"repeat", "[2, 3]"}));
    CHECK(fails_with([&] { pad(x, {1, 2, 3}); }, {"pad", "pair", "[1, 2, 3]"}));
    CHECK(fails_with([&] { pad(x, {-2, -2}); }, {"pad", "crops", "[2, 3]"}));
    CHECK(fails_with([&] { pad(x, {INT64_MAX, 1}); }, {"pad", "too large"}));
    CHECK(fails_with([&] { pad(x, {1, 1}, {.mode = PadMode::reflect, .value = 1}); }, {"pad", "constant"}));
    CHECK(fails_with([&] { pad(zeros({0}), {1, 0}, {.mode = PadMode::circular}); }, {"pad", "no entry"}));
    CHECK(fails_with([&] { tril(zeros({3})); }, {"tril", "[3]"}));
    CHECK(fails_with([&] { diagonal(x, 0, 1, -1); }, {"diagonal", "different"}));
    CHECK(fails_with([&] { diag_embed(x, INT64_MAX); }, {"2^48"}));
    CHECK(fails_with([&] { trace(zeros({2, 2, 2})); }, {"trace", "[2, 2, 2]"}));
}

TEST_CASE("padding that only crops is a slice, in every mode") {
    const Tensor x = sample({2, 6, 7});
    for (const PadMode mode : {PadMode::constant, PadMode::reflect, PadMode::replicate, PadMode::circular}) {
        for (const Dims& crop : {Dims{2, 0, 0, 0}, Dims{0, 2, 1, 0}, Dims{1, 2, 3, 1}}) {
            const auto padded = [&](const Tensor& v) {
                return pad(v, {-crop[0], -crop[1], -crop[2], -crop[3]}, {.mode = mode});
            };
            const auto sliced = [&](const Tensor& v) {
                return slice(slice(v, 2, crop[0], 7 - crop[1]), 1, crop[2], 6 - crop[3]);
            };
            CHECK(equal(padded(x), sliced(x)));
            CHECK(equal(vjp(padded, x, sliced(x)), vjp(sliced, x, sliced(x))));
        }
    }
}
