#include "runtime/kernels.hpp"
#include "tape/walk.hpp"

namespace spool {

using namespace detail;

namespace {

/// Locks a cell for as long as its gradient is in use.
class Locked {
public:
    explicit Locked(Node& cell) : cell_(static_cast<Cell&>(cell)), lock_(lock_for(&cell_)) {}
    [[nodiscard]] GradientSum& sum() const { return cell_.gradient; }
    [[nodiscard]] Tensor& dense() const { return sum().empty() ? sum().settled.values : sum().make_dense(shape()); }
    [[nodiscard]] Shape shape() const { return cell_.outputs()[0].shape(); }

private:
    Cell& cell_;
    std::scoped_lock<std::mutex> lock_;
};

/// For a change that the program makes by itself, which no transform can repeat.
Locked changing(Node& cell) {
    tell_watchers(&Watcher::on_tape_use, TapeUse::cell);
    return Locked(cell);
}

Tensor fitted(std::string_view action, const Node& cell, const Tensor& gradient) {
    const Node::Output& leaf = cell.outputs()[0];
    if (!leaf.has_shape(gradient.shape())) {
        fail<ShapeError>(action, ": the gradient is ", gradient.shape(), " but the tensor is ", leaf.shape());
    }
    return cast(gradient.detach(), leaf.dtype);
}

Node* find_cell(const Tensor& x) {
    const Edge& edge = TensorAccess::edge(x);
    return edge ? edge.node->cell_for(edge.output) : nullptr;
}

}  // namespace

void detail::add_to_cells(std::span<Walk::Arrival> arrivals, RowArrivals& rows) {
    // Whatever can run out of memory comes before the first write.
    for (auto& [at, gradient] : arrivals) {
        TensorAccess::edge(gradient) = {};
        const bool adds = Locked(*at.node->cell_for(at.output)).dense().defined();
        if (adds && !is_exclusive(gradient)) gradient = copy_of(gradient);
    }
    for (auto& [number, entry] : rows.by_number) Locked(*entry.cell).sum().settle_if_due();
    for (auto& [at, gradient] : arrivals) {
        const Locked locked(*at.node->cell_for(at.output));
        Tensor& held = locked.dense();
        held = held.defined() ? map(engine_kernels().add, held.dtype(), {reuse(gradient), held}) : std::move(gradient);
    }
    for (auto& [number, entry] : rows.by_number) Locked(*entry.cell).sum().append(std::move(entry.shares));
}

void detail::CellAccess::make_exclusive(const GradCell& cell) {
    detail::make_exclusive(Locked(*cell.cell_).sum().settle().values);
}

void detail::CellAccess::replace_values(const GradCell& cell, Tensor values) {
    Locked(*cell.cell_).sum().settled.values = std::move(values);
}

bool GradCell::has_grad() const { return !Locked(*cell_).sum().empty(); }

GradCell::Rows GradCell::rows() const {
    Rows gradient = Locked(*cell_).sum().settle();
    if (!gradient.values.defined()) {
        fail<GraphError>(
            "grad: the cell is empty: no backward pass has reached this tensor since it was made or zeroed");
    }
    return gradient;
}

Tensor GradCell::grad() const {
    Rows held = rows();
    return held.ids.defined() ? dense_gradient(held, cell_->outputs()[0].shape()) : std::move(held.values);
}

void GradCell::set(const Tensor& gradient) const {
    Tensor value = fitted("set_grad", *cell_, gradient);
    const Locked locked = changing(*cell_);
    locked.sum().clear();
    locked.sum().settled.values = std::move(value);
}

void GradCell::set_rows(const Rows& gradient) const {
    if (!gradient.ids.defined()) return set(gradient.values);
    RowShares shares{checked_rows("set_rows", gradient, cell_->outputs()[0].shape(), cell_->outputs()[0].dtype)};
    const Locked locked = changing(*cell_);
    locked.sum().clear();
    locked.sum().append(std::move(shares));
}

void GradCell::accumulate(const Tensor& gradient) const {
    Tensor share = fitted("accumulate_grad", *cell_, gradient);
    const Locked locked = changing(*cell_);
    Tensor& held = locked.dense();
    if (held.defined()) share = map(engine_kernels().add, held.dtype(), {reuse(held), share});
    held = std::move(share);
}

void GradCell::scale(double factor) const {
    if (!std::isfinite(factor)) fail("scale_grad: the factor must be finite, not ", factor);
    const Locked locked = changing(*cell_);
    Tensor& held = locked.sum().settle().values;
    if (held.defined()) held = map(engine_kernels().scale, held.dtype(), {reuse(held)}, &factor);
}

Tensor GradCell::take() const { return std::exchange(changing(*cell_).dense(), Tensor()); }

void GradCell::zero() const { changing(*cell_).sum().clear(); }

Tensor variable(const Tensor& value) {
    Tensor leaf = value.detach();
    TensorAccess::edge(leaf).node = new_cell(leaf);
    return leaf;
}

bool Tensor::is_leaf() const { return !edge_ || edge_.node->is_cell; }

Tensor& Tensor::set_requires_grad(bool required) & {
    if (required == requires_grad()) return *this;
    if (!is_leaf()) fail<GraphError>("set_requires_grad: this tensor comes from ", edge_.node->name, "; use detach()");
    return *this = required ? variable(*this) : detach();
}

GradCell Tensor::cell() const {
    if (Node* const found = find_cell(*this)) return GradCell(Ref<Node>::share(found));
    if (!edge_) {
        fail<GraphError>("this tensor has no gradient cell: it does not require a gradient; make it with variable()");
    }
    fail<GraphError>("this tensor has no gradient cell: it is no leaf but comes from ", edge_.node->name,
                     "; update a variable under NoGrad, or call retain_grad() on an interior tensor before backward");
}

bool Tensor::has_grad() const {
    Node* const found = find_cell(*this);
    return found && !Locked(*found).sum().empty();
}

Tensor Tensor::grad() const { return cell().grad(); }
void Tensor::set_grad(const Tensor& gradient) const { cell().set(gradient); }
void Tensor::accumulate_grad(const Tensor& gradient) const { cell().accumulate(gradient); }
void Tensor::scale_grad(double factor) const { cell().scale(factor); }

void Tensor::zero_grad() const {
    if (Node* const found = find_cell(*this)) changing(*found).sum().clear();
}

}  // namespace spool
