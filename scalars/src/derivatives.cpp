// Dense Jacobians, by sweeps of the open tape.
#include "call.hpp"

namespace spool {

using namespace detail;

namespace {

struct Jacobian {
    /// `width` rows in each sweep, for a tape of entries alone.
    template <std::size_t width>
    void by_rows() const {
        auto* const adjoints = reinterpret_cast<Lanes<width>*>(tape.zeros(width));
        const TapeEntry* const entries = tape.view().entries;
        for (std::size_t top = 0; top < rows; top += width) {
            const std::size_t count = std::min(width, rows - top);
            std::size_t last = 0;
            for (std::size_t k = 0; k < count; ++k) {
                adjoints[index_of(outputs[top + k])].set(k, TapeAccess::slope(outputs[top + k]));
                last = std::max(last, index_of(outputs[top + k]));
            }
            for (std::size_t i = last; i > columns; --i) {
                if (adjoints[i].is_zero()) continue;
                const Lanes<width> adjoint = std::exchange(adjoints[i], {});
                const TapeEntry entry = entries[i];
                add_flow(adjoints[entry.a], adjoint, entry.by_a);
                add_flow(adjoints[entry.b], adjoint, entry.by_b);
            }
            for (std::size_t j = 0; j < columns; ++j) {
                for (std::size_t k = 0; k < count; ++k) values[(top + k) * columns + j] = adjoints[j + 1][k];
            }
            std::fill_n(adjoints, columns + 1, Lanes<width>{});
        }
    }

    template <std::size_t width>
    void by_columns() const {
        auto* const tangents = reinterpret_cast<Lanes<width>*>(tape.zeros(width));
        for (std::size_t left = 0; left < columns; left += width) {
            const std::size_t count = std::min(width, columns - left);
            for (std::size_t k = 0; k < count; ++k) tangents[left + k + 1].set(k, 1);
            push_entries(tape.view().entries, columns + 1, tape.end(), tangents);
            for (std::size_t i = 0; i < rows; ++i) {
                for (std::size_t k = 0; k < count; ++k)
                    values[i * columns + left + k] =
                        flow(tangents[index_of(outputs[i])][k], TapeAccess::slope(outputs[i]));
            }
            std::fill_n(tangents + left + 1, count, Lanes<width>{});
        }
        std::fill_n(tangents, tape.end(), Lanes<width>{});
    }

    /// One row or column at a time, for a tape with blocks.
    void through_blocks() const {
        constexpr double seed = 1;
        for (std::size_t i = 0; i < rows && rows <= columns; ++i) {
            tape.pull_back(outputs.subspan(i, 1), {&seed, 1});
            tape.collect();
            std::copy_n(tape.grads.begin(), columns, values + i * columns);
        }
        std::vector<double> tangents(rows > columns ? tape.end() : 0);
        for (std::size_t j = 0; j < columns && rows > columns; ++j) {
            tangents[j + 1] = 1;
            sweep_forward(tape.view(), tangents.data());
            for (std::size_t i = 0; i < rows; ++i) values[i * columns + j] = tangent_of(outputs[i], tangents.data());
            tangents[j + 1] = 0;
        }
    }

    TapeMemory& tape;
    std::span<const scalars::Real> outputs;
    std::size_t rows, columns;
    double* values;
};

}  // namespace

Tensor scalars::jacobian(const VectorFunction& function, const std::vector<double>& at) {
    const TapedCall call("jacobian", function, at, Recorded::products);
    const std::size_t rows = call.outputs.numbers.size(), columns = at.size();
    Tensor values = allocate(call.outputs.shape.empty() ? Shape{columns} : Shape{rows, columns}, DType::f64);
    const Jacobian matrix{call.memory, call.outputs.numbers, rows, columns, raw_mut<double>(values)};
    const std::size_t fewer = std::min(rows, columns);
    if (call.memory.blocks.list.size() > 1 || fewer == 1) {
        matrix.through_blocks();
    } else if (rows <= columns) {
        fewer <= 2 ? matrix.by_rows<2>() : fewer <= 4 ? matrix.by_rows<4>() : matrix.by_rows<8>();
    } else {
        fewer <= 2 ? matrix.by_columns<2>() : fewer <= 4 ? matrix.by_columns<4>() : matrix.by_columns<8>();
    }
    return values;
}

void detail::check_direction(std::size_t direction, std::size_t point) {
    if (direction != point)
        fail<ShapeError>("hvp: the direction has ", direction, " numbers, but the point has ", point);
}

}  // namespace spool
