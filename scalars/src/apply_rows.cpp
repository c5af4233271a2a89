// The value runs on constants. A derivative tapes one row at a time, above variables that stay for all its rows.
// A compiled function first serves what rows it can in vector lanes.
#include <spool/detail/parallel.hpp>
#include <spool/scalars/apply.hpp>

#include "compile/row_lanes.hpp"

namespace spool {

using namespace detail;
using scalars::Real;

namespace {

using Doubles = std::vector<double>;
using Run = std::span<const std::int64_t>;

/// The sums over rows are made in so many parts, whatever the threads.
constexpr std::int64_t most_parts = 64;

/// Calls `body(part, run)` on runs that cover `todo`.
void in_parts(const RowNumbers& todo, const auto& body) {
    const std::int64_t parts = std::min(std::ssize(todo), most_parts);
    const auto cut = [&](std::int64_t part) { return todo.begin() + std::ssize(todo) * part / parts; };
    parallel_each(parts, 1, [&](std::int64_t part) { body(part, Run(cut(part), cut(part + 1))); });
}

/// One call of the op, which then stays as its derivative.
class RowsCall final : public BackwardOp {
public:
    RowsCall(scalars::RowFunction function, const Tensor& rows, const Tensor& shared, std::shared_ptr<Paths> paths)
        : function_(std::move(function)), rows_(rows.detach()), shared_(shared.detach()), paths_(std::move(paths)) {}

    Tensor forward(const SymbolicFunction& in_one) {
        const RowData data(rows_, shared_);
        const std::vector<Real> common(data.shared.begin(), data.shared.end());
        // The first row tells the shape. If there is none, zeros do.
        std::vector<Real> first(data.width);
        if (rows_.size(0) > 0) std::ranges::copy(data.row(0), first.begin());
        Shape shape = output_ = function_(first, common).shape;
        shape.insert(0, rows_.size(0));
        Tensor result = allocate(shape, DType::f64);
        double* const values = raw_mut<double>(result);

        on_tape_ = data.all();
        if (paths_) lanes_.emplace(*paths_, in_one, data, output_, values, on_tape_);
        in_parts(on_tape_, [&](std::int64_t /*part*/, Run run) {
            std::vector<Real> row(data.width);
            for (const std::int64_t number : run) {
                std::ranges::copy(data.row(number), row.begin());
                const std::vector<Real> y = call(row, common, number);
                std::ranges::transform(y, values + number * y.size(), &Real::value);
            }
        });
        return result;
    }

    void backward(BackwardContext& context) override {
        const RowData data(rows_, shared_);
        const Tensor wide_seeds = in_doubles(context.output_grad(0));
        const double* const seeds = raw<double>(wide_seeds);
        const std::size_t start = 1 + data.shared.size();
        const Tensor row_gradients = context.needs_grad(0) ? allocate(rows_.shape(), DType::f64) : Tensor();
        double* const by_rows = row_gradients.defined() ? raw_mut<double>(row_gradients) : nullptr;
        Doubles by_shared(data.shared.size());
        RowNumbers todo = on_tape_;
        if (lanes_) lanes_->pull_back(data, seeds, by_rows, by_shared.data(), todo);
        const auto sweep = [&](std::int64_t number, const std::vector<Real>& y, TapeMemory& tape) {
            tape.pull_back(y, {seeds + number * y.size(), y.size()}, start + data.width);
            double* const adjoints = tape.zeros() + start;
            if (by_rows) std::copy_n(adjoints, data.width, by_rows + number * data.width);
            std::fill_n(adjoints, data.width, 0.0);
        };
        std::array<Doubles, most_parts> sums;
        in_parts(todo,
                 [&](std::int64_t part, Run run) { sums[part] = tape_each(data, run, Recorded::everything, sweep); });
        for (const Doubles& sum : sums) std::ranges::transform(by_shared, sum, by_shared.begin(), std::plus());
        context.set_input_grad(0, row_gradients);
        if (context.needs_grad(1)) context.set_input_grad(1, tensor_of(by_shared, shared_.shape(), shared_.dtype()));
    }

    Tensors push_tangents(const Tensors& tangents, const Tensors& outputs) override {
        const RowData data(rows_, shared_);
        const RowData moves(tangents[0].defined() ? tangents[0] : zeros_like(rows_),
                            tangents[1].defined() ? tangents[1] : zeros_like(shared_));
        Doubles found(outputs[0].numel());
        in_parts(data.all(), [&](std::int64_t /*part*/, Run run) {
            Doubles all{0};
            all.insert(all.end(), moves.shared.begin(), moves.shared.end());
            tape_each(data, run, Recorded::products, [&](std::int64_t number, const auto& y, TapeMemory& tape) {
                all.resize(tape.end());
                std::ranges::copy(moves.row(number), all.data() + 1 + moves.shared.size());
                sweep_forward(tape.view(), all.data());
                for (std::size_t k = 0; k < y.size(); ++k) found[number * y.size() + k] = tangent_of(y[k], all.data());
            });
        });
        return {tensor_of(found, outputs[0].shape(), outputs[0].dtype())};
    }

private:
    std::vector<Real> call(const std::vector<Real>& row, const std::vector<Real>& common, std::int64_t number) const {
        auto [numbers, shape] = function_(row, common);
        if (shape != output_)
            fail<ShapeError>("apply_rows: the function gives ", output_, " for row 0, and ", shape, " for row ",
                             number);
        return std::move(numbers);
    }

    /// Tapes each row of a run, and calls `sweep(number, outputs, tape)`. The shared numbers have the indices from 1,
    /// and the row's follow. The result is the shared numbers' adjoints, summed.
    template <class Sweep>
    Doubles tape_each(const RowData& data, Run run, Recorded recorded, const Sweep& sweep) const {
        scalars::Tape tape;
        TapeMemory& memory = TapeAccess::memory(tape);
        memory.recorded = recorded;
        const std::vector<Real> common = tape.variables(data.shared);
        std::vector<Real> row = tape.variables(Doubles(data.width));
        const std::size_t start = memory.end();
        try {
            for (const std::int64_t number : run) {
                for (std::size_t j = 0; j < data.width; ++j)
                    row[j] = TapeAccess::number(data.row(number)[j], TapeAccess::place(row[j]));
                const std::vector<Real> outputs = call(row, common, number);
                for (const Real& y : outputs) memory.check("apply_rows", y);
                sweep(number, outputs, memory);
                memory.rewind(start, 1);
            }
        } catch (...) {
            std::fill_n(memory.zeros(), start, 0.0);
            throw;
        }
        memory.zeros();
        memory.collect();
        return {memory.grads.begin(), memory.grads.begin() + std::ssize(data.shared)};
    }

    scalars::RowFunction function_;
    Tensor rows_, shared_;
    std::shared_ptr<Paths> paths_;  // Keeps the lanes' code.
    Shape output_;                  // Of one row.
    std::optional<RowLanes> lanes_;
    RowNumbers on_tape_;
};

}  // namespace

Tensor scalars::apply_rows(RowFunction function, const Tensor& rows, const Tensor& shared) {
    return detail::apply_rows(std::move(function), rows, shared, nullptr, {});
}

Tensor detail::apply_rows(scalars::RowFunction function, const Tensor& given_rows, const Tensor& given_shared,
                          const std::shared_ptr<Paths>& paths, const SymbolicFunction& in_one) {
    const Tensor x = as_floating(given_rows), shared = as_floating(given_shared);
    const Op op("apply_rows", x, shared);
    if (x.dim() == 0) op.fail("needs a tensor of rows, not a scalar");
    auto call = std::make_unique<RowsCall>(std::move(function), x, shared, paths);
    const Tensor result = call->forward(in_one).to(wider(x.dtype(), shared.dtype()));
    return record({.name = "apply_rows"}, result, {x, shared}, std::move(call));
}

}  // namespace spool
