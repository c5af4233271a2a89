#include "support/kernels/lines.hpp"

#include <numeric>
#include <spool/detail/storage.hpp>

#include "support/kernels/window_loops.hpp"

namespace spool::detail {
namespace {

using Index = std::int64_t;

constexpr std::size_t max_operands = max_line_inputs + max_line_outputs;
/// Panels are as wide as a multiple of this: whole vectors on every instruction set.
constexpr Index panel_unit = 16;
/// A panel that is copied has about this many elements, and so stays in the first-level cache.
constexpr Index panel_elements = 1024;

/// Contiguous operands of [outer, length, inner], inputs first. `T` stands for any type of its size.
template <class T>
class LineWalk {
public:
    LineWalk(LineKernel kernel, const LineBatch& batch, const Tensor (&operands)[max_operands], Index lines,
             Index inner, bool revisits)
        : kernel_(kernel), batch_(batch), inner_(inner), revisits_(revisits) {
        for (std::size_t k = 0; k < max_operands; ++k) {
            if (!operands[k].defined()) continue;
            arrays_[used_++] = {raw_mut<T>(operands[k]), operands[k].numel() / lines, k};
            total_length_ += arrays_[used_ - 1].length;
        }
    }

    void rows(Index line, Index end) {
        for (; line < end; ++line) call(1, 1, [&](const Operand& array) { return array.data + line * array.length; });
    }

    /// Columns are read in place as far as they fill whole vectors. The others, and short rows, are copied.
    void panels(Index line, Index end) {
        while (line < end) {
            const Index column = line % inner_;
            const Index whole =
                crowds_cache() ? 0 : std::min({end - line, inner_ - column, max_panel_lines}) / panel_unit * panel_unit;
            if (whole > 0) call(whole, inner_, [&](const Operand& array) { return first_of(array, line); });
            line += whole > 0 ? whole : copied_panel(line, end);
        }
    }

private:
    struct Operand {
        T* data;
        Index length;
        std::size_t place;
    };

    /// Whether a column's elements would share too few places in the cache, as they do a power of two apart.
    [[nodiscard]] bool crowds_cache() const {
        const auto period = static_cast<Index>(4096 / sizeof(T));
        return revisits_ && total_length_ * std::gcd(inner_, period) > 16 * period && total_length_ <= 2048;
    }

    [[nodiscard]] T* first_of(const Operand& array, Index line) const {
        return array.data + line / inner_ * inner_ * array.length + line % inner_;
    }

    template <class Locate>
    void call(Index count, Index stride, const Locate& locate) {
        batch_.count = count;
        batch_.stride = stride;
        for (const Operand& array : std::span(arrays_, used_)) {
            T* const data = locate(array);
            if (array.place < max_line_inputs) batch_.in[array.place] = data;
            if (array.place >= max_line_inputs) batch_.out[array.place - max_line_inputs] = data;
        }
        kernel_(batch_);
    }

    /// Returns how many lines it took.
    Index copied_panel(Index line, Index end) {
        const Index units = crowds_cache()        ? 5
                            : inner_ < panel_unit ? std::max<Index>(panel_elements / panel_unit / batch_.size, 1)
                                                  : 1;
        const Index count = std::min({end - line, units * panel_unit, max_panel_lines});
        const Index width = ceil_div(count, panel_unit) * panel_unit;
        const Scratch<T> panels(total_length_ * width);
        if (count < width) std::fill_n(panels.data(), total_length_ * width, T{0});
        T* starts[max_operands];
        T* next = panels.data();
        for (const Operand& array : std::span(arrays_, used_)) {
            starts[array.place] = std::exchange(next, next + array.length * width);
            if (array.place < max_line_inputs) exchange(array, line, count, starts[array.place], width);
        }
        call(count, width, [&](const Operand& array) { return starts[array.place]; });
        for (const Operand& array : std::span(arrays_, used_)) {
            if (array.place >= max_line_inputs) exchange(array, line, count, starts[array.place], width);
        }
        return count;
    }

    /// Copies an input's lines into its panel, or an output's out of it.
    void exchange(const Operand& array, Index line, Index count, T* panel, Index width) const {
        const auto copy = window_loops(T{}).copy;
        const bool inwards = array.place < max_line_inputs;
        const Index length = array.length;
        if (inner_ == 1 && length > 1) {
            T* const rows = array.data + line * length;
            return inwards ? copy({rows, 1, length}, length, count, panel, width)
                           : copy({panel, 1, width}, count, length, rows, length);
        }
        for (Index done = 0, columns = 0; done < count; done += columns) {
            columns = length == 1 ? count : std::min(count - done, inner_ - (line + done) % inner_);
            T* const slab = first_of(array, line + done);
            inwards ? copy({slab, inner_, 1}, length, columns, panel + done, width)
                    : copy({panel + done, width, 1}, length, columns, slab, inner_);
        }
    }

    LineKernel kernel_;
    LineBatch batch_;
    Index inner_;
    bool revisits_;
    Operand arrays_[max_operands];
    std::size_t used_ = 0;
    Index total_length_ = 0;
};

/// The elements that follow each one of a line, or 0 if other dimensions lie between those of the lines.
Index inner_size(const Shape& shape, const Shape& kept, Index size) {
    Index inner = 1;
    Index dim = shape.rank() - 1;
    for (; dim >= 0 && shape[dim] == kept[dim]; --dim) inner *= shape[dim];
    for (; dim >= 0 && kept[dim] == 1; --dim) size /= shape[dim];
    return size == 1 ? inner : 0;
}

/// A view of `x` in which the lines come last.
Tensor with_lines_last(const Tensor& x, const Shape& kept) {
    Shape shape;
    Strides strides;
    for (const bool along : {false, true}) {
        for (Index dim = 0; dim < x.dim(); ++dim) {
            if ((kept[dim] == 1) != along) continue;
            shape.push_back(x.shape()[dim]);
            strides.push_back(x.strides()[dim]);
        }
    }
    return view(x, shape, strides);
}

Shape with_one_at(Shape shape, Index dim) {
    if (!shape.empty()) shape[dim] = 1;
    return shape;
}

}  // namespace

Lines::Lines(const Shape& whole, const Shape& reduced)
    : shape(whole), kept(reduced), count(kept.numel()), size(count == 0 ? 0 : shape.numel() / count) {}

Lines::Lines(const Shape& whole, Index dim) : Lines(whole, with_one_at(whole, dim)) {}

void Lines::map(LineKernel kernel, Operands inputs, Operands outputs, const void* context) const {
    if (size == 0) return;
    Index inner = inner_size(shape, kept, size);
    // Padding a few long columns to a panel would multiply their memory.
    const bool moves = inner == 0 || (inner > 1 && inner < panel_unit && size > panel_elements);
    if (moves) inner = 1;
    const auto is_moved = [&](const Tensor& x) { return moves && x.defined() && x.shape() == shape; };

    Tensor operands[max_operands];
    for (Tensor* place = operands; const Tensor& x : inputs) {
        *place++ = packed(is_moved(x) ? with_lines_last(x, kept) : x);
    }
    for (Tensor* place = operands + max_line_inputs; const Tensor& y : outputs) {
        *place++ = is_moved(y) ? allocate(with_lines_last(y, kept).shape(), y.dtype()) : y;
    }
    const LineBatch batch{operands[0].dtype(), size, 0, 0, {}, {}, context};
    const bool as_rows = inner == 1 && size >= least_row;
    const Index unit = as_rows ? 1 : panel_unit;
    parallel_for(ceil_div(count, unit), grain_for(2 * unit * size), [&](Index begin, Index end) {
        const auto run = [&](auto walk) {
            as_rows ? walk.rows(begin, end) : walk.panels(begin * unit, std::min(end * unit, count));
        };
        size_of(batch.dtype) == 4 ? run(LineWalk<float>(kernel, batch, operands, count, inner, revisits))
                                  : run(LineWalk<double>(kernel, batch, operands, count, inner, revisits));
    });
    for (const Tensor* place = operands + max_line_inputs; const Tensor& y : outputs) {
        if (is_moved(y)) copy_into(with_lines_last(y, kept), *place);
        ++place;
    }
}

}  // namespace spool::detail
