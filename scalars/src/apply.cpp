#include <bit>
#include <spool/detail/op.hpp>
#include <spool/detail/promote.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/visit.hpp>
#include <spool/scalars/apply.hpp>

#include "recording.hpp"

namespace spool {

using namespace detail;

namespace {

std::vector<double> numbers_of(const Tensor& x) {
    const Tensor dense = packed(x);
    return visit_float(x.dtype(),
                       [&]<class T>(T) { return std::vector<double>(raw<T>(dense), raw<T>(dense) + dense.numel()); });
}

template <class Numbers>
Tensor tensor_of(const Numbers& numbers, const Shape& shape, DType dtype) {
    const Tensor result = allocate(shape, dtype);
    visit_float(dtype, [&]<class T>(T) {
        std::ranges::transform(numbers, raw_mut<T>(result), [](const auto& x) { return static_cast<T>(x); });
    });
    return result;
}

using SharedFunction = std::shared_ptr<const scalars::VectorFunction>;

/// The product of the function's Jacobian at a point with a vector, from either side, as an op on those two.
struct JacobianProduct {
    SharedFunction function;
    std::shared_ptr<const Recording> call;
    bool forward;

    Tensor operator()(const std::vector<Tensor>& inputs) const {
        const Tensor &x = inputs[0], &vector = inputs[1];
        static constexpr Definition definition =
            general_op<[](Call c) { return c.state<JacobianProduct>()(c.inputs()); }>("apply_backward", nullptr);
        Op op(definition, x, vector, with_state(*this));
        const std::vector<double> point = numbers_of(x), given = numbers_of(vector);
        // Under `vmap`, the point may be another sample's.
        const auto bits = [](double number) { return std::bit_cast<std::uint64_t>(number); };
        const auto here = std::ranges::equal(point, call->inputs(), {}, bits, bits)
                              ? call
                              : std::make_shared<const Recording>("apply", *function, point);
        if (here->shape() != call->shape()) op.fail("the function gave ", call->shape(), ", and then ", here->shape());

        const Tensor product = forward ? tensor_of(here->push_forward(given), here->shape(), x.dtype())
                                       : tensor_of(here->pull_back(given), x.shape(), x.dtype());
        const auto refuse = [](const Tensor&) -> Tensor {
            fail<GraphError>("apply: has a first derivative only; scalars::hessian and hvp give second ones");
        };
        return record(op, product, wrt(x, refuse, refuse),
                      wrt(vector, JacobianProduct{function, here, !forward}.at(x),
                          JacobianProduct{function, here, forward}.at(x)));
    }

    [[nodiscard]] std::function<Tensor(const Tensor&)> at(const Tensor& x) const {
        return [*this, x](const Tensor& vector) { return (*this)({x, vector}); };
    }
};

struct Application {
    SharedFunction function;

    Tensor operator()(const std::vector<Tensor>& inputs) const {
        const Tensor& x = inputs[0];
        static constexpr Definition definition =
            general_op<[](Call c) { return c.state<Application>()(c.inputs()); }>("apply", nullptr);
        Op op(definition, x, with_state(*this));
        const std::vector<double> point = numbers_of(x);
        if (!needs_grad(x)) {
            std::vector<scalars::Real> constants(point.begin(), point.end());
            const RealOutputs result = (*function)(constants);
            return op.result(tensor_of(result.numbers, result.shape, x.dtype()));
        }
        const auto call = std::make_shared<const Recording>("apply", *function, point);
        return record(
            op, tensor_of(call->outputs(), call->shape(), x.dtype()),
            wrt(x, JacobianProduct{function, call, false}.at(x), JacobianProduct{function, call, true}.at(x)));
    }
};

}  // namespace

Tensor scalars::apply(VectorFunction function, const Tensor& x) {
    return Application{std::make_shared<const VectorFunction>(std::move(function))}({as_floating(x)});
}

}  // namespace spool
