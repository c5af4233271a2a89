#include <algorithm>
#include <spool/detail/fail.hpp>
#include <spool/detail/storage.hpp>
#include <spool/detail/subgraph.hpp>
#include <spool/recompute.hpp>
#include <spool/record.hpp>
#include <string_view>

#include "replay.hpp"

namespace spool::detail {
namespace {

using Tensors = std::vector<Tensor>;
using Call = std::function<Tensors()>;

std::size_t hash_of(const Tensor& x) {
    const Tensor values = packed(x);
    return std::hash<std::string_view>()({raw<char>(values), static_cast<std::size_t>(values.nbytes())});
}

/// A write to a tensor that is shared makes another array, so the same array means the same values.
bool same_values(const Tensor& a, const Tensor& b) {
    return TensorAccess::array_ref(a) == TensorAccess::array_ref(b) || hash_of(a) == hash_of(b);
}

bool same_place(const Tensor& a, const Tensor& b) { return TensorAccess::edge(a) == TensorAccess::edge(b); }

/// What tells one pass from another.
struct Trace {
    Tensors boundary;
    Tensors leaves;
    std::vector<std::size_t> output_hashes;
};

struct Pass {
    explicit Pass(const Call& call) {
        const GradMode recording(true);
        const Subgraph subgraph;
        results = call();
        for (const Tensor& result : results) {
            if (!result.requires_grad()) continue;
            differentiable.push_back(result);
            trace.output_hashes.push_back(hash_of(result));
        }
        trace.boundary = subgraph.boundary_of(differentiable);
        trace.leaves = subgraph.leaves_read();
    }

    Tensors results;
    Tensors differentiable;
    Trace trace;
};

/// Its inputs are the boundary, and its outputs those results that have a history.
class Recomputation final : public BackwardOp {
public:
    Recomputation(Call call, const Generator& generator, Trace first)
        : call_(std::move(call)), generator_(generator), first_(std::move(first)) {}

    void backward(BackwardContext& context) override {
        const Tensors replayed = replay();
        Tensors outputs;
        Tensors seeds;
        for (std::size_t k = 0; k < replayed.size(); ++k) {
            if (!context.has_output_grad(k)) continue;
            outputs.push_back(replayed[k]);
            seeds.push_back(context.output_grad(k));
        }
        Tensors wanted;
        for (std::size_t i = 0; i < first_.boundary.size(); ++i) {
            if (context.needs_grad(i)) wanted.push_back(first_.boundary[i]);
        }
        Tensors gradients = grad_at_boundary(outputs, seeds, wanted);
        for (std::size_t i = 0, next = 0; i < first_.boundary.size(); ++i) {
            if (context.needs_grad(i)) context.set_input_grad(i, std::move(gradients[next++]));
        }
    }

private:
    [[nodiscard]] Tensors replay() const {
        const Replay replaying(generator_);
        Pass pass(call_);
        const auto require = [](bool same, std::string_view difference) {
            if (same) return;
            fail<GraphError>("recompute: the replay ", difference,
                             "; an input, a captured value or the mode has changed since the first pass");
        };
        require(std::ranges::equal(pass.trace.boundary, first_.boundary, same_place), "reaches other tensors");
        require(std::ranges::equal(pass.trace.leaves, first_.leaves, same_values), "reads other values");
        require(pass.trace.output_hashes == first_.output_hashes, "gives another result");
        return std::move(pass.differentiable);
    }

    Call call_;
    Generator generator_;
    Trace first_;
};

}  // namespace

// It opens no scope, so observers see the function's own ops as they would without it.
Tensors recompute_call(Call call) {
    if (!grad_enabled()) return call();
    const Generator generator = default_generator();
    Pass pass(call);
    if (pass.trace.boundary.empty()) return std::move(pass.results);

    std::vector<const Tensor*> inputs;
    for (const Tensor& input : pass.trace.boundary) inputs.push_back(&input);
    attach({.name = "recompute", .order = Order::any}, pass.differentiable, inputs,
           std::make_unique<Recomputation>(std::move(call), generator, pass.trace));
    auto attached = pass.differentiable.begin();
    for (Tensor& result : pass.results) {
        if (result.requires_grad()) result = *attached++;
    }
    return std::move(pass.results);
}

}  // namespace spool::detail
