// Views, slices, splits and joins.
#include <spool/detail/storage.hpp>
#include <spool/detail/visit.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

/// Bytes that the backward pass allocates for `count` elements that were taken one by one.
std::int64_t bytes_to_gather_back(std::int64_t count, bool create_graph) {
    const Tensor x = variable(ones({count}));
    Tensor total = scalar(0.F);
    for (std::int64_t i = 0; i < count; ++i) total += square(select(x, 0, i));
    const std::int64_t before = memory_stats().allocated_bytes;
    const Tensor slope = grad(total, x, {.create_graph = create_graph});
    const std::int64_t bytes = memory_stats().allocated_bytes - before;
    CHECK(equal(slope, full({count}, 2)));
    return bytes;
}

}  // namespace

TEST_CASE("derivatives of views, slices and joins") {
    const Tensors cube{sample({2, 3, 2})};
    const Tensors pair{sample({2, 3}), sample({2, 3})};
    check_ops({
        {"reshape", cube, [](In in) { return reshape(in[0], {-1, 4}); }},
        {"flatten", cube, [](In in) { return flatten(in[0], 1); }},
        {"unflatten", {sample({2, 4})}, [](In in) { return unflatten(in[0], 1, {2, -1}); }},
        {"unsqueeze", cube, [](In in) { return unsqueeze(in[0], -2); }},
        {"squeeze", {sample({1, 3, 1})}, [](In in) { return squeeze(in[0]) * squeeze(in[0], 0); }},
        {"permute", cube, [](In in) { return permute(in[0], {1, -1, 0}); }},
        {"transpose", cube, [](In in) { return transpose(in[0], 0, 1); }},
        {"slice", {sample({2, 5})}, [](In in) { return slice(in[0], 1, 1, std::nullopt, 2); }},
        {"overlapping slices", {sample({5})}, [](In in) { return slice(in[0], 0, 1) * slice(in[0], 0, 0, -1); }},
        {"narrow", cube, [](In in) { return narrow(in[0], 1, -2, 2); }},
        {"select", cube, [](In in) { return select(in[0], 1, -1) * sum(in[0], 1); }},
        {"slice_scatter",
         {sample({2, 5}), sample({3})},
         [](In in) { return square(slice_scatter(in[0], in[1], 1, 0, 5, 2)); }},
        {"select_scatter",
         {sample({2, 3}), sample({2})},
         [](In in) { return square(select_scatter(in[0], in[1], 1, 1)); }},
        {"set_slice from itself",
         {sample({4})},
         [](In in) {
             Tensor y = exp(in[0]);
             set_slice(y, 0, 1, 4, slice(y, 0, 0, 3));
             set_select(y, 0, 0, 5);
             return y * in[0];
         }},
        {"split", {sample({5, 2})}, [](In in) { return square(joined(split(in[0], 2))); }},
        {"split with an unused part", cube, [](In in) { return square(split(in[0], {1, 0, 2}, 1)[2]); }},
        {"chunk", cube, [](In in) { return square(joined(chunk(in[0], 2, 1))); }},
        {"unbind", cube, [](In in) { return unbind(in[0], 1)[0] * unbind(in[0], 1)[2]; }},
        {"cat", pair, [](In in) { return square(cat({in[0], in[1], zeros({2, 1}), in[0]}, -1)); }},
        {"cat with a blank", pair, [](In in) { return cat({zeros({0}), in[0], in[1]}); }},
        {"stack", pair, [](In in) { return square(stack({in[1], in[0], in[1]}, 1)); }},
    });
}

TEST_CASE("views and slices pick the right elements") {
    const Tensor x = counting({2, 3});
    CHECK(equal(transpose(x), tensor({0, 3, 1, 4, 2, 5}, {3, 2})));
    CHECK(equal(flatten(transpose(x)), tensor({0, 3, 1, 4, 2, 5})));
    CHECK(permute(counting({2, 3, 4}), {2, 0, 1}).at({3, 1, 2}) == 23);
    CHECK(equal(slice(x, 1, -100, 100, 2), tensor({0, 2, 3, 5}, {2, 2})));
    CHECK(slice(x, 1, 2, 1).shape() == Shape{2, 0});
    CHECK(slice(x, 1, 0, 3, std::numeric_limits<std::int64_t>::max()).shape() == Shape{2, 1});
    CHECK(equal(narrow(x, 1, 1, 2), tensor({1, 2, 4, 5}, {2, 2})));
    CHECK(equal(select(x, 1, -1), tensor({2, 5})));
    CHECK(equal(slice_scatter(x, 9, 1, 1), tensor({0, 9, 9, 3, 9, 9}, {2, 3})));
    CHECK(equal(select_scatter(x, tensor({7, 8}), 1, 0), tensor({7, 1, 2, 8, 4, 5}, {2, 3})));
    CHECK(equal(x, counting({2, 3})));
    CHECK(flatten(scalar(1)).shape() == Shape{1});
    CHECK(reshape(zeros({0, 3}), {3, -1, 2}).shape() == Shape{3, 0, 2});
}

TEST_CASE("splits and joins undo each other") {
    for (const Tensor& x : {counting({3, 5, 2}), strided(counting({3, 5, 2})), counting({2, 1, 300})}) {
        for (const std::int64_t dim : {0, 1, -1}) {
            CHECK(equal(cat(split(x, 2, dim), dim), x));
            CHECK(equal(cat(chunk(x, 3, dim), dim), x));
            CHECK(equal(stack(unbind(x, dim), dim), x));
        }
    }
    CHECK(equal(cat({counting({2, 1}), counting({2, 2})}, 1), tensor({0, 0, 1, 1, 2, 3}, {2, 3})));
    CHECK(equal(stack({tensor({1, 2}), tensor({3, 4})}, 1), tensor({1, 3, 2, 4}, {2, 2})));
    CHECK(cat({arange(2), ones({1}, DType::f64)}).dtype() == DType::f64);
    CHECK(chunk(arange(5), 4).size() == 3);
    CHECK(unbind(zeros({0, 2})).empty());
    CHECK(cat({zeros({0, 2}), zeros({0, 3})}, 1).shape() == Shape{0, 5});
}

TEST_CASE("a view copies nothing, and a write to it leaves its source alone") {
    const Tensor x = counting({4, 6});
    for (const Tensor& view : {reshape(x, {3, 8}), transpose(x), unflatten(transpose(x), 0, {2, 3}), select(x, 1, 2),
                               flatten(slice(x, 1, 0, 6, 2)), split(x, 2)[1], unsqueeze(strided(x), 1)}) {
        Tensor written = view;
        written.mutable_data<std::int64_t>()[0] = -1;
        CHECK(equal(x, counting({4, 6})));
    }
    CHECK(unflatten(transpose(x), 0, {2, 3}).shares_storage_with(x));
    CHECK(flatten(slice(x, 1, 0, 6, 2)).shares_storage_with(x));
    CHECK_FALSE(flatten(transpose(x)).shares_storage_with(x));
}

TEST_CASE("taking each element costs no dense gradient each time") {
    CHECK(bytes_to_gather_back(100000, false) < 11 * bytes_to_gather_back(10000, false));
    CHECK(bytes_to_gather_back(10000, true) < 11 * bytes_to_gather_back(1000, true));
}

TEST_CASE("setting each row costs no dense copy each time") {
    const Tensor row = variable(ones({100}));
    const std::int64_t before = memory_stats().allocated_bytes;
    Tensor table = zeros({1000, 100});
    for (int i = 0; i < 1000; ++i) set_select(table, 0, i, row);
    CHECK(equal(grad(sum(table), row), full({100}, 1000)));
    CHECK(memory_stats().allocated_bytes - before < 40 * table.nbytes());
}

TEST_CASE("under NoGrad a leaf that is set stays that leaf") {
    Tensor x = variable(zeros({3}));
    const GradCell cell = x.cell();
    const NoGrad no_grad;
    set_select(x, 0, 1, 5);
    CHECK(x.cell() == cell);
    CHECK(fails_with([&] { set_slice(x, 0, 0, 2, ones({3})); }, {"[3]", "[2]"}));
    CHECK(equal(x, tensor({0, 5, 0})));
}

TEST_CASE("views, slices and joins name what is wrong") {
    const Tensor x = zeros({2, 3});
    constexpr std::int64_t huge = std::numeric_limits<std::int64_t>::max();
    CHECK(fails_with([&] { reshape(x, {4, -1}); }, {"reshape:", "[2, 3]", "[4, -1]"}));
    CHECK(fails_with([&] { reshape(x, {-1, -1}); }, {"reshape:", "only one"}));
    CHECK(fails_with([&] { reshape(x, {huge, huge}); }, {"2^48"}));
    CHECK(fails_with([&] { flatten(x, 1, 0); }, {"flatten:", "[2, 3]"}));
    CHECK(fails_with([&] { unsqueeze(x, 3); }, {"unsqueeze:", "3"}));
    CHECK(fails_with([&] { permute(x, {0, 0}); }, {"permute:", "twice"}));
    CHECK(fails_with([&] { transpose(x, 0, 2); }, {"transpose:", "2"}));
    CHECK(fails_with([&] { slice(x, 0, 0, 1, 0); }, {"slice:", "step"}));
    CHECK(fails_with([&] { narrow(x, 1, 2, huge); }, {"narrow:", "[2, 3]"}));
    CHECK(fails_with([&] { select(x, 1, -4); }, {"select:", "-4", "[2, 3]"}));
    CHECK(fails_with([&] { select(scalar(1), 0, 0); }, {"select:", "scalar"}));
    CHECK(fails_with([&] { split(x, {1, huge}, 1); }, {"split:", "add up"}));
    CHECK(fails_with([&] { split(x, 1, 2); }, {"split:", "dimension 2"}));
    CHECK(fails_with([&] { chunk(x, 0); }, {"chunk:", "positive"}));
    CHECK(fails_with([&] { cat({x, zeros({3, 2})}); }, {"cat:", "[2, 3]", "[3, 2]"}));
    CHECK(fails_with([&] { stack({x, zeros({2})}); }, {"stack:", "[2, 3]", "[2]"}));
    CHECK(fails_with([] { cat({}); }, {"cat:", "at least one"}));
}

TEST_CASE("a strided copy moves each element, in any order of the axes and at any size") {
    for (const DType dtype : {DType::u8, DType::f32, DType::f64}) {
        for (const Shape& shape : {Shape{3, 70, 67}, Shape{1500, 3, 2}, Shape{2, 5, 4099}, Shape{2, 3, 18}}) {
            const Tensor x = randint(0, 256, shape).to(dtype);
            for (const Tensor& view : {permute(x, {0, 2, 1}), permute(x, {2, 1, 0}), permute(x, {1, 0, 2}),
                                       slice(x, 2, 1, std::nullopt, 2), broadcast_to(narrow(x, 2, 0, 1), shape)}) {
                INFO(dtype, " ", view.shape(), " with strides ", view.strides());
                const Strides& steps = view.strides();
                std::vector<int> expected;
                detail::visit(dtype, [&]<class T>(T) {
                    const std::int64_t columns = view.size(2), area = view.size(1) * columns;
                    for (std::int64_t i = 0, count = view.numel(); i < count; ++i) {
                        const auto at = i / area * steps[0] + i % area / columns * steps[1] + i % columns * steps[2];
                        expected.push_back(static_cast<int>(detail::raw<T>(view)[at]));
                    }
                });
                CHECK((clone(view).to_vector<int>() == expected));
                CHECK((view.to(DType::i64).to_vector<int>() == expected));  // The elementwise loop reads it in chunks.
            }
            CHECK(equal(flip(x, 2), index_select(x, 2, shape[2] - 1 - arange(shape[2]))));
        }
    }
}

TEST_CASE("the gradient of a large part is added at its place") {
    const Tensor x = variable(zeros({3, 70, 67}));
    const Tensor seed = randn({66, 3, 70});
    const Tensor part = slice(permute(x, {2, 0, 1}), 0, 1);
    CHECK(equal(grad(part, x, {.seeds = {seed}}), cat({zeros({3, 70, 1}), permute(seed, {1, 2, 0})}, 2)));
}
