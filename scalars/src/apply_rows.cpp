// The value runs on constants. A derivative tapes one row at a time, above variables that stay for all its rows.
#include <spool/detail/op.hpp>
#include <spool/detail/parallel.hpp>
#include <spool/detail/promote.hpp>
#include <spool/scalars/apply.hpp>

#include "call.hpp"
#include "tensor_numbers.hpp"

namespace spool {

using namespace detail;
using scalars::Real;

namespace {

using Doubles = std::vector<double>;

/// The sums over rows are made in so many parts, whatever the threads.
constexpr std::int64_t most_parts = 64;

struct Rows {
    Rows(const scalars::RowFunction& each, const Tensor& rows, const Tensor& shared_numbers)
        : function(each),
          count(rows.size(0)),
          width(static_cast<std::size_t>(Shape(rows.shape().begin() + 1, rows.shape().end()).numel())),
          numbers(numbers_of(rows)),
          shared(numbers_of(shared_numbers)) {}

    [[nodiscard]] std::int64_t parts() const { return std::min(count, most_parts); }

    /// Calls `body(part, first, end)` on runs of rows.
    void in_parts(const auto& body) const {
        parallel_for(parts(), 1, [&](std::int64_t begin, std::int64_t end) {
            for (std::int64_t part = begin; part < end; ++part)
                body(part, count * part / parts(), count * (part + 1) / parts());
        });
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
    Doubles tape_each(std::int64_t first, std::int64_t end, Recorded recorded, const auto& sweep) const {
        scalars::Tape tape;
        TapeMemory& memory = TapeAccess::memory(tape);
        memory.recorded = recorded;
        const std::vector<Real> common = tape.variables(shared);
        std::vector<Real> row = tape.variables(Doubles(width));
        const std::size_t start = memory.end();
        try {
            for (std::int64_t number = first; number < end; ++number) {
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
    std::int64_t count;
    std::size_t width;
    Doubles numbers, shared;
    Shape output;  ///< Of one row.
};

class RowsBackward final : public BackwardOp {
public:
    RowsBackward(scalars::RowFunction function, Tensor rows, Tensor shared, Shape output)
        : function_(std::move(function)),
          rows_(std::move(rows)),
          shared_(std::move(shared)),
          output_(std::move(output)) {}

    void backward(BackwardContext& context) override {
        const Rows rows = read();
        const Doubles seeds = numbers_of(context.output_grad(0));
        const std::size_t start = 1 + rows.shared.size();
        Doubles by_rows(rows.numbers.size()), by_shared(rows.shared.size());
        std::vector<Doubles> sums(rows.parts());
        rows.in_parts([&](std::int64_t part, std::int64_t first, std::int64_t end) {
            sums[part] = rows.tape_each(first, end, Recorded::everything,
                                        [&](std::int64_t number, const std::vector<Real>& y, TapeMemory& tape) {
                                            tape.pull_back(y, std::span(seeds).subspan(number * y.size(), y.size()),
                                                           start + rows.width);
                                            double* const adjoints = tape.zeros() + start;
                                            for (std::size_t j = 0; j < rows.width; ++j)
                                                by_rows[number * rows.width + j] = std::exchange(adjoints[j], 0);
                                        });
        });
        for (const Doubles& sum : sums) std::ranges::transform(by_shared, sum, by_shared.begin(), std::plus());
        if (context.needs_grad(0)) context.set_input_grad(0, tensor_of(by_rows, rows_.shape(), rows_.dtype()));
        if (context.needs_grad(1)) context.set_input_grad(1, tensor_of(by_shared, shared_.shape(), shared_.dtype()));
    }

    Tensors push_tangents(const Tensors& tangents, const Tensors& outputs) override {
        const Rows rows = read();
        const Doubles of_rows = tangents[0].defined() ? numbers_of(tangents[0]) : Doubles(rows.numbers.size());
        const Doubles of_shared = tangents[1].defined() ? numbers_of(tangents[1]) : Doubles(rows.shared.size());
        Doubles found(outputs[0].numel());
        rows.in_parts([&](std::int64_t /*part*/, std::int64_t first, std::int64_t end) {
            Doubles all{0};
            all.insert(all.end(), of_shared.begin(), of_shared.end());
            rows.tape_each(
                first, end, Recorded::products, [&](std::int64_t number, const std::vector<Real>& y, TapeMemory& tape) {
                    all.resize(tape.end());
                    std::copy_n(of_rows.data() + number * rows.width, rows.width, all.data() + 1 + of_shared.size());
                    sweep_forward(tape.view(), all.data());
                    for (std::size_t k = 0; k < y.size(); ++k)
                        found[number * y.size() + k] = tangent_of(y[k], all.data());
                });
        });
        const Tensor tangent = tensor_of(found, outputs[0].shape(), outputs[0].dtype());
        return {tangent};
    }

private:
    [[nodiscard]] Rows read() const {
        Rows rows(function_, rows_, shared_);
        rows.output = output_;
        return rows;
    }

    scalars::RowFunction function_;
    Tensor rows_, shared_;
    Shape output_;
};

}  // namespace

Tensor scalars::apply_rows(RowFunction function, const Tensor& given_rows, const Tensor& given_shared) {
    const Tensor x = as_floating(given_rows), shared = as_floating(given_shared);
    const Op op("apply_rows", x, shared);
    if (x.dim() == 0) op.fail("needs a tensor of rows, not a scalar");
    Rows rows(function, x, shared);
    const std::vector<Real> common(rows.shared.begin(), rows.shared.end());
    const auto row_at = [&](std::int64_t number) {
        return std::span(rows.numbers).subspan(number * rows.width, rows.width);
    };
    // The first row tells the shape. If there is none, zeros do.
    std::vector<Real> first(rows.width);
    if (rows.count > 0) std::ranges::copy(row_at(0), first.begin());
    rows.output = function(first, common).shape;

    const auto size = static_cast<std::size_t>(rows.output.numel());
    Doubles values(rows.count * size);
    rows.in_parts([&](std::int64_t /*part*/, std::int64_t begin, std::int64_t end) {
        std::vector<Real> row(rows.width);
        for (std::int64_t number = begin; number < end; ++number) {
            std::ranges::copy(row_at(number), row.begin());
            std::ranges::transform(rows.call(row, common, number).numbers, values.data() + number * size, &Real::value);
        }
    });
    Shape shape = rows.output;
    shape.insert(0, rows.count);
    return record({.name = "apply_rows"}, {tensor_of(values, shape, wider(x.dtype(), shared.dtype()))}, {x, shared},
                  std::make_unique<RowsBackward>(std::move(function), x.detach(), shared.detach(), rows.output))[0];
}

}  // namespace spool
