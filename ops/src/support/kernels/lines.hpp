// The loop under ops that work along dimensions. A line is the elements that differ only in those dimensions. Whatever
// the layout, a kernel sees either one long contiguous row, or a panel of many lines that lie side by side.
#pragma once

#include <functional>
#include <initializer_list>
#include <spool/tensor.hpp>

namespace spool::detail {

inline constexpr std::size_t max_line_inputs = 5;
inline constexpr std::size_t max_line_outputs = 2;
inline constexpr std::int64_t max_panel_lines = 512;

/// Element `i` of line `c` is at `i * stride + c`. A panel is padded to whole vectors, and a row has a stride of 1.
struct LineBatch {
    DType dtype;
    std::int64_t size;
    std::int64_t count;
    std::int64_t stride;
    const void* in[max_line_inputs];
    void* out[max_line_outputs];
    const void* context;
};

using LineKernel = void (*)(const LineBatch&);

struct Lines {
    using Operands = std::initializer_list<std::reference_wrapper<const Tensor>>;

    /// Along the dimensions in which `reduced` has size 1.
    Lines(const Shape& whole, const Shape& reduced);
    Lines(const Shape& whole, std::int64_t dim);

    /// Runs `kernel` on all lines, which are not empty. The operands share a type of four or eight bytes. Each has
    /// `shape`, or else a few numbers for each line. An output is contiguous, and may be an input or undefined.
    void map(LineKernel kernel, Operands inputs, Operands outputs, const void* context = nullptr) const;

    Shape shape;
    Shape kept;
    std::int64_t count;
    std::int64_t size;
    /// Shorter rows are transposed into panels, which spares each a sum across the lanes of a vector.
    std::int64_t least_row = 32;
    /// Whether the kernel goes along a few lines at a time, and more than once. If not, it sweeps a panel row by row.
    bool revisits = true;
};

}  // namespace spool::detail
