// Products of matrices on the tape, and the passes over blocks.
#include <cmath>
#include <spool/detail/gemm.hpp>
#include <spool/detail/matrix_entry.hpp>
#include <spool/detail/pool.hpp>

#include "tape_memory.hpp"

namespace spool::detail {
namespace {

using boost::container::default_init;
using scalars::Real;
using View = MatrixView<double>;

/// Appends a factor's values and, if it is active, its operands. Gives all their places, ORed.
TapePlace gather(const Factor& factor, std::int64_t rows, std::int64_t columns, TapeBlocks& blocks) {
    const auto count = static_cast<std::size_t>(rows * columns), known = blocks.operands.size();
    blocks.values.resize(blocks.values.size() + count, default_init);
    blocks.operands.resize(known + count, default_init);
    double* value = blocks.values.data() + blocks.values.size() - count;
    BlockOperand* operand = blocks.operands.data() + known;
    TapePlace places = 0;
    for (std::int64_t i = 0; i < rows; ++i) {
        for (std::int64_t j = 0, at = i * factor.row_stride; j < columns; ++j, at += factor.column_stride) {
            if (factor.plain) {
                *value++ = factor.plain[at];
                continue;
            }
            const Real& x = factor.reals[at];
            *value++ = x.value();
            *operand++ = {TapeAccess::slope(x), index_of(TapeAccess::place(x))};
            places |= TapeAccess::place(x);
        }
    }
    if (places == 0) blocks.operands.resize(known);
    return places;
}

const BlockOperand* hand_on(const double* shares, std::int64_t count, const BlockOperand* operand, double* adjoints) {
    for (std::int64_t i = 0; i < count; ++i, ++operand) adjoints[operand->index] += flow(shares[i], operand->slope);
    adjoints[0] = 0;
    return operand;
}

}  // namespace

bool record_product(const Factor& left, const Factor& right, std::int64_t rows, std::int64_t inner,
                    std::int64_t columns, const ProductPlace& result) {
    TapeMemory* const tape = innermost_tape();
    if (tape && tape->recorded == Recorded::entries) return false;
    static thread_local TapeBlocks without_tape;
    TapeBlocks& blocks = tape ? tape->blocks : without_tape;
    TapeBlock block = blocks.next(TapeBlock::Kind::product, static_cast<std::size_t>(rows * columns));
    block.rows = rows;
    block.inner = inner;
    block.columns = columns;
    const TapePlace of_left = gather(left, rows, inner, blocks), of_right = gather(right, inner, columns, blocks);
    const double* const a = blocks.values.data() + block.values;
    const Scratch<double> product(rows * columns);
    double* const c = product.data();
    gemm({rows, columns, inner, View{a, inner, 1}, View{a + rows * inner, columns, 1}, c, columns});

    // A block would spread a NaN or a stale number to results that do not depend on it.
    const TapePlace marks = marks_of(of_left | of_right);
    const bool is_constant = marks == 0;
    const bool is_sound = is_constant || (tape && marks == tape->mark &&
                                          std::all_of(c, c + block.size, [](double x) { return std::isfinite(x); }));
    TapePlace place = 0;
    if (is_sound && !is_constant) {
        block.is_left_active = of_left != 0;
        block.is_right_active = of_right != 0;
        place = tape->add_block(std::move(block));
    } else {
        blocks.operands.resize(block.operands);
        blocks.values.resize(block.values);
        if (!is_sound) return false;
    }
    const TapePlace step = is_constant ? 0 : 1;
    const double* value = c;
    for (std::int64_t i = 0; i < rows; ++i) {
        for (std::int64_t j = 0; j < columns; ++j, place += step)
            result.reals[i * result.row_stride + j * result.column_stride] = TapeAccess::number(*value++, place);
    }
    return true;
}

void TapeBlocks::pull(const TapeBlock& block, double* adjoints) const {
    if (block.kind == TapeBlock::Kind::variables) return;
    const std::span results(adjoints + block.first, block.size);
    if (std::ranges::all_of(results, [](double adjoint) { return adjoint == 0; })) return;
    const BlockOperand* operand = operands.data() + block.operands;
    if (block.kind == TapeBlock::Kind::later) {
        const std::vector<double> shares = (*block.pullback)(results);
        hand_on(shares.data(), std::ssize(shares), operand, adjoints);
    } else {
        const std::int64_t m = block.rows, k = block.inner, n = block.columns;
        const View a{values.data() + block.values, k, 1}, b{a.data + m * k, n, 1}, g{results.data(), n, 1};
        const Scratch<double> shares(std::max(m, n) * k);
        if (block.is_left_active) {
            gemm({m, k, n, g, b.transposed(), shares.data(), k});
            operand = hand_on(shares.data(), m * k, operand, adjoints);
        }
        if (block.is_right_active) {
            gemm({k, n, m, a.transposed(), g, shares.data(), n});
            hand_on(shares.data(), k * n, operand, adjoints);
        }
    }
    std::ranges::fill(results, 0.0);
}

void TapeBlocks::push(const TapeBlock& block, double* tangents) const {
    if (block.kind != TapeBlock::Kind::product) return;
    const std::int64_t m = block.rows, k = block.inner, n = block.columns;
    const View a{values.data() + block.values, k, 1}, b{a.data + m * k, n, 1};
    const BlockOperand* operand = operands.data() + block.operands;
    const Scratch<double> found(std::max(m, n) * k);
    const auto moves = [&](std::int64_t rows, std::int64_t columns) {
        for (std::int64_t i = 0; i < rows * columns; ++i, ++operand)
            found[i] = flow(tangents[operand->index], operand->slope);
        return View{found.data(), columns, 1};
    };
    double* const c = tangents + block.first;
    if (block.is_left_active) gemm({m, n, k, moves(m, k), b, c, n});
    if (block.is_right_active) gemm({m, n, k, a, moves(k, n), c, n, nullptr, block.is_left_active});
}

void TapeBlocks::keep(std::size_t count) {
    const auto dropped = list.begin() + static_cast<std::ptrdiff_t>(count);
    const auto first =
        std::find_if(dropped, list.end(), [](const TapeBlock& b) { return b.kind != TapeBlock::Kind::variables; });
    if (first != list.end()) {
        operands.resize(first->operands);
        values.resize(first->values);
    }
    list.erase(dropped, list.end());
}

}  // namespace spool::detail
