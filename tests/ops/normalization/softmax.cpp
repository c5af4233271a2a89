// Softmax along rows and down columns.
#include <cmath>

#include "support/checks.hpp"

using namespace spool;
using namespace spool::testing;

namespace {

Tensor with_gradient(const std::function<Tensor(const Tensor&)>& op, const Tensor& at) {
    const Tensor x = variable(at);
    const Tensor y = op(x);
    return joined({y, grad(y, {x}, {.seeds = {cos(at.to(DType::f64)).to(y.dtype())}})[0]});
}

}  // namespace

TEST_CASE("softmax has its derivatives") {
    for (const int dim : {0, 1, -1}) {
        check_ops({
            {"softmax", {sample({2, 3, 4})}, [dim](In in) { return softmax(in[0], dim); }},
            {"log_softmax", {sample({2, 3, 4})}, [dim](In in) { return log_softmax(in[0], dim); }},
            {"softmin", {sample({2, 3})}, [dim](In in) { return softmin(in[0], dim); }},
        });
    }
}

TEST_CASE("softmax matches its formula at awkward sizes on each instruction set") {
    for (const Shape& shape : {Shape{1, 1}, Shape{3, 17}, Shape{33, 5}, Shape{2, 1030}, Shape{2, 7, 19}}) {
        for (const DType dtype : {DType::f32, DType::f64}) {
            const Tensor x = sample(shape, -9, 9).to(dtype);
            const double tolerance = dtype == DType::f32 ? 3e-6 : 1e-14;
            for (const int dim : {0, 1}) {
                const auto plain = [dim](const Tensor& v) { return exp(v) / sum(exp(v), dim, keepdim); };
                const Tensor expected = with_gradient(plain, x.to(DType::f64));
                const Tensor logs = with_gradient([&](const Tensor& v) { return log(plain(v)); }, x.to(DType::f64));
                on_each_instruction_set([&] {
                    CHECK(close(with_gradient([dim](const Tensor& v) { return softmax(v, dim); }, x), expected,
                                tolerance));
                    CHECK(close(with_gradient([dim](const Tensor& v) { return log_softmax(v, dim); }, x), logs,
                                tolerance));
                });
            }
        }
    }
}

TEST_CASE("softmax of scores that are huge, hidden or not numbers") {
    const double nan = std::nan("");
    const Tensor scores = tensor({1e30, 1e30, -infinity, 0.0, -infinity, -infinity, nan, 0.0, infinity, 0.0}, {5, 2});
    const Tensor expected = tensor({0.5, 0.5, 0.0, 1.0, 0.0, 0.0, nan, nan, nan, nan}, {5, 2});
    on_each_instruction_set([&] {
        CHECK(close(softmax(scores.to(DType::f32), 1), expected));
        CHECK(close(softmax(transpose(scores), 0), transpose(expected)));
    });
    const Tensor hidden = variable(full({3}, -infinity));
    CHECK(equal(grad(sum(softmax(hidden, 0) * arange(3)), {hidden})[0], zeros({3})));
    CHECK(close(log_softmax(tensor({1e30F, 1e30F}), 0), full({2}, -std::log(2)), 1e-7));
}

TEST_CASE("a million equal scores each get a millionth") {
    const Tensor scores = cat({ones({1, 2}), zeros({999999, 2})});
    CHECK(close(sum(softmax(scores, 0), 0), ones({2}), 1e-6));
    CHECK(close(sum(softmax(transpose(scores), 1), 1), ones({2}), 1e-6));
}

TEST_CASE("softmax takes scalars and empty tensors, and leaves a shared input as it was") {
    CHECK(softmax(scalar(3.0), -1).item() == 1);
    CHECK(softmax(zeros({3, 0}), 1).shape() == Shape{3, 0});
    const Tensor x = tensor({1.0, 1.0});
    CHECK(equal(softmax(x, 0), x / 2));
    CHECK(fails_with([] { softmax(ones({2, 3}), 2); }, {"softmax", "[2, 3]"}));
    CHECK(fails_with([] { log_softmax(arange(3), 0); }, {"log_softmax", "i64"}));
}

TEST_CASE("softmax is reproducible") {
    const Tensor x = sample({301, 251}).to(DType::f32);
    check_reproducible([&] {
        return with_gradient([](const Tensor& v) { return softmax(v, 0) + log_softmax(v, 1) + softmax(v, 1); }, x);
    });
}
