#include <sstream>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {
std::string printed(const Tensor& x) { return (std::ostringstream() << x).str(); }
}  // namespace

TEST_CASE("factories give their values and types") {
    CHECK(tensor({1, 2}).dtype() == DType::i64);
    CHECK(tensor({true}).dtype() == DType::boolean);
    CHECK(tensor(std::vector<std::uint8_t>{1}).dtype() == DType::u8);
    CHECK(arange(5, 0, -2).to_vector<int>() == std::vector{5, 3, 1});
    CHECK(arange(0, 1, 0.25).to_vector<float>() == std::vector{0.F, 0.25F, 0.5F, 0.75F});
    CHECK(linspace(1, 2, 3).to_vector<float>() == std::vector{1.F, 1.5F, 2.F});
    CHECK(eye(2, 3).to_vector<int>() == std::vector{1, 0, 0, 0, 1, 0});
    CHECK(full({2}, INT64_MAX, DType::i64).at<std::int64_t>({-1}) == INT64_MAX);
    CHECK(zeros({3, 0}).empty());
}

TEST_CASE("a vector or a buffer is taken over without a copy") {
    std::vector<float> values(6, 1);
    const float* const place = values.data();
    const Tensor owner = from_vector(std::move(values), {2, 3});
    CHECK(owner.data<float>().data() == place);

    double buffer[] = {1, 2};
    int releases = 0;
    Tensor view = select(from_buffer(buffer, {2}, [&] { ++releases; }), 0, 1);
    CHECK(releases == 0);
    CHECK(view.item() == 2);
    view = Tensor();
    CHECK(releases == 1);
}

TEST_CASE("a write copies shared storage once, and then works in place") {
    const Tensor original = zeros({4});
    Tensor copy = original;
    const auto copies = memory_stats().copies_on_write;
    copy.set({0}, 1);
    copy.set({1}, 2);
    CHECK(memory_stats().copies_on_write == copies + 1);
    CHECK(sum(original).item() == 0);

    Tensor repeated = broadcast_to(scalar(1.F), {3});
    repeated.set({0}, 5);
    CHECK(repeated.to_vector<int>() == std::vector{5, 1, 1});
}

TEST_CASE("printing abbreviates, and shows the gradient state") {
    const Tensor x = variable(tensor({1.5F, 2.F}));
    CHECK(printed(x) == "tensor([1.5, 2], shape=[2], f32, requires_grad)");
    CHECK(printed(sum(x)) == "tensor(3.5, shape=[], f32, grad_fn=sum)");
    CHECK(printed(arange(2000)) == "tensor([0, 1, 2, ..., 1997, 1998, 1999], shape=[2000], i64)");
    CHECK(printed(broadcast_to(scalar(1), Shape::filled(40, 2))).size() < 100'000);
}

TEST_CASE("sizes past the limits are refused before anything is allocated") {
    const auto allocated = memory_stats().allocated_bytes;
    CHECK_THROWS_AS(zeros({-1}), ShapeError);
    CHECK_THROWS_AS(zeros(Shape::filled(max_rank + 1, 1)), ShapeError);
    CHECK_THROWS_AS(zeros({1LL << 32, 1LL << 32}), ShapeError);
    CHECK_THROWS_AS(zeros({1LL << 62, 4, 0}), ShapeError);
    CHECK(memory_stats().allocated_bytes == allocated);
    CHECK_THROWS_AS(arange(0, 1e300, 1), Error);
}

TEST_CASE("a bad read names its cause") {
    const Tensor x = transpose(ones({2, 3}));
    CHECK(fails_with([&] { (void)x.item(); }, {"item", "[3, 2]"}));
    CHECK(fails_with([&] { (void)x.at({3, 0}); }, {"at", "3"}));
    CHECK(fails_with([&] { (void)x.data<float>(); }, {"strided"}));
    CHECK(fails_with([&] { (void)x.data<double>(); }, {"f32", "f64"}));
    CHECK(fails_with([] { (void)Tensor().shape(); }, {"undefined"}));
    CHECK(fails_with([] { tensor({1, 2, 3}, {2, 2}); }, {"3", "[2, 2]"}));
}

TEST_CASE("a million f32 values of 0.1 sum to 100000") {
    CHECK(sum(full({1'000'000}, 0.1)).item() == doctest::Approx(100000).epsilon(1e-6));
    CHECK(sum(full({1'000'000, 2}, 0.1), 0).at({1}) == doctest::Approx(100000).epsilon(1e-6));
}

TEST_CASE("a zero-centred ramp sums to the same bits on 1, 2 and 7 threads") {
    const Tensor ramp = (arange(4'096'000, DType::f32) - 2'048'000) * 0.37;
    check_reproducible([&] { return sum(ramp); });
}

TEST_CASE("arange never reaches its end") {
    CHECK(arange(1.0, 1.3, 0.1, DType::f64).numel() == 3);
    CHECK(arange(0.F, 0.3F, 0.1F).numel() == 3);
    for (int tenths = 1; tenths < 60; ++tenths) {
        for (const double sign : {1.0, -1.0}) {
            const double end = sign * (7 + tenths) / 10;
            CHECK(arange(sign * 0.7, end, sign * 0.1).numel() == tenths);
            CHECK(sign * arange(sign * 0.7, end, sign * 0.1, DType::f64).at({-1}) < sign * end);
        }
    }
    CHECK(arange(0.0, 1.01, 0.5).numel() == 3);
}
