#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

TEST_CASE("derivatives of ragged batches") {
    const auto inputs = [](int gates) {
        return Tensors{sample({3, 2, 1}), sample({2, 1}), sample({gates, 1}), sample({gates, 1}), tensor({3, 1})};
    };
    check_ops({
        {"lstm with lengths", inputs(4),
         [](In in) {
             const auto [output, h, c] = lstm(in[0], in[1], in[1], {in[2], in[3]}, {.lengths = in[4]});
             return joined({output, h, c});
         },
         "the kernel takes one set of weights"},
        {"gru with lengths", inputs(3),
         [](In in) {
             const auto [output, h] = gru(in[0], in[1], {in[2], in[3]}, {.reverse = true, .lengths = in[4]});
             return joined({output, h});
         },
         "the kernel takes one set of weights"},
        {"pad_sequence", {sample({1, 2}), sample({3, 2})}, [](In in) { return pad_sequence(in, false, 7); }},
    });
}

TEST_CASE("pad_sequence fills up the ends") {
    const Tensor tokens = pad_sequence({tensor({1, 2}), tensor({3})}, true, -100);
    CHECK(tokens.dtype() == DType::i64);
    CHECK(equal(tokens, tensor({{1, 2}, {3, -100}})));
    CHECK(equal(pad_sequence({tensor({1, 2}), tensor({3})}), tensor({{1, 3}, {2, 0}})));
    CHECK(fails_with([] { pad_sequence({ones({2, 3}), ones({2, 4})}); }, {"pad_sequence", "[2, 3]", "[2, 4]"}));
    CHECK(fails_with([] { pad_sequence({}); }, {"at least one"}));
}
