// Finds the path that a call takes, and decides when to record another. Paths are only ever added, so a replay reads
// them without a lock. One thread records at a time, and the others take the tape meanwhile.
#include "call.hpp"
#include "compile/path.hpp"

namespace spool::detail {

using scalars::Real;
using symbols::Recording;

namespace {

constexpr auto relaxed = std::memory_order_relaxed;

constexpr char no_code[] = "no code can be generated here: that needs x86-64 with AVX2, and a system that allows it";
constexpr char new_branch[] = "comparisons come out in too many ways; fmin, fmax, abs and copysign are no branches";
constexpr char new_number[] = "a number that is taken out, by value(), a cast or a pivoting solver, keeps changing";
constexpr char not_a_number[] = "a derivative was NaN, which the tape avoids where the output does not use its cause";
constexpr char new_capture[] = "a captured number has changed; make it an input, or compile the function again";

/// The paths for one kind of derivative.
struct Family {
    static constexpr std::size_t eager = 8, most = 16;

    std::array<std::unique_ptr<const Path>, most> paths;
    std::atomic<std::size_t> count = 0, latest = 0;
    std::atomic<std::int64_t> misses = 0, misses_in_a_row = 0;
    std::atomic<std::int64_t> next_recording = 0;  ///< At so many misses.
    std::atomic<const char*> cause_of_misses = new_branch;
};

bool overlap(std::span<const double> a, std::span<const double> b) {
    return !a.empty() && !b.empty() && std::less()(a.data(), b.data() + b.size()) &&
           std::less()(b.data(), a.data() + a.size());
}

/// Whether the path's guards held.
bool run(const Path& path, Request& request) {
    if (!path.code || path.inputs != request.at.size() || path.shared != request.second.size()) return false;
    if (request.room) {
        request.room->resize(path.derivatives + path.outputs);
        request.derivatives = std::span(*request.room).first(path.derivatives);
        request.values = std::span(*request.room).last(path.outputs);
    }
    if (request.values.size() != path.outputs || request.derivatives.size() != path.derivatives) return false;
    if (path.has_zeros) std::ranges::fill(request.derivatives, 0);
    const codegen::Stream streams[] = {
        {request.at.data()}, {request.second.data()}, {request.values.data()}, {request.derivatives.data()}};
    return path.code->run(streams);
}

/// One comparison tests two numbers.
bool holds_nan(std::span<const double> numbers) {
    for (std::size_t low = 0, high = numbers.size(); low < high;) {
        if (std::isunordered(numbers[low++], numbers[--high])) return true;
    }
    return false;
}

}  // namespace

class Paths {
public:
    explicit Paths(const CompileOptions& options) : options_(options) {}

    const Path* replay(const SymbolicFunction& function, Request& request) {
        if (is_stale_.load(relaxed)) return plainly(new_capture);
        Family& family = families_[static_cast<std::size_t>(request.wanted)];
        const std::size_t count = family.count.load(std::memory_order_acquire);
        // After many misses in a row, few calls even try.
        const std::int64_t streak = family.misses_in_a_row.load(relaxed);
        const bool tries = streak < 32 || streak % 16 == 0;
        for (std::size_t k = 0, at = family.latest.load(relaxed); tries && k < count; ++k, ++at) {
            if (at >= count) at = 0;
            const Path& path = *family.paths[at];
            if (!run(path, request)) continue;
            if (k != 0) family.latest.store(at, relaxed);
            if (streak != 0) family.misses_in_a_row.store(0, relaxed);
            if (is_checked(options_, path.uses.add(), count == 1)) check(path, function, request);
            return holds_nan(request.derivatives) ? (++spoiled_, plainly(not_a_number)) : &path;
        }
        return miss(family, tries, function, request);
    }

    [[nodiscard]] CompileReport report() const {
        CompileReport report{-spoiled_, recordings_, plain_calls_, obstacle_.load()};
        for (const Family& family : families_) {
            for (const auto& path : std::span(family.paths).first(family.count)) report.replays += path->uses.total();
        }
        return report;
    }

private:
    const Path* plainly(const char* obstacle) {
        plain_calls_.fetch_add(1, relaxed);
        if (obstacle) obstacle_.store(obstacle, relaxed);
        return nullptr;
    }

    Recording record(const SymbolicFunction& function, const Request& request) {
        ++recordings_;
        return {function, request.at, request.wanted == Wanted::rows ? request.second : std::span<const double>()};
    }

    [[gnu::cold]] void check(const Path& path, const SymbolicFunction& function, const Request& request) {
        if (record(function, request).fingerprint == path.fingerprint) return;
        is_stale_ = true;
        fail<GraphError>("compile: the function has changed since it was recorded: ", new_capture);
    }

    [[gnu::noinline]] const Path* miss(Family& family, bool has_tried, const SymbolicFunction& function,
                                       Request& request) {
        for (const auto& path : std::span(family.paths).first(family.count)) {
            if (!path->code && path->inputs == request.at.size() && path->shared == request.second.size())
                return plainly(path->obstacle ? path->obstacle : no_code);
        }
        ++family.misses_in_a_row;
        if (++family.misses < family.next_recording || !has_tried || family.count == Family::most)
            return plainly(family.cause_of_misses);
        const std::unique_ptr<std::atomic_flag, void (*)(std::atomic_flag*)> turn(
            is_recording_.test_and_set() ? nullptr : &is_recording_, [](std::atomic_flag* flag) { flag->clear(); });
        if (!turn || family.count == Family::most) return plainly(nullptr);
        if (!codegen::MachineCode::is_available()) {
            family.next_recording = INT64_MAX;
            return plainly(family.cause_of_misses = no_code);
        }

        Recording recording = record(function, request);
        if (recording.takes_numbers_out) family.cause_of_misses = new_number;
        const auto is_known = [&](const auto& path) { return path && path->fingerprint == recording.fingerprint; };
        auto found = std::ranges::find_if(family.paths, is_known);
        if (found == family.paths.end()) {
            *(found = family.paths.begin() + family.count) = std::make_unique<Path>(recording, request);
            ++family.count;
        }
        // A path that is costly, or one of many, is recorded only once the misses have doubled.
        if (family.count >= Family::eager || recording.line.size() > 100'000)
            family.next_recording = 2 * family.misses + 32;
        if (!run(**found, request)) return plainly((*found)->obstacle);
        (*found)->uses.add();
        return holds_nan(request.derivatives) ? (++spoiled_, plainly(not_a_number)) : found->get();
    }

    const CompileOptions options_;
    std::array<Family, static_cast<std::size_t>(Wanted::rows) + 1> families_;
    std::atomic<bool> is_stale_ = false;
    std::atomic_flag is_recording_;
    std::atomic<std::int64_t> recordings_ = 0, plain_calls_ = 0, spoiled_ = 0;
    std::atomic<const char*> obstacle_ = "";
};

std::shared_ptr<Paths> new_paths(const CompileOptions& options) { return std::make_shared<Paths>(options); }
CompileReport report_of(const Paths& paths) { return paths.report(); }

const Path* replay(Paths& paths, const SymbolicFunction& function, Request& request) {
    if (overlap(request.at, request.values) || overlap(request.at, request.derivatives) ||
        overlap(request.values, request.derivatives))
        fail("compile: the spans for the point and for the results overlap");
    return paths.replay(function, request);
}

std::optional<Tensor> replay_dense(Paths& paths, const SymbolicFunction& function, Request request) {
    std::vector<double> room;
    request.room = &room;
    const Path* const path = paths.replay(function, request);
    if (!path) return std::nullopt;
    return tensor(request.derivatives, path->shape.empty() ? Shape{path->inputs} : Shape{path->outputs, path->inputs});
}

std::optional<scalars::SparseMatrix> replay_sparse(Paths& paths, const SymbolicFunction& function, Request request) {
    std::vector<double> room;
    request.room = &room;
    const Path* const path = paths.replay(function, request);
    if (!path) return std::nullopt;
    scalars::SparseMatrix matrix = path->pattern;
    room.resize(path->derivatives);
    matrix.values = std::move(room);
    return matrix;
}

std::optional<RealOutputs> replay_on_tape(Paths& paths, const SymbolicFunction& function, const std::vector<Real>& x) {
    const std::vector<double> at(x.begin(), x.end());
    std::vector<double> room;
    const bool is_constant = std::ranges::all_of(x, &Real::is_constant);
    Request request{.wanted = is_constant ? Wanted::values : Wanted::sparse_jacobian, .at = at, .room = &room};
    const Path* const path = paths.replay(function, request);
    if (!path) return std::nullopt;
    RealOutputs outputs(request.values);
    outputs.shape = path->shape;
    const scalars::SparseMatrix& pattern = path->pattern;
    for (std::int64_t i = 0; i < pattern.rows; ++i) {
        Real& y = outputs.numbers[i];
        for (std::int64_t k = pattern.row_starts[i]; k < pattern.row_starts[i + 1]; ++k)
            y = Real::chain(y.value(), y, 1, x[pattern.columns[k]], request.derivatives[k]);
    }
    return outputs;
}

void fill_from_tape(const scalars::VectorFunction& function, const Request& request) {
    const auto noting_values = [&](std::vector<Real>& x) {
        RealOutputs outputs = function(x);
        const std::size_t count = outputs.numbers.size();
        if (request.values.size() != count || request.derivatives.size() != count * request.at.size()) {
            fail<ShapeError>("compile: there are ", count, " values and ", count * request.at.size(),
                             " derivatives, but the spans hold ", request.values.size(), " and ",
                             request.derivatives.size());
        }
        std::ranges::transform(outputs.numbers, request.values.begin(), &Real::value);
        return outputs;
    };
    const Tensor slopes = scalars::jacobian(noting_values, {request.at.begin(), request.at.end()});
    std::ranges::copy(slopes.data<double>(), request.derivatives.begin());
}

}  // namespace spool::detail
