#include "tape_memory.hpp"

#include <algorithm>
#include <spool/detail/fail.hpp>

namespace spool::detail {

double* TapeMemory::zeros(std::size_t lanes) {
    adjoints.reserve(end() * lanes * sizeof(double));
    return adjoints.as<double>();
}

void TapeMemory::check(const char* call, const scalars::Real& number) const {
    if (thread != &recorder) fail<GraphError>(call, ": the tape belongs to another thread");
    if (!number.is_constant() && marks_of(TapeAccess::place(number)) != mark) fail_on_foreign(call, number.value());
}

void TapeMemory::pull_back(std::span<const scalars::Real> outputs, std::span<const double> seeds, std::size_t first) {
    double* const sums = zeros();
    TapeView tape = view();
    tape.end = 1;
    for (std::size_t i = 0; i < outputs.size(); ++i) {
        const std::size_t index = index_of(TapeAccess::place(outputs[i]));
        if (index != 0) sums[index] += flow(seeds[i], TapeAccess::slope(outputs[i]));
        tape.end = std::max(tape.end, index + 1);
    }
    try {
        sweep_backward(tape, sums, first);
    } catch (...) {
        std::fill_n(sums, end(), 0.0);
        throw;
    }
}

void TapeMemory::collect() {
    grads.clear();
    for (const TapeBlock& block : blocks.list) {
        if (grads.size() == variables.size()) break;
        if (block.kind != TapeBlock::Kind::variables) continue;
        double* const first = adjoints.as<double>() + block.first;
        grads.insert(grads.end(), first, first + block.size);
        std::fill_n(first, block.size, 0.0);
    }
    is_swept = true;
}

}  // namespace spool::detail
