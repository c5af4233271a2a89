#include "vmap/program.hpp"

#include <spool/basic_ops.hpp>
#include <spool/detail/fail.hpp>
#include <spool/ops/slices.hpp>
#include <spool/ops/views.hpp>

#include "vmap/rules.hpp"

namespace spool::detail {

Tensor repeated(const Tensor& x, std::int64_t size) {
    Shape shape = x.shape();
    shape.insert(0, size);
    return broadcast_to(x, shape);
}

Tensor shaped(Tensor x, const Shape& shape) { return x.shape() == shape ? std::move(x) : reshape(std::move(x), shape); }

Tensor moved_dim(const Tensor& x, std::int64_t from, std::int64_t to) {
    if (from == to) return x;
    Dims order;
    for (std::int64_t dim = 0; dim < x.dim(); ++dim) {
        if (dim != from) order.push_back(dim);
    }
    order.insert(to, from);
    return permute(x, order);
}

void refuse_varying_shape(std::string_view op) {
    fail<ShapeError>("vmap: the shape that ", op,
                     " gives depends on a mapped value; keep the shape and mask with where(), or write a loop");
}

Tensors loop_over(std::int64_t size, std::string_view cause, const std::function<Tensors(std::int64_t)>& one) {
    OpScope scope(text("vmap loop: ", cause));
    std::vector<Tensors> parts;
    for (std::int64_t sample = 0; sample < size; ++sample) {
        Tensors results = one(sample);
        if (sample == 0) parts.resize(results.size());
        if (results.size() != parts.size()) refuse_varying_shape(cause);
        for (std::size_t k = 0; k < results.size(); ++k) {
            if (sample > 0 && results[k].shape() != parts[k][0].shape()) refuse_varying_shape(cause);
            parts[k].push_back(std::move(results[k]));
        }
    }
    Tensors stacked;
    for (const Tensors& part : parts) stacked.push_back(stack(part));
    return scope.results(std::move(stacked));
}

Tensors in_chunks(std::int64_t size, std::int64_t chunk,
                  const std::function<Tensors(std::int64_t, std::int64_t)>& part) {
    if (chunk >= size) return part(0, size);
    std::vector<Tensors> parts;
    for (std::int64_t first = 0; first < size; first += chunk) {
        Tensors results = part(first, std::min(chunk, size - first));
        parts.resize(results.size());
        for (std::size_t k = 0; k < results.size(); ++k) parts[k].push_back(std::move(results[k]));
    }
    Tensors joined;
    for (Tensors& each : parts) joined.push_back(cat(std::exchange(each, {})));
    return joined;
}

Tensors run(const Program& program, Tensors mapped_inputs, std::int64_t size, const Basis& basis) {
    PoolVector<Tensor> values(program.value_count);
    std::ranges::move(mapped_inputs, values.begin());
    PoolVector<int> uses(program.value_count);  // A value goes with its last use.
    const auto count = [&](const PoolVector<Use>& list) {
        for (const Use& use : list) {
            if (use.value != unmapped) ++uses[use.value];
        }
    };
    for (const Step& step : program.steps) count(step.inputs);
    count(program.results);
    const auto take = [&](const Use& use, const Tensor& in_sample) {
        Tensor x = use.value == unmapped   ? in_sample
                   : --uses[use.value] > 0 ? values[use.value]
                                           : std::move(values[use.value]);
        if (!use.keeps_history) TensorAccess::edge(x) = {};
        return x;
    };

    OpEvent call;
    for (const Step& step : program.steps) {
        call.name = step.call.name;
        call.attributes = step.call.attributes;
        call.details = step.call.details;
        call.inputs.resize(step.inputs.size());
        for (std::size_t i = 0; i < step.inputs.size(); ++i) call.inputs[i] = take(step.inputs[i], step.call.inputs[i]);
        BatchedCall batch{step, size, call, basis};
        std::ranges::move(run_batched(batch), values.begin() + step.first_output);
    }
    Tensors results;
    for (std::size_t k = 0; k < program.results.size(); ++k) {
        Tensor result = take(program.results[k], program.sample_results[k]);
        Shape shape = program.sample_results[k].shape();
        shape.insert(0, size);
        results.push_back(program.results[k].value == unmapped ? repeated(result, size)
                                                               : shaped(std::move(result), shape));
    }
    return results;
}

}  // namespace spool::detail
