#include "compile/row_lanes.hpp"

#include <algorithm>
#include <spool/detail/parallel.hpp>

namespace spool::detail {
namespace {

/// Sums are made for so many rows at a time, whatever the threads.
constexpr std::int64_t rows_in_a_part = 16 * rows_at_once;

using Chosen = std::span<const std::int64_t>;

/// From rows of `width` to one array for each column.
void gather(const double* rows, std::size_t width, Chosen chosen, double* columns) {
    for (std::size_t j = 0; j < width; ++j) {
        for (std::size_t i = 0; i < chosen.size(); ++i) columns[j * rows_at_once + i] = rows[chosen[i] * width + j];
    }
}

struct LaneRun {
    const codegen::MachineCode& code;
    const double* seeds;
    std::size_t seed_width;
    double* results;  ///< By rows, or null.
    std::size_t result_width;
    std::size_t sum_count = 0;
    double* sums = nullptr;

    /// Gives the rows that the code served, and the others, whose results are not good.
    std::pair<RowNumbers, RowNumbers> on(const RowData& data, Chosen all) const {
        const std::int64_t parts = ceil_div(std::ssize(all), rows_in_a_part);
        RowNumbers served(all.size()), missed(all.size());
        PoolVector<double> part_sums(parts * sum_count);
        parallel_each(parts, 1, [&](std::int64_t part) {
            const std::int64_t first = part * rows_in_a_part, count = std::min(std::ssize(all) - first, rows_in_a_part);
            run_part(data, all.subspan(first, count), part_sums.data() + part * sum_count, &served[first]);
        });
        for (std::size_t i = 0; i < part_sums.size(); ++i) sums[i % sum_count] += part_sums[i];
        std::size_t count = 0;
        for (std::size_t i = 0; i < all.size(); ++i) {  // A branch here would be as hard to predict as the data.
            const std::int64_t flag = served[i];
            served[count] = missed[i - count] = all[i];
            count += flag;
        }
        served.resize(count);
        missed.resize(all.size() - count);
        return {std::move(served), std::move(missed)};
    }

    void run_part(const RowData& data, Chosen part, double* part_sums, std::int64_t* flags) const {
        PoolVector<double> memory((data.width + seed_width + 1 + result_width + sum_count) * rows_at_once);
        double *const in = memory.data(), *const seeds_in = in + data.width * rows_at_once;
        double *const served = seeds_in + seed_width * rows_at_once, *const out = served + rows_at_once;
        const codegen::Stream streams[] = {{in}, {data.shared.data()}, {served}, {seeds_in}};
        for (; !part.empty(); part = part.subspan(std::min(std::ssize(part), rows_at_once))) {
            const Chosen chosen = part.first(std::min(std::ssize(part), rows_at_once));
            gather(data.first, data.width, chosen, in);
            gather(seeds, seed_width, chosen, seeds_in);
            code.run(streams, 1, std::ssize(chosen));
            for (std::size_t i = 0; i < chosen.size(); ++i) *flags++ = std::bit_cast<std::int64_t>(served[i]) & 1;
            for (std::size_t j = 0; results && j < result_width; ++j) {
                for (std::size_t i = 0; i < chosen.size(); ++i)
                    results[chosen[i] * result_width + j] = out[j * rows_at_once + i];
            }
        }
        for (std::size_t j = 0; j < sum_count; ++j) {
            const double* const lanes = out + (result_width + j) * rows_at_once;
            part_sums[j] = std::accumulate(lanes, lanes + rows_at_once, 0.0);
        }
    }
};

}  // namespace

RowLanes::RowLanes(Paths& paths, const SymbolicFunction& function, const RowData& data, const Shape& output,
                   double* values, RowNumbers& left, std::size_t least_calls) {
    std::vector<double> room;
    RowNumbers alone;
    // A pass costs each row about a tenth of its tape, so only so many may serve few of them.
    for (int poor_passes = 0; poor_passes < 3 && !left.empty();) {
        Request request{.wanted = Wanted::rows, .at = data.row(left[0]), .second = data.shared, .room = &room};
        const Path* const path = replay(paths, function, request);
        if (!path || path->shape != output || !path->row_values || !path->row_gradients) break;
        if (groups_.empty() && path->calls < least_calls) break;
        auto [served, missed] = LaneRun{*path->row_values, nullptr, 0, values, path->outputs}.on(data, left);
        poor_passes += 8 * served.size() < left.size() ? 1 : 0;
        groups_.emplace_back(path, std::move(served));
        // Vector math rounds otherwise, so a row may miss its own path.
        if (!missed.empty() && missed[0] == left[0]) {
            alone.push_back(left[0]);
            missed.erase(missed.begin());
        }
        left = std::move(missed);
    }
    left.insert(left.begin(), alone.begin(), alone.end());
}

void RowLanes::pull_back(const RowData& data, const double* seeds, double* by_rows, double* by_shared,
                         RowNumbers& left) const {
    for (const auto& [path, rows] : groups_) {
        const LaneRun run{*path->row_gradients, seeds,    path->outputs, by_rows, data.width,
                          data.shared.size(),   by_shared};
        std::ranges::copy(run.on(data, rows).second, std::back_inserter(left));
    }
}

}  // namespace spool::detail
