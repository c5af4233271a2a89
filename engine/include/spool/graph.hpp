// Handles into the tape: a leaf's gradient cell, the op that made a tensor, and hooks on gradients.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <spool/tensor.hpp>
#include <string_view>
#include <vector>

namespace spool {

namespace detail {
struct CellAccess;
}

/// Where a leaf's gradient collects. It holds a detached value of the leaf's shape and type, and locks for each call.
/// After a sparse `embedding` it holds only the rows that were used, until a dense gradient arrives.
class GradCell {
public:
    /// A gradient that is zero outside some entries of its first dimension.
    struct Rows {
        Tensor ids;     ///< A vector of `i64`. Undefined for a dense gradient.
        Tensor values;  ///< An entry for each id, or the whole of a dense gradient.
    };

    /// Whether a gradient has arrived since the cell was last emptied.
    [[nodiscard]] bool has_grad() const;
    /// The gradient, always dense. Throws `GraphError` if the cell is empty.
    [[nodiscard]] Tensor grad() const;
    /// The same as the cell holds it. Each id comes once, in no particular order.
    [[nodiscard]] Rows rows() const;
    /// The reverse, which casts to the leaf's type. The values of an id that repeats add up.
    void set_rows(const Rows& gradient) const;
    /// Replaces the gradient. It casts to the leaf's type, and throws `ShapeError` for another shape.
    void set(const Tensor& gradient) const;
    /// Adds to what the cell holds, on the terms of `set`.
    void accumulate(const Tensor& gradient) const;
    /// Multiplies the gradient by a finite factor, in place unless something shares it. An empty cell stays empty.
    void scale(double factor) const;
    /// Empties the cell, and returns what it held: undefined if nothing.
    [[nodiscard]] Tensor take() const;
    /// Empties the cell.
    void zero() const;

    friend bool operator==(const GradCell&, const GradCell&) = default;

private:
    friend class Tensor;
    friend class GraphNode;
    friend struct detail::CellAccess;
    explicit GradCell(detail::Ref<detail::Node> cell) : cell_(std::move(cell)) {}

    detail::Ref<detail::Node> cell_;
};

/// A recorded op, or a leaf among an op's inputs. An empty handle converts to false, and reading it throws.
class GraphNode {
public:
    GraphNode() = default;

    /// False for an empty handle.
    explicit operator bool() const { return static_cast<bool>(node_); }
    /// The op's name, or "leaf".
    [[nodiscard]] std::string_view name() const;
    /// A number that is unique, and greater than that of each input.
    [[nodiscard]] std::uint64_t number() const;
    /// Whether this is a leaf, and no op.
    [[nodiscard]] bool is_leaf() const;
    /// The cell of a leaf.
    [[nodiscard]] GradCell cell() const;
    /// One for each input: empty where that input needs no gradient.
    [[nodiscard]] std::vector<GraphNode> inputs() const;
    /// One for each output of the op.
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

    /// Takes the hook away. A second call does nothing.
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
