// Forward mode. A tangent rides on its tensor's node, so `detach()` and `NoGrad` drop it as they drop a history. While
// a level lives, each op that is recorded gets its outputs' tangents at once. Unless `nesting.keeps_tape`, its node
// then lets go of all else, so no tape grows.
#pragma once

#include <spool/detail/definition.hpp>
#include <spool/detail/watcher.hpp>

namespace spool::detail {

/// The tangents of one `jvp`. Those of a level are plain values to the levels around it, which keeps them apart.
class TangentLevel final : Watcher {
public:
    /// Thrown where the level cannot go on: an op has no forward rule or ran on another thread, or the function needs
    /// the tape that was dropped.
    struct Refused : GraphError {
        Refused(const TangentLevel* source, const std::string& reason) : GraphError(reason), level(source) {}
        const TangentLevel* level;
    };

    TangentLevel();
    ~TangentLevel() override;

    static bool is_active();

    /// `x` with a tangent, on a node of its own.
    Tensor seed(const Tensor& x, Tensor tangent);
    /// Undefined if it is zero.
    [[nodiscard]] Tensor tangent_of(const Tensor& x) const { return tangent_at(TensorAccess::edge(x)); }

    /// The tangent of an elementwise op's output, from those of its inputs, which it spends. The op's Jacobians are
    /// diagonal, and so are their own transposes.
    static Tensor by_backward_rule(Node& node, std::span<Tensor> tangents);

private:
    void on_recorded(const OpEvent& op, Node& node) override;
    void on_tape_use(TapeUse use) override;

    [[nodiscard]] Tensor* find_tangent(const Edge& edge) const;
    [[nodiscard]] Tensor tangent_at(const Edge& edge) const;
    void set_tangent(Node& node, std::uint32_t output, Tensor tangent);
    void push_through(const OpEvent& op, Node& node);
    [[nodiscard]] Tensors by_rule(const OpEvent& op, Node& node, Tensors& tangents) const;
    [[nodiscard]] Tensors by_linearity(const OpEvent& op) const;
    static Tensors by_transposing(Node& node, const Tensors& tangents, const Tensors& outputs);

    std::uint64_t id_;
    TangentLevel* outer_;
    PoolVector<std::uint64_t> own_batches_;  // Of the numbers of the nodes that it has seen recorded.
    std::vector<Ref<Node>> on_tape_;  // Their tangents' histories lead back to them, so the level must part the two.
};

/// Forward mode along a tape that exists already and holds only views and elementwise ops, as that of a curve fit does.
/// A column of the Jacobian then costs only the ops that its own input reaches. The sweep gives the output's tangent
/// without history, undefined if it is zero, and `output` must outlive it. Empty if another op or a hook is between.
std::function<Tensor(Tensor)> column_sweep(const Tensor& variable, const Tensor& output);

/// A seed for a backward pass whose result is only wanted as a linear map. No part of it is zero, and no parts cancel,
/// so an output that has no derivative throws.
Tensor generic_seed(const Tensor& output);

}  // namespace spool::detail
