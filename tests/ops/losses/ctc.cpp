#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

/// Adds up every path through [frames, classes] that spells `target`.
Tensor loss_over_all_paths(const Tensor& log_probs, const std::vector<std::int64_t>& target, std::int64_t blank) {
    const std::int64_t frames = log_probs.size(0);
    const std::int64_t classes = log_probs.size(1);
    Tensor likelihood = scalar(0.0);
    for (std::int64_t code = 0; code < std::llround(std::pow(classes, frames)); ++code) {
        std::vector<std::int64_t> path;
        std::vector<std::int64_t> spelled;
        for (std::int64_t rest = code; std::ssize(path) < frames; rest /= classes) {
            const std::int64_t label = rest % classes;
            if (label != blank && (path.empty() || label != path.back())) spelled.push_back(label);
            path.push_back(label);
        }
        if (spelled == target) likelihood += exp(sum(gather(log_probs, 1, tensor(path, {frames, 1}))));
    }
    return -log(likelihood);
}

}  // namespace

TEST_CASE("derivatives of ctc_loss") {
    check_ops({
        {"ctc_loss",
         {sample({4, 2, 3}), tensor({{1, 1}, {2, 1}}), tensor({4, 3}), tensor({2, 1})},
         [](In in) { return ctc_loss(in[0], in[1], in[2], in[3]); }},
        {"ctc_loss, with an impossible and an empty target",
         {sample({2, 3, 2})},
         [](In in) {
             return ctc_loss(in[0], tensor({0, 0, 0}), tensor({2, 2, 2}), tensor({2, 0, 1}),
                             {.blank = 1, .reduction = Reduction::none, .zero_infinity = true});
         }},
    });
}

TEST_CASE("ctc_loss is the sum over all paths, and reads no padding") {
    const std::vector<std::vector<std::int64_t>> targets{{0, 0, 2}, {2}, {}, {0, 2}};
    const Tensor frames = tensor({5, 3, 2, 4});
    Tensor values = log_softmax(sample({5, 4, 3}), 2);
    values.set({4, 1, 0}, not_a_number);
    values.set({1, 3, 1}, -infinity);
    const Tensor x = variable(values);
    Tensors each;
    for (int i = 0; i < 4; ++i)
        each.push_back(loss_over_all_paths(narrow(select(x, 1, i), 0, 0, frames.at<int>({i})), targets[i], 1));
    const Tensor expected = stack(each);
    const Tensor slopes = grad(sum(expected), x);

    const Tensor lengths = tensor({3, 1, 0, 2});
    for (const Tensor& given : {tensor({{0, 0, 2}, {2, -1, -1}, {9, 9, 9}, {0, 2, 1}}), tensor({0, 0, 2, 2, 0, 2})}) {
        const Tensor losses = ctc_loss(x, given, frames, lengths, {.blank = 1, .reduction = Reduction::none});
        CHECK(close(losses, expected));
        CHECK(close(grad(sum(losses), x, {.create_graph = true}), slopes));
        CHECK(close(grad(sum(losses), x), slopes));
        CHECK(close(ctc_loss(x, given, frames, lengths, {.blank = 1}), mean(expected / tensor({3, 1, 1, 2}))));
    }
    CHECK(close(ctc_loss(select(x, 1, 0), tensor({0, 0, 2}), scalar(5), scalar(3), {1, Reduction::none}), each[0]));
}

TEST_CASE("ctc_loss takes long, empty and impossible sequences") {
    const Tensor x = variable(log_softmax(randn({2000, 3, 5}), 2));
    const Tensor targets = randint(1, 5, {3, 50});
    const auto losses = [&] {
        return ctc_loss(x, targets, tensor({2000, 10, 0}), tensor({50, 50, 0}), {.reduction = Reduction::none});
    };
    CHECK(std::isfinite(losses().at({0})));
    CHECK(losses().at({1}) == infinity);
    CHECK(losses().at({2}) == 0);
    // In each frame, the paths' shares add up to 1.
    CHECK(close(sum(grad(sum(losses()), x), 2), broadcast_to(tensor({-1, 0, 0}), {2000, 3}), 1e-5));
    const Tensor none = zeros({0}, DType::i64);
    CHECK(ctc_loss(zeros({0, 0, 2}), none, none, none, {.reduction = Reduction::sum}).item() == 0);
}

TEST_CASE("ctc_loss names what is wrong") {
    const auto loss = [](const Tensor& targets, int frames, int labels) {
        return [=] { ctc_loss(zeros({4, 1, 3}), targets, tensor({frames}), tensor({labels})); };
    };
    CHECK(fails_with(loss(tensor({{1}}), 5, 1), {"ctc_loss", "input_lengths", "0 to 4", "5"}));
    CHECK(fails_with(loss(tensor({{1}}), 4, 2), {"target_lengths", "2"}));
    CHECK(fails_with(loss(tensor({1, 2}), 4, 1), {"add up to 1", "2 targets"}));
    CHECK(fails_with(loss(tensor({{3}}), 4, 1), {"target 3", "3 classes"}));
    CHECK(fails_with(loss(tensor({{0}}), 4, 1), {"blank"}));
}
