#include <spool/io/safetensors.hpp>

#include "support/checks.hpp"

namespace spool::testing {

TEST_CASE("derivatives of grids, repeats and patches") {
    check_ops({
        {"unfold", {sample({5, 2})}, [](In in) { return unfold(in[0], 0, 3, 2); }},
        {"unfold images",
         {sample({1, 2, 3, 3})},
         [](In in) { return unfold(in[0], 2, {.padding = {1, 0}, .stride = {2, 1}}); }},
        {"pixel_shuffle", {sample({4, 1, 2})}, [](In in) { return pixel_shuffle(in[0], 2); }},
        {"repeat_interleave", {sample({2, 3})}, [](In in) { return repeat_interleave(in[0], 2, 0); }},
        {"repeat_interleave by counts",
         {sample({2, 3})},
         [](In in) { return repeat_interleave(in[0], tensor({2, 0, 1}), 1); }},
        {"meshgrid", {sample({2}), sample({3})}, [](In in) { return joined(meshgrid(in, MeshIndexing::xy)); }},
    });
}

TEST_CASE("grids, repeats and patches are those of data/make_torch_values.py") {
    const NamedTensors torch = io::load_safetensors("data/torch_values.safetensors").under("op");
    const Tensor x = torch.at("x");
    CHECK(equal(unfold(x, -3, 2, 2), torch.at("windows")));
    CHECK(equal(unfold(x, {2, 3}, {{2, 1}, {1, 0}, {1, 2}}), torch.at("patches")));
    CHECK(equal(pixel_shuffle(x, 2), torch.at("pixel_shuffle")));
    CHECK(equal(repeat_interleave(x[0][0], 2), torch.at("repeat_each")));
    CHECK(equal(repeat_interleave(x[0][0], scalar(2)), torch.at("repeat_each")));
    CHECK(equal(repeat_interleave(x, tensor({2, 0, 1, 3}), 1), torch.at("repeat_by_counts")));
    const Tensors lines{x[0][0][0], select(x[0][0], 1, 1), select(select(x[0], 2, 2), 1, 2)};
    CHECK(equal(stack(meshgrid(lines, MeshIndexing::xy)), torch.at("meshgrid")));
    CHECK(equal(stack(meshgrid(lines)), transpose(torch.at("meshgrid"), 1, 2)));
}

TEST_CASE("edges and errors of grids, repeats and patches") {
    const Tensor x = ones({2, 3, 4});
    CHECK(equal(repeat_interleave(tensor({7, 8, 9}), tensor({0, 2, 0})), tensor({8, 8})));
    CHECK(repeat_interleave(x, 0, 1).shape() == Shape{2, 0, 4});
    CHECK(repeat_interleave(zeros({0}), zeros({0}, DType::i64)).empty());
    CHECK(unfold(zeros({0, 2, 3, 3}), 2).shape() == Shape{0, 8, 4});
    CHECK(pixel_shuffle(zeros({0, 8, 1, 3}), 2).shape() == Shape{0, 2, 2, 6});
    CHECK(meshgrid({scalar(1), arange(3)})[0].shape() == Shape{1, 3});
    CHECK(fails_with([&] { repeat_interleave(x, -1); }, {"repeat_interleave", "-1"}));
    CHECK(fails_with([&] { repeat_interleave(x, tensor({1, -2}), 0); }, {"repeat_interleave", "negative"}));
    CHECK(fails_with([&] { repeat_interleave(x, tensor({1, 2}), 1); }, {"repeat_interleave", "3", "[2]"}));
    CHECK(fails_with([&] { meshgrid({x}); }, {"meshgrid", "[2, 3, 4]"}));
    CHECK(fails_with([&] { unfold(x, 1, 4, 1); }, {"unfold", "does not fit"}));
    CHECK(fails_with([&] { unfold(x, 1, 2, 0); }, {"unfold", "positive"}));
    CHECK(fails_with([&] { unfold(x, 2, {.dilation = 3}); }, {"unfold", "does not fit"}));
    CHECK(fails_with([&] { unfold(x, {1, 1, 1}); }, {"unfold", "[1, 1, 1]"}));
    CHECK(fails_with([&] { pixel_shuffle(x, 2); }, {"pixel_shuffle", "[2, 3, 4]"}));
}

}  // namespace spool::testing
