#include <sstream>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

TEST_CASE("nested braces give a tensor its shape") {
    CHECK(equal(tensor({{0., 1., 2.}, {3., 4., 5.}}), counting({2, 3})));
    CHECK(equal(tensor({{{0}, {1}}, {{2}, {3}}}), counting({2, 2, 1})));
    CHECK(equal(tensor({{{{0.f, 1.f}}}}), counting({1, 1, 1, 2})));
    CHECK(tensor({{true}}).dtype() == DType::boolean);
    CHECK(tensor<float>({{1, 2}, {3, 4}}).dtype() == DType::f32);
    CHECK(tensor<float>({}).shape() == Shape{0});
    CHECK(fails_with([] { tensor({{1, 2}, {3}}); }, {"tensor", "dimension 1", "2 and 1"}));
}

TEST_CASE("long rows wrap when printed") {
    std::ostringstream out;
    out << reshape(arange(100, 132), {2, 16});
    CHECK(out.str() ==
          "tensor([[100, 101, 102, 103, 104, 105, 106, 107, 108, 109, 110, 111, 112, 113,\n"
          "         114, 115],\n"
          "        [116, 117, 118, 119, 120, 121, 122, 123, 124, 125, 126, 127, 128, 129,\n"
          "         130, 131]], shape=[2, 16], i64)");
}
