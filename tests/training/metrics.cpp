#include <spool/spool.hpp>

#include "support/checks.hpp"

namespace spool::testing {

using namespace training;
using doctest::Approx;

TEST_CASE("F1 scores") {
    CHECK(f1_score(tensor({1, 1, 0, 1, 0}), tensor({1, 0, 1, 0, 0})) == Approx(0.4));
    CHECK(f1_score(tensor({{0.F, 1.F}, {2.F, 1.F}}), tensor({true, true})) == Approx(2.0 / 3));
    CHECK(f1_score(tensor({0, 0}), tensor({0, 0})) == 0);
    // Class 2 does not occur, and class 3 is only predicted.
    CHECK(macro_f1_score(tensor({0, 3, 1, 0, 0}), tensor({0, 1, 1, 0, 1})) == Approx((0.8 + 0.5 + 0) / 3));
    CHECK(fails_with([] { f1_score(tensor({0, 2}), tensor({0, 1})); }, {"macro_f1_score"}));
    CHECK(fails_with([] { f1_score(ones({2}), tensor({0, 1})); }, {"f1_score", "[2]"}));
}

TEST_CASE("the area under the ROC curve is the share of pairs in the right order") {
    manual_seed(1);
    const auto by_pairs = [](const Tensor& scores, const Tensor& is_own) {
        return mean((1 + sign(unsqueeze(scores[is_own], 1) - scores[~is_own]).to(DType::f64)) / 2).item();
    };
    const Tensor labels = randint(0, 3, {200}), logits = randn({200, 3}, DType::f64) + one_hot(labels);
    const Tensor tied = round(select(logits, 1, 1)), chances = softmax(logits, 1);
    CHECK(roc_auc_score(tied, labels == 1) == Approx(by_pairs(tied, labels == 1)));
    CHECK(roc_auc_score(unsqueeze(tied, 1), (labels == 1) * 1.0) == Approx(by_pairs(tied, labels == 1)));
    double expected = 0;
    for (int label = 0; label < 3; ++label) expected += by_pairs(select(chances, 1, label), labels == label) / 3;
    CHECK(roc_auc_score(logits, labels) == Approx(expected));
    CHECK(roc_auc_score(chances, labels) == Approx(expected));
    CHECK(std::isnan(roc_auc_score(tensor({1.0, not_a_number}), tensor({0, 1}))));
    CHECK(fails_with([&] { roc_auc_score(tied, labels); }, {"roc_auc_score", "0 and 1"}));
    CHECK(fails_with([&] { roc_auc_score(logits, labels * 0); }, {"roc_auc_score", "label 0"}));
}

}  // namespace spool::testing
