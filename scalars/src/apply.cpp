#include <spool/scalars/apply.hpp>

#include "call.hpp"

namespace spool {

using namespace detail;

namespace {

/// One call, copied off its tape, so that any thread may sweep it at any time.
struct Recording {
    Recording(const TapedCall& call, Shape input)
        : outputs(call.outputs), input_shape(std::move(input)), blocks(call.memory.blocks), end(call.memory.end()) {
        const Pages& source = call.memory.entries;  // It may have no room for the indices of its last blocks.
        entries.assign(source.as<TapeEntry>(),
                       source.as<TapeEntry>() + std::min(end, source.size() / sizeof(TapeEntry)));
    }

    [[nodiscard]] Tensor pull_back(const Tensor& seeds) const {
        std::vector<double> adjoints(end);
        for (std::size_t i = 0; const double seed : seeds.to_vector<double>()) {
            const scalars::Real& y = outputs.numbers[i++];
            adjoints[index_of(y)] += flow(seed, TapeAccess::slope(y));
        }
        sweep_backward(view(), adjoints.data());
        return tensor_of(std::span(adjoints).subspan(1, input_shape.numel()), input_shape, seeds.dtype());
    }

    [[nodiscard]] Tensor push_forward(const Tensor& direction) const {
        std::vector<double> tangents(end), found;
        std::ranges::copy(direction.to_vector<double>(), tangents.begin() + 1);
        sweep_forward(view(), tangents.data());
        for (const scalars::Real& y : outputs.numbers) found.push_back(tangent_of(y, tangents.data()));
        return tensor_of(found, outputs.shape, direction.dtype());
    }

    [[nodiscard]] TapeView view() const { return {entries.data(), &blocks, end}; }

    RealOutputs outputs;
    Shape input_shape;
    TapeBlocks blocks;
    std::size_t end;
    std::vector<TapeEntry> entries;
};

/// The product of a call's Jacobian with a vector, from either side, as an op on the call's input and that vector.
struct JacobianProduct {
    std::shared_ptr<const Recording> call;
    bool forward;

    Tensor operator()(const Tensor& x, const Tensor& vector) const {
        static constexpr Definition definition =
            general_op<[](Call c) { return c.state<JacobianProduct>()(c[0], c[1]); }>("apply_backward", nullptr);
        Op op(definition, x, vector, with_state(*this));
        const auto refuse = [](const Tensor&) -> Tensor {
            fail<GraphError>("apply: has a first derivative only; scalars::hessian and hvp give second ones");
        };
        return record(op, forward ? call->push_forward(vector) : call->pull_back(vector), wrt(x, refuse, refuse),
                      wrt(vector, JacobianProduct{call, !forward}.at(x), at(x)));
    }

    [[nodiscard]] std::function<Tensor(const Tensor&)> at(const Tensor& x) const {
        return [*this, x](const Tensor& vector) { return (*this)(x, vector); };
    }
};

}  // namespace

// It has no definition, so no transform can call the function after this call has returned: `vmap` loops around it.
Tensor scalars::apply(const VectorFunction& function, const Tensor& given_x) {
    const Tensor x = as_floating(given_x);
    Op op("apply", x);
    const std::vector<double> point = x.to_vector<double>();
    if (!needs_grad(x)) {
        std::vector<Real> constants(point.begin(), point.end());
        const RealOutputs result = function(constants);
        return op.result(tensor_of(result.numbers, result.shape, x.dtype()));
    }
    const auto call =
        std::make_shared<const Recording>(TapedCall("apply", function, point, Recorded::products), x.shape());
    return record(op, tensor_of(call->outputs.numbers, call->outputs.shape, x.dtype()),
                  wrt(x, JacobianProduct{call, false}.at(x), JacobianProduct{call, true}.at(x)));
}

}  // namespace spool
