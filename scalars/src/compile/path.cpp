// From a recording to machine code, by way of the derivatives that were asked for.
#include "compile/path.hpp"

#include <algorithm>

namespace spool::detail {

using codegen::Code, codegen::Id, codegen::MachineCode, codegen::Store, codegen::Sweeps;
using symbols::Recording;

namespace {

/// By one sweep for each input or for each output, whichever are fewer.
void add_jacobian(Recording& recording, Path& path, bool is_sparse, std::vector<Store>& stores) {
    struct Entry {
        std::int64_t row, column;
        Id value;
    };
    const bool is_forward = path.inputs < path.outputs;
    Sweeps sweeps(recording.line, recording.tangents, path.inputs, is_forward);
    std::vector<Entry> entries;
    for (std::uint32_t start = 0; start < std::min(path.inputs, path.outputs); ++start) {
        for (const auto& [end, value] : sweeps.run(std::array{Sweeps::End(start, recording.line.one)}))
            entries.push_back({is_forward ? end : start, is_forward ? start : end, value});
        if (sweeps.work() > 2 * scalars::max_instructions) return void(path.obstacle = symbols::too_large);
    }
    std::ranges::stable_sort(entries, {}, &Entry::row);
    path.derivatives = is_sparse ? entries.size() : path.inputs * path.outputs;
    if (path.derivatives > 1U << 27) path.obstacle = symbols::too_large;
    path.has_zeros = entries.size() < path.derivatives;
    scalars::SparseMatrix& pattern = path.pattern;
    pattern = {static_cast<std::int64_t>(path.outputs), static_cast<std::int64_t>(path.inputs)};
    pattern.row_starts.resize(path.outputs + 1);
    for (const auto& [row, column, value] : entries) {
        const std::int64_t place = is_sparse ? std::ssize(pattern.columns) : row * pattern.cols + column;
        stores.push_back({{3, static_cast<std::uint32_t>(place)}, value});
        pattern.columns.push_back(column);
        ++pattern.row_starts[row + 1];
    }
    std::partial_sum(pattern.row_starts.begin(), pattern.row_starts.end(), pattern.row_starts.begin());
}

/// The Jacobian of the first so many outputs, times a vector in a stream, from either side. 0 stands for a zero.
std::vector<Id> jacobian_product(Recording& recording, std::size_t outputs, std::size_t inputs, bool is_forward,
                                 std::uint32_t stream) {
    std::vector<Sweeps::End> seeds;
    for (std::uint32_t k = 0; k < (is_forward ? inputs : outputs); ++k)
        seeds.emplace_back(k, recording.line.load({stream, k}));
    std::vector<Id> product(is_forward ? outputs : inputs);
    Sweeps sweeps(recording.line, std::span(recording.tangents).first(outputs), inputs, is_forward);
    for (const auto& [end, value] : sweeps.run(seeds)) product[end] = value;
    return product;
}

void add_lanes(Recording& recording, Path& path) {
    codegen::StraightLine& line = recording.line;
    const codegen::Target lanes{.in_lanes = true, .spacing = rows_at_once};
    for (Id id = 1; id < line.size(); ++id) path.calls += line[id].code == Code::call ? 1 : 0;
    Id served = line.guards_hold();
    std::vector<Store> stores{{{2, 0}, served}};
    for (std::uint32_t k = 0; k < path.outputs; ++k) stores.push_back({{2, 1 + k}, recording.values[k]});
    path.row_values = MachineCode::of(line, std::exchange(stores, {}), lanes);

    const std::vector<Id> gradient = jacobian_product(recording, path.outputs, path.inputs + path.shared, false, 3);
    Id total = line.one;
    for (const Id part : gradient) total = part != 0 ? line.add(Code::add, {total, part}) : total;
    served = line.add(Code::bit_and, {served, line.compare(codegen::Relation::equal, total, total)});
    stores.push_back({{2, 0}, served});
    for (std::uint32_t k = 0; k < gradient.size(); ++k) {
        if (gradient[k] == 0) continue;
        const codegen::Address to{2, 1 + k};
        const Id part = k < path.inputs ? gradient[k] : line.add(Code::bit_and, {served, gradient[k]});
        stores.push_back({to, k < path.inputs ? part : line.add(Code::add, {line.load(to), part})});
    }
    path.row_gradients = MachineCode::of(line, std::move(stores), lanes);
}

}  // namespace

Path::Path(Recording& recording, const Request& request)
    : inputs(request.at.size()),
      shared(request.second.size()),
      fingerprint(recording.fingerprint),
      shape(recording.shape),
      outputs(recording.values.size()),
      obstacle(recording.obstacle) {
    if (obstacle) return;
    std::vector<Store> stores;
    for (std::uint32_t k = 0; k < outputs; ++k) stores.push_back({{2, k}, recording.values[k]});
    if (request.wanted == Wanted::rows) {
        if (inputs + shared + outputs > 1 << 16) obstacle = "a row has more than 65,536 inputs and outputs";
        if (!obstacle) add_lanes(recording, *this);
    } else if (request.wanted == Wanted::hvp) {
        derivatives = inputs;
        for (std::uint32_t k = 0; const Id part : jacobian_product(recording, inputs, inputs, true, 1))
            stores.push_back({{3, k++}, part != 0 ? part : recording.line.constant(0)});
    } else if (request.wanted != Wanted::values) {
        add_jacobian(recording, *this, request.wanted != Wanted::jacobian && request.wanted != Wanted::hessian, stores);
    }
    if (recording.is_full()) obstacle = symbols::too_large;
    if (!obstacle) code = MachineCode::of(recording.line, std::move(stores), {});
}

}  // namespace spool::detail
