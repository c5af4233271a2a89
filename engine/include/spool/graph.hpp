// Handles into the tape: a leaf's gradient cell, the op that made a tensor, and hooks on gradients.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <spool/tensor.hpp>
#include <string_view>
#include <vector>

namespace spool {

/// Where a leaf's gradient collects. It holds a detached value of the leaf's shape and type, and locks for each call.
class GradCell {
public:
    [[nodiscard]] bool has_grad() const;
    /// Throws `GraphError` if the cell is empty.
    [[nodiscard]] Tensor grad() const;
    /// These two cast to the leaf's type, and throw `ShapeError` for another shape.
    void set(const Tensor& gradient) const;
    void accumulate(const Tensor& gradient) const;
    /// In place, unless something shares the gradient. The factor must be finite. An empty cell stays empty.
    void scale(double factor) const;
    /// Empties the cell, and returns what it held: undefined if nothing.
    [[nodiscard]] Tensor take() const;
    void zero() const;

    friend bool operator==(const GradCell&, const GradCell&) = default;

private:
    friend class Tensor;
    friend class GraphNode;
    explicit GradCell(detail::Ref<detail::Node> cell) : cell_(std::move(cell)) {}

    detail::Ref<detail::Node> cell_;
};

/// A recorded op, or a leaf among an op's inputs. An empty handle converts to false, and reading it throws.
class GraphNode {
public:
    GraphNode() = default;

    explicit operator bool() const { return static_cast<bool>(node_); }
    /// The op's name, or "leaf".
    [[nodiscard]] std::string_view name() const;
    /// Unique, and greater than that of each input.
    [[nodiscard]] std::uint64_t number() const;
    [[nodiscard]] bool is_leaf() const;
    /// The cell of a leaf.
    [[nodiscard]] GradCell cell() const;
    /// One for each input: empty where that input needs no gradient.
    [[nodiscard]] std::vector<GraphNode> inputs() const;
    [[nodiscard]] std::vector<Shape> output_shapes() const;

    friend bool operator==(const GraphNode&, const GraphNode&) = default;

private:
    friend class Tensor;
    explicit GraphNode(detail::Ref<detail::Node> node) : node_(std::move(node)) {}
    [[nodiscard]] const detail::Node& node() const;

    detail::Ref<detail::Node> node_;
};

/// Removes a hook when asked. Dropping the handle leaves the hook in place.
class HookHandle {
public:
    HookHandle() = default;
    explicit HookHandle(std::function<void()> remover) : remover_(std::move(remover)) {}

    void remove() {
        if (remover_) std::exchange(remover_, nullptr)();
    }

private:
    std::function<void()> remover_;
};

namespace detail {
HookHandle add_gradient_hook(const Tensor& x, std::function<Tensor(const Tensor&)> hook);
}

/// Calls `hook` with the whole gradient of `x` in each backward pass, before anything else uses it. A hook returns
/// nothing, or a gradient to use instead. One that captures `x` itself keeps the graph alive until it is removed.
template <class Hook>
HookHandle register_hook(const Tensor& x, Hook hook) {
    if constexpr (std::is_void_v<std::invoke_result_t<Hook&, const Tensor&>>) {
        return detail::add_gradient_hook(x, [hook = std::move(hook)](const Tensor& gradient) mutable {
            hook(gradient);
            return gradient;
        });
    } else {
        return detail::add_gradient_hook(x, std::move(hook));
    }
}

}  // namespace spool
