// The rotary embedding, against products of complex numbers.
#include <complex>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

TEST_CASE("rotary_embedding has its derivatives") {
    const Tensor x = sample({2, 3, 4});
    check_ops({
        {"rotary_embedding", {x, tensor({0, 5, 2})}, [](In v) { return rotary_embedding(v[0], v[1]); }},
        {"interleaved", {x, sample({2, 1})}, [](In v) { return rotary_embedding(v[0], v[1], {.interleaved = true}); }},
        {"frequencies",
         {x, sample({2})},
         [](In v) { return rotary_embedding(v[0], arange(3), {.frequencies = v[1]}); }},
    });
}

TEST_CASE("rotary_embedding turns each pair, also at a far position in f32") {
    const Tensor x = sample({3, 6});
    const std::vector<std::int64_t> positions{0, 7, 1'000'003};
    for (const bool interleaved : {false, true}) {
        const Tensor y =
            rotary_embedding(x.to(DType::f32), tensor(positions), {.base = 50, .interleaved = interleaved});
        CHECK(y.dtype() == DType::f32);
        for (int step = 0; step < 3; ++step) {
            for (int pair = 0; pair < 3; ++pair) {
                const auto number_in = [&](const Tensor& z) {
                    return interleaved ? std::complex(z.at({step, 2 * pair}), z.at({step, 2 * pair + 1}))
                                       : std::complex(z.at({step, pair}), z.at({step, pair + 3}));
                };
                const double angle = static_cast<double>(positions[step]) * std::pow(50, -pair / 3.0);
                CHECK(std::abs(number_in(y) - number_in(x) * std::polar(1.0, angle)) < 1e-6);
            }
        }
    }
    CHECK(rotary_embedding(zeros({0, 4}), arange(0)).shape() == Shape{0, 4});
}

TEST_CASE("rotary_embedding names what does not fit") {
    CHECK(fails_with([] { rotary_embedding(ones({2, 3}), arange(2)); }, {"even", "[2, 3]"}));
    CHECK(fails_with([] { rotary_embedding(ones({2, 4}), arange(3)); }, {"positions of [3]"}));
    CHECK(fails_with([] { rotary_embedding(ones({2, 4}), arange(2), {.base = 0}); }, {"base"}));
    CHECK(fails_with([] { rotary_embedding(ones({2, 4}), arange(2), {.frequencies = ones({4})}); }, {"[2], not [4]"}));
}
