// The value runs on constants. A derivative tapes one row at a time, above variables that stay for all its rows.
// A compiled function first serves what rows it can in vector lanes.
#include <spool/detail/parallel.hpp>
#include <spool/scalars/apply.hpp>

#include "call.hpp"
#include "compile/row_lanes.hpp"

namespace spool {

using namespace detail;
using scalars::Real;

namespace {

using Doubles = std::vector<double>;
using Run = std::span<const std::int64_t>;

/// The sums over rows are made in so many parts, whatever the threads.
constexpr std::int64_t most_parts = 64;

struct Rows {
    Rows(const scalars::RowFunction& each, const Tensor& rows, const Tensor& shared_numbers)
        : function(each),
          width(static_cast<std::size_t>(Shape(rows.shape().begin() + 1, rows.shape().end()).numel())),
          wide(in_doubles(rows)),
          numbers(raw<double>(wide)),
          shared(shared_numbers.to_vector<double>()) {}

    void take_all() {
        todo.resize(wide.size(0));
        std::iota(todo.begin(), todo.end(), 0);
    }
    [[nodiscard]] RowData data() const { return {numbers, width, shared}; }
    [[nodiscard]] std::int64_t parts() const { return std::min(std::ssize(todo), most_parts); }

    /// Calls `body(part, rows)` on runs of the rows that are to do.
    void in_parts(const auto& body) const {
        const auto cut = [&](std::int64_t part) { return todo.begin() + std::ssize(todo) * part / parts(); };
        parallel_each(parts(), 1, [&](std::int64_t part) { body(part, Run(cut(part), cut(part + 1))); });
    }

    [[nodiscard]] RealOutputs call(const std::vector<Real>& row, const std::vector<Real>& common,
                                   std::int64_t number) const {
        RealOutputs result = function(row, common);
        if (result.shape != output)
            fail<ShapeError>("apply_rows: the function gives ", output, " for row 0, and ", result.shape, " for row ",
                             number);
        return result;
    }

    /// Tapes each row of a run, and calls `sweep(number, outputs, tape)`. The shared numbers have the indices from 1,
    /// and the row's follow. The result is the shared numbers' adjoints, summed.
    Doubles tape_each(Run run, Recorded recorded, const auto& sweep) const {
        scalars::Tape tape;
        TapeMemory& memory = TapeAccess::memory(tape);
        memory.recorded = recorded;
        const std::vector<Real> common = tape.variables(shared);
        std::vector<Real> row = tape.variables(Doubles(width));
        const std::size_t start = memory.end();
        try {
            for (const std::int64_t number : run) {
                for (std::size_t j = 0; j < width; ++j)
                    row[j] = TapeAccess::number(numbers[number * width + j], TapeAccess::place(row[j]));
                const RealOutputs result = call(row, common, number);
                for (const Real& y : result.numbers) memory.check("apply_rows", y);
                sweep(number, result.numbers, memory);
                memory.rewind(start, 1);
            }
        } catch (...) {
            std::fill_n(memory.zeros(), start, 0.0);
            throw;
        }
        memory.zeros();
        memory.collect();
        return {memory.grads.begin(), memory.grads.begin() + std::ssize(shared)};
    }

    const scalars::RowFunction& function;
    std::size_t width;
    Tensor wide;
    const double* numbers;
    Doubles shared;
    Shape output;  ///< Of one row.
    RowNumbers todo;
};

/// What the forward pass found.
struct RowsPlan {
    Shape output;
    RowNumbers on_tape{};
    std::optional<RowLanes> lanes{};
    std::shared_ptr<Paths> paths{};  ///< Keeps the lanes' code.
};

class RowsBackward final : public BackwardOp {
public:
    RowsBackward(scalars::RowFunction function, Tensor rows, Tensor shared, RowsPlan plan)
        : function_(std::move(function)), rows_(std::move(rows)), shared_(std::move(shared)), plan_(std::move(plan)) {}

    void backward(BackwardContext& context) override {
        Rows rows = read();
        rows.todo = plan_.on_tape;
        const Tensor wide_seeds = in_doubles(context.output_grad(0));
        const double* const seeds = raw<double>(wide_seeds);
        const std::size_t start = 1 + rows.shared.size();
        const Tensor row_gradients = context.needs_grad(0) ? allocate(rows_.shape(), DType::f64) : Tensor();
        double* const by_rows = row_gradients.defined() ? raw_mut<double>(row_gradients) : nullptr;
        Doubles by_shared(rows.shared.size());
        if (plan_.lanes) plan_.lanes->pull_back(rows.data(), seeds, by_rows, by_shared.data(), rows.todo);
        std::vector<Doubles> sums(rows.parts());
        rows.in_parts([&](std::int64_t part, Run run) {
            sums[part] = rows.tape_each(
                run, Recorded::everything, [&](std::int64_t number, const std::vector<Real>& y, TapeMemory& tape) {
                    tape.pull_back(y, {seeds + number * y.size(), y.size()}, start + rows.width);
                    double* const adjoints = tape.zeros() + start;
                    if (by_rows) std::copy_n(adjoints, rows.width, by_rows + number * rows.width);
                    std::fill_n(adjoints, rows.width, 0.0);
                });
        });
        for (const Doubles& sum : sums) std::ranges::transform(by_shared, sum, by_shared.begin(), std::plus());
        if (context.needs_grad(0)) context.set_input_grad(0, row_gradients);
        if (context.needs_grad(1)) context.set_input_grad(1, tensor_of(by_shared, shared_.shape(), shared_.dtype()));
    }

    Tensors push_tangents(const Tensors& tangents, const Tensors& outputs) override {
        Rows rows = read();
        rows.take_all();
        const Doubles of_rows = tangents[0].defined() ? tangents[0].to_vector<double>() : Doubles(rows_.numel());
        const Doubles of_shared = tangents[1].defined() ? tangents[1].to_vector<double>() : Doubles(rows.shared.size());
        Doubles found(outputs[0].numel());
        rows.in_parts([&](std::int64_t /*part*/, Run run) {
            Doubles all{0};
            all.insert(all.end(), of_shared.begin(), of_shared.end());
            rows.tape_each(
                run, Recorded::products, [&](std::int64_t number, const std::vector<Real>& y, TapeMemory& tape) {
                    all.resize(tape.end());
                    std::copy_n(of_rows.data() + number * rows.width, rows.width, all.data() + 1 + of_shared.size());
                    sweep_forward(tape.view(), all.data());
                    for (std::size_t k = 0; k < y.size(); ++k)
                        found[number * y.size() + k] = tangent_of(y[k], all.data());
                });
        });
        return {tensor_of(found, outputs[0].shape(), outputs[0].dtype())};
    }

private:
    [[nodiscard]] Rows read() const {
        Rows rows(function_, rows_, shared_);
        rows.output = plan_.output;
        return rows;
    }

    scalars::RowFunction function_;
    Tensor rows_, shared_;
    RowsPlan plan_;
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
    Rows rows(function, x, shared);
    const std::vector<Real> common(rows.shared.begin(), rows.shared.end());
    const auto row_at = [&](std::int64_t number) { return std::span(rows.numbers + number * rows.width, rows.width); };
    // The first row tells the shape. If there is none, zeros do.
    std::vector<Real> first(rows.width);
    if (x.size(0) > 0) std::ranges::copy(row_at(0), first.begin());
    rows.output = function(first, common).shape;

    const auto size = static_cast<std::size_t>(rows.output.numel());
    Shape shape = rows.output;
    shape.insert(0, x.size(0));
    const Tensor result = allocate(shape, DType::f64);
    double* const values = raw_mut<double>(result);
    RowsPlan plan{.output = rows.output, .paths = paths};
    rows.take_all();
    if (paths) plan.lanes.emplace(*paths, in_one, rows.data(), rows.output, values, rows.todo);
    rows.in_parts([&](std::int64_t /*part*/, Run run) {
        std::vector<Real> row(rows.width);
        for (const std::int64_t number : run) {
            std::ranges::copy(row_at(number), row.begin());
            std::ranges::transform(rows.call(row, common, number).numbers, values + number * size, &Real::value);
        }
    });
    plan.on_tape = std::move(rows.todo);
    return record({.name = "apply_rows"}, {result.to(wider(x.dtype(), shared.dtype()))}, {x, shared},
                  std::make_unique<RowsBackward>(std::move(function), x.detach(), shared.detach(), std::move(plan)))[0];
}

}  // namespace spool
