// The tensor: a copy-on-write value that can carry a gradient cell or a history.
//
//     Tensor x = variable(tensor({1.f, 2.f}));
//     sum(x * x).backward();
//     x.grad();  // [2, 4]
#pragma once

#include <cstdint>
#include <iosfwd>
#include <span>
#include <spool/detail/array.hpp>
#include <spool/dtype.hpp>
#include <spool/error.hpp>
#include <spool/shape.hpp>
#include <vector>

namespace spool {

class GradCell;
class GraphNode;
struct BackwardOptions;

namespace indexing {
class Subscript;
}

namespace detail {

/// Where a tensor's gradient goes: one output of an op's node, or a leaf's cell.
struct Edge {
    Ref<Node> node;
    std::uint32_t output = 0;

    explicit operator bool() const { return static_cast<bool>(node); }
    friend bool operator==(const Edge&, const Edge&) = default;
};

struct TensorAccess;
[[noreturn]] void fail_undefined();

}  // namespace detail

/// An array of any rank. A copy costs O(1), and shares the elements until one of the two is written.
class Tensor {
public:
    /// An undefined tensor, which stands for "none". Reading it throws.
    Tensor() = default;
    Tensor(const Tensor&) = default;
    Tensor(Tensor&&) noexcept = default;
    /// Shares the other's elements and history.
    Tensor& operator=(const Tensor& other) & { return *this = Tensor(other); }
    /// Takes them over.
    Tensor& operator=(Tensor&& other) & noexcept {
        if (other.array_) detail::note_departure(array_);
        array_ = std::move(other.array_);
        edge_ = std::move(other.edge_);
        return *this;
    }
    ~Tensor() = default;

    /// False for a tensor that stands for "none".
    [[nodiscard]] bool defined() const { return static_cast<bool>(array_); }
    /// The element type.
    [[nodiscard]] DType dtype() const { return array().dtype; }
    /// The size of each dimension.
    [[nodiscard]] const Shape& shape() const { return array().shape; }
    /// The steps between neighbours along each dimension, in elements.
    [[nodiscard]] const Strides& strides() const { return array().strides; }
    /// The number of dimensions.
    [[nodiscard]] std::int64_t dim() const { return shape().rank(); }
    /// The size of one dimension. A negative one counts from the end.
    [[nodiscard]] std::int64_t size(std::int64_t dim) const;
    /// The number of elements.
    [[nodiscard]] std::int64_t numel() const { return array().numel; }
    /// The bytes that its elements take when they are contiguous.
    [[nodiscard]] std::int64_t nbytes() const { return numel() * static_cast<std::int64_t>(size_of(dtype())); }
    /// Whether it has no element.
    [[nodiscard]] bool empty() const { return numel() == 0; }
    /// Whether the elements lie side by side in row-major order.
    [[nodiscard]] bool is_contiguous() const { return array().contiguous; }
    /// Whether both lie in one block of memory, as copies and views do.
    [[nodiscard]] bool shares_storage_with(const Tensor& other) const {
        return &array().owner() == &other.array().owner();
    }

    /// The only element, converted to `T`.
    template <Number T = double>
    [[nodiscard]] T item() const {
        return only_element().as<T>();
    }
    /// One element, converted to `T`. A negative index counts from the end.
    template <Number T = double>
    [[nodiscard]] T at(const Position& position) const {
        return element(position).as<T>();
    }
    /// A part, as in NumPy: `x[0]`, `x[mask]`, `x[{Slice(), -1}]`. It is an op, and needs <spool/ops/subscripts.hpp>.
    [[nodiscard]] Tensor operator[](const indexing::Subscript& subscript) const&;
    [[nodiscard]] Tensor operator[](const indexing::Subscript& subscript) &&;
    /// All elements in row-major order, converted to `T`.
    template <Number T>
    [[nodiscard]] std::vector<T> to_vector() const {
        const Tensor packed = packed_as(dtype_of<T>);
        const auto values = packed.data<StoredAs<T>>();
        return std::vector<T>(values.begin(), values.end());
    }
    /// The elements in place. Throws unless the tensor is contiguous and holds `T`.
    template <Element T>
    [[nodiscard]] std::span<const T> data() const& {
        return {static_cast<const T*>(readable(dtype_of<T>)), static_cast<std::size_t>(numel())};
    }
    template <Element T>
    void data() const&& = delete;

    /// The elements for writing, copied first if they are shared or strided. The span is good until this tensor is
    /// next copied, viewed or passed to an op. Throws if the tensor has a history.
    template <Element T>
    [[nodiscard]] std::span<T> mutable_data() & {
        return {static_cast<T*>(writable(dtype_of<T>)), static_cast<std::size_t>(numel())};
    }
    /// Writes one element, on the terms of `mutable_data`.
    void set(const Position& position, Scalar value) &;

    /// The same values in another type. Differentiable between `f32` and `f64`.
    [[nodiscard]] Tensor to(DType dtype) const;
    /// The same values with no cell and no history.
    [[nodiscard]] Tensor detach() const { return Tensor(array_); }

    /// Whether it has a gradient cell or a history.
    [[nodiscard]] bool requires_grad() const { return static_cast<bool>(edge_); }
    /// Gives a tensor without history a new cell, or drops its cell. Earlier copies stay as they were.
    Tensor& set_requires_grad(bool required = true) &;
    /// Whether no recorded op made this tensor.
    [[nodiscard]] bool is_leaf() const;
    /// The cell of a leaf, or of a tensor after `retain_grad`. Both handles are in <spool/graph.hpp>.
    [[nodiscard]] GradCell cell() const;
    /// The op that made this tensor. Empty for a leaf.
    [[nodiscard]] GraphNode grad_fn() const;
    /// That op, or the leaf itself. Empty if the tensor requires no gradient.
    [[nodiscard]] GraphNode graph_node() const;
    /// Makes `backward` keep the gradient of this interior tensor, in a cell of its own.
    void retain_grad() const;

    // These act on the cell, which copies share, so they are const.
    /// Whether its cell holds a gradient.
    [[nodiscard]] bool has_grad() const;
    /// What `backward` has put into the cell. Throws a `GraphError` that says why if there is nothing.
    [[nodiscard]] Tensor grad() const;
    /// Replaces the gradient with one of the same shape.
    void set_grad(const Tensor& gradient) const;
    /// Adds to the gradient.
    void accumulate_grad(const Tensor& gradient) const;
    /// Multiplies the gradient, if there is one.
    void scale_grad(double factor) const;
    /// Empties the cell, if there is one.
    void zero_grad() const;

    /// Adds this tensor's gradient to the cell of each leaf that it depends on. If it throws, no cell has changed.
    void backward() const;
    void backward(const BackwardOptions& options) const;

private:
    friend struct detail::TensorAccess;

    explicit Tensor(detail::Ref<detail::Array> array) : array_(std::move(array)) {}

    [[nodiscard]] const detail::Array& array() const {
        if (!array_) detail::fail_undefined();
        return *array_;
    }
    [[nodiscard]] Scalar only_element() const;
    [[nodiscard]] Scalar element(const Position& position) const;
    [[nodiscard]] Tensor packed_as(DType dtype) const;
    [[nodiscard]] const void* readable(DType wanted) const;
    void* writable(DType wanted);

    detail::Ref<detail::Array> array_;
    detail::Edge edge_;
};

/// The options of `Tensor::backward`.
struct BackwardOptions {
    Tensor seed{};                 ///< The output's own gradient. Needed unless it has one element.
    bool retain_graph = false;     ///< Keeps what the ops saved, for another pass.
    std::vector<Tensor> inputs{};  ///< If any are given, only their cells are written.
};

/// A leaf with the values of `value` and a new, empty gradient cell.
Tensor variable(const Tensor& value);

/// Prints the values, abbreviated past 1,000 of them, with the shape, the type and the gradient state.
std::ostream& operator<<(std::ostream& out, const Tensor& tensor);

namespace detail {

struct TensorAccess {
    static Tensor wrap(Ref<Array> array) { return Tensor(std::move(array)); }
    static const Array& array(const Tensor& tensor) { return tensor.array(); }
    static Ref<Array>& array_ref(Tensor& tensor) { return tensor.array_; }
    static const Ref<Array>& array_ref(const Tensor& tensor) { return tensor.array_; }
    static Edge& edge(Tensor& tensor) { return tensor.edge_; }
    static const Edge& edge(const Tensor& tensor) { return tensor.edge_; }
};

}  // namespace detail

}  // namespace spool
