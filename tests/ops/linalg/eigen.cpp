#include <spool/eigen.hpp>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

template <class Argument>
concept Mappable = requires { as_eigen<float>(std::declval<Argument>()); };

static_assert(Mappable<Tensor&> && Mappable<const Tensor&> && !Mappable<Tensor> && !Mappable<const Tensor>);

}  // namespace

TEST_CASE("as_eigen maps any layout in place") {
    const Tensor a = reshape(arange(6, DType::f64), {2, 3});
    CHECK(as_eigen<double>(a).data() == a.data<double>().data());
    CHECK(as_eigen<double>(a)(1, 0) == 3);
    const Tensor column = select(a, 1, 1);
    CHECK(as_eigen<double>(column).cols() == 1);
    CHECK(as_eigen<double>(column)(1, 0) == 4);
    for (const Tensor& view : {transpose(a), strided(a), broadcast_to(column, {3, 2}), slice(a, 0, 0, 0),
                               broadcast_to(unsqueeze(column, 1), {2, 3})}) {
        CHECK(equal(from_eigen(as_eigen<double>(view)), view));
    }
    const Tensor number = scalar(7);
    CHECK(as_eigen<std::int64_t>(number).value() == 7);
}

TEST_CASE("products of broadcast maps are right") {
    manual_seed(1);
    const Tensor a = broadcast_to(sample({30}), {30, 30});
    const Tensor b = broadcast_to(sample({30, 1}), {30, 30});
    CHECK(close(from_eigen(as_eigen<double>(a) * as_eigen<double>(b)), matmul(a, b)));
}

TEST_CASE("from_eigen copies matrices, vectors and expressions") {
    Eigen::Matrix2f a{{1, 2}, {3, 4}};
    const Tensor copy = from_eigen(a);
    CHECK(equal(from_eigen(a.col(1)), tensor({2.f, 4.f})));
    CHECK(equal(from_eigen(a.row(1)), tensor({3.f, 4.f})));
    CHECK(equal(from_eigen(a.array() > 2), copy > 2));
    CHECK(from_eigen(Eigen::MatrixXd::Ones(3, 1)).shape() == Shape{3, 1});
    CHECK(from_eigen(Eigen::Vector2i(1, 2)).dtype() == DType::i64);
    a.setZero();
    CHECK(copy.dtype() == DType::f32);
    CHECK(equal(copy, tensor({1.f, 2.f, 3.f, 4.f}, {2, 2})));
}

TEST_CASE("as_eigen names what does not fit") {
    const Tensor cube = zeros({2, 2, 2});
    const Tensor floats = zeros({2});
    CHECK(fails_with([&] { as_eigen<float>(cube); }, {"as_eigen", "[2, 2, 2]"}));
    CHECK(fails_with([&] { as_eigen<double>(floats); }, {"as_eigen", "f32", "f64"}));
}
