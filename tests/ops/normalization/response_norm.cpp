#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

TEST_CASE("local_response_norm passes the table of ops") {
    manual_seed(1);
    check_ops({{"local_response_norm", {sample({2, 4, 2})}, [](In v) {
                    return local_response_norm(v[0], 3, {.alpha = 0.7});
                }}});
}

TEST_CASE("local_response_norm's window reaches further down than up, and is cut at the ends") {
    const Tensor x = tensor({1.0, 2.0, 3.0}, {1, 3});
    const auto divisors = [&](std::int64_t size) {
        return flatten(x / local_response_norm(x, size, {.alpha = static_cast<double>(size), .beta = 1, .k = 0.5}));
    };
    CHECK(close(divisors(2), tensor({1.5, 5.5, 13.5})));
    CHECK(close(divisors(3), tensor({5.5, 14.5, 13.5})));
    CHECK(close(divisors(1'000'000'000), tensor({14.5, 14.5, 14.5})));
    CHECK(local_response_norm(zeros({0, 3, 2}), 2).shape() == Shape{0, 3, 2});
    CHECK(fails_with([&] { local_response_norm(x, 0); }, {"local_response_norm", "positive"}));
    CHECK(fails_with([] { local_response_norm(zeros({3}), 2); }, {"local_response_norm", "[3]"}));
}
