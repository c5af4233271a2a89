#include <spool/vmap.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::indexing;
using namespace spool::testing;

namespace {

/// A subscript of a [2, 3, 4] tensor, and what NumPy gives for `arange(24)` in that shape.
struct NumpyCase {
    Subscript subscript;
    Shape shape;
    std::vector<int> values;
};

std::vector<NumpyCase> numpy_cases() {
    const Tensor pair = tensor({2, 0});
    const Tensor corners = tensor({{true, false, false}, {false, false, true}});
    return {
        {{1, -1}, {4}, {20, 21, 22, 23}},
        {{Ellipsis, 1}, {2, 3}, {1, 5, 9, 13, 17, 21}},
        {{None, 0, Slice(1), None, Slice(None, -2)}, {1, 2, 1, 2}, {4, 5, 8, 9}},
        {{0, 0, Slice(None, None, -1)}, {4}, {3, 2, 1, 0}},
        {{1, Slice(9, -9, -2), Slice(3, 0, -2)}, {2, 2}, {23, 21, 15, 13}},
        {{0, Slice(2, 1)}, {0, 4}, {}},
        {{0, Slice(0, 2, -1)}, {0, 4}, {}},
        {{Slice(), Slice(1, 2)}, {2, 1, 4}, {4, 5, 6, 7, 16, 17, 18, 19}},
        {{Slice(), pair, 1}, {2, 2}, {9, 1, 21, 13}},
        {{1, Slice(), pair}, {2, 3}, {14, 18, 22, 12, 16, 20}},
        {{tensor({0, -1}), Slice(None, 2), pair}, {2, 2}, {2, 6, 12, 16}},
        {{Slice(1), tensor({{0}, {2}}), tensor({1, -1})}, {1, 2, 2}, {13, 15, 21, 23}},
        {{0, 1, tensor({{3}, {0}})}, {2, 1}, {7, 4}},
        {{scalar(1), 2}, {4}, {20, 21, 22, 23}},
        {{Slice(), tensor({-1})}, {2, 1, 4}, {8, 9, 10, 11, 20, 21, 22, 23}},
        {corners, {2, 4}, {0, 1, 2, 3, 20, 21, 22, 23}},
        {{corners, pair}, {2}, {2, 20}},
        {{Slice(), tensor({false, true, false}), Slice(2)}, {2, 1, 2}, {6, 7, 18, 19}},
        {counting({2, 3, 4}) > 21, {2}, {22, 23}},
        {{scalar(true), 1, 1}, {1, 4}, {16, 17, 18, 19}},
        {scalar(false), {0, 2, 3, 4}, {}},
    };
}

template <class T>
concept WritableThroughBrackets = requires(T x) { x[0] = x; } || requires(T x) { x[0] += 1; };

}  // namespace

TEST_CASE("subscripts read and write the elements that NumPy's do") {
    const Tensor x = reshape(arange(24), {2, 3, 4});
    for (const auto& [subscript, shape, values] : numpy_cases()) {
        const Tensor expected = tensor(values, shape);
        CAPTURE(expected);
        CHECK(equal(x[subscript], expected));
        CHECK(equal(strided(x)[subscript], expected));

        Tensor written = x;
        set_at(written, subscript, expected + 100);
        Tensor by_position = flatten(x);
        for (const int value : values) by_position.set({value}, value + 100);
        CHECK(equal(flatten(written), by_position));
        set_at(written, subscript, -1);
        CHECK(sum(written == -1).item() == values.size());
    }
    Tensor whole = x;
    set_at(whole, Ellipsis, arange(4));
    CHECK(equal(whole, remainder(x, 4)));
    static_assert(!WritableThroughBrackets<Tensor>);
}

TEST_CASE("derivatives of subscripts") {
    const Tensor x = sample({3, 3, 2});
    const auto setting = [](const Subscript& subscript) {
        return [subscript](In in) {
            Tensor written = in[0];
            set_at(written, subscript, in[1]);
            return written;
        };
    };
    check_ops({
        {"subscript of views", {x}, [](In in) { return in[0][{Slice(None, None, -2), None, 1}]; }},
        {"subscript of tensors", {x, tensor({0, -1}), tensor({1, 1})}, [](In in) { return in[0][{in[1], in[2]}]; }},
        {"subscript of a mask", {x}, [](In in) { return in[0][tensor({true, false, true})]; }},
        {"subscript of all", {x}, [](In in) { return in[0][Ellipsis]; }},
        {"set_at", {x, sample({2})}, setting({Slice(1), 0})},
        {"set_at with repeats", {x, sample({2, 1})}, setting({tensor({1, 1}), tensor({2, 2})})},
        {"set_at with a mask", {x, sample({})}, setting(x > 0)},
    });
}

TEST_CASE("set_at works in place, and keeps a leaf under NoGrad") {
    Tensor x = variable(zeros({100, 100}));
    const GradCell cell = x.cell();
    const NoGrad no_grad;
    const auto copies = memory_stats().copies_on_write;
    for (int i = 1; i < 100; ++i) set_at(x, {i, i}, x[i - 1][i - 1] + 1);
    CHECK(memory_stats().copies_on_write == copies);
    CHECK(x[{-1, -1}].item() == 99);
    CHECK(x.cell() == cell);
}

TEST_CASE("a subscript names what is wrong") {
    Tensor x = ones({2, 3});
    CHECK(fails_with([&] { return x[{0, 3}]; }, {"subscript", "3", "[2, 3]"}));
    CHECK(fails_with([&] { return x[{tensor({0}), tensor({3})}]; }, {"subscript", "3", "[2, 3]"}));
    CHECK(fails_with([&] { return x[{0, 0, 0}]; }, {"too many", "[2, 3]"}));
    CHECK(fails_with([&] { return x[{Ellipsis, Ellipsis}]; }, {"one Ellipsis"}));
    CHECK(fails_with([&] { return x[Slice(0, 1, 0)]; }, {"step"}));
    CHECK(fails_with([&] { return x[ones({1})]; }, {"f32"}));
    CHECK(fails_with([&] { return x[ones({3}) > 0]; }, {"mask", "[3]", "[2, 3]"}));
    CHECK(fails_with([&] { return x[{tensor({0, 1}), tensor({0, 1, 2})}]; }, {"[2]", "[3]"}));
    CHECK(fails_with([&] { set_at(x, {Slice(), Slice(1)}, zeros({3})); }, {"[3]", "[2, 2]"}));
    CHECK(fails_with([&] { set_at(x, {0, Slice(1)}, zeros({3})); }, {"set_at", "[3]", "[2]"}));
    const auto pick = [&](const Tensor& column) { return x[{scalar(0), column}]; };
    CHECK(fails_with([&] { vmap(pick, tensor({0, 3})); }, {"out of range"}));
    CHECK(equal(x, ones({2, 3})));
}

TEST_CASE("masks combine with operators, which refuse numbers") {
    const Tensor a = tensor({false, false, true, true});
    Tensor b = tensor({false, true, false, true});
    CHECK(equal(a & b, tensor({false, false, false, true})));
    CHECK(equal(a | b, tensor({false, true, true, true})));
    CHECK(equal(a ^ b, tensor({false, true, true, false})));
    CHECK(equal(~a, tensor({true, true, false, false})));
    CHECK(equal(((b |= a) ^= a) &= ~a, tensor({false, true, false, false})));
    CHECK(fails_with([&] { return a & arange(4); }, {"&", "boolean", "i64"}));
}
