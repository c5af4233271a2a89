// Forward mode along a tape that exists already and holds only views and elementwise ops, as that of a curve fit does.
// A column of the Jacobian then costs only the ops that its own input reaches.
#pragma once

#include <optional>
#include <spool/detail/pool.hpp>
#include <spool/tensor.hpp>

namespace spool::detail {

class ColumnSweep {
public:
    /// Nothing if another kind of op, or a hook, lies between the two. `output` must outlive the sweep.
    static std::optional<ColumnSweep> between(const Tensor& variable, const Tensor& output);

    /// The output's tangent, without history. Undefined if it is zero.
    [[nodiscard]] Tensor push(Tensor direction) const;

private:
    /// Tangents are numbered: the variable's is 0, and those of a step's outputs follow each other.
    static constexpr int no_tangent = -1;

    struct Step {
        Node* node;
        bool is_view;
        int first_output;
        PoolVector<int> inputs;
    };

    [[nodiscard]] int tangent_at(const Edge& edge) const;

    const Node* variable_ = nullptr;
    PoolVector<Step> steps_;
    PoolVector<int> use_counts_{0};
    int result_ = no_tangent;
};

}  // namespace spool::detail
