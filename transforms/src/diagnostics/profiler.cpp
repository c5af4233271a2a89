#include <algorithm>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <ostream>
#include <spool/profiler.hpp>
#include <sstream>

namespace spool {
namespace {

using Seconds = std::chrono::duration<double>;
using Microseconds = std::chrono::duration<double, std::micro>;

std::string title_of(const ProfileRow& row) { return row.backward ? row.name + " backward" : row.name; }

}  // namespace

void Profiler::on_begin(const OpEvent& op) {
    inner_time_.resize(op.depth);
    inner_time_.emplace_back();
}

void Profiler::on_end(const OpEvent& op) {
    inner_time_.resize(op.depth + 1);
    if (op.depth > 0) inner_time_[op.depth - 1] += op.duration;

    ProfileRow& row = rows_[{op.name, op.backward}];
    if (row.calls++ == 0) row = {.name = std::string(op.name), .backward = op.backward, .calls = 1};
    row.seconds += Seconds(op.duration).count();
    row.self_seconds += Seconds(op.duration - inner_time_.back()).count();
    for (const Tensor& output : op.outputs) row.bytes += output.defined() ? output.nbytes() : 0;
    if (calls_.size() < options_.max_trace_events) calls_.push_back({&row, op.start, op.duration});
}

std::vector<ProfileRow> Profiler::rows() const {
    std::vector<ProfileRow> rows;
    for (const auto& [key, row] : rows_) rows.push_back(row);
    std::ranges::sort(rows, std::greater(), &ProfileRow::self_seconds);
    return rows;
}

void Profiler::write_chrome_trace(std::ostream& out) const {
    out << R"({"traceEvents":[)";
    for (const Call& call : calls_) {
        const nlohmann::json event{{"name", title_of(*call.row)},
                                   {"cat", call.row->backward ? "backward" : "forward"},
                                   {"ph", "X"},
                                   {"pid", 0},
                                   {"tid", 0},
                                   {"ts", Microseconds(call.start - start_).count()},
                                   {"dur", Microseconds(call.duration).count()}};
        out << (&call == calls_.data() ? "\n" : ",\n")
            << event.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
    }
    out << "\n]}\n";
}

std::ostream& operator<<(std::ostream& out, const Profiler& profiler) {
    const std::vector<ProfileRow> rows = profiler.rows();
    std::size_t width = 2;
    for (const ProfileRow& row : rows) width = std::max(width, title_of(row).size());

    std::ostringstream table;  // The caller's stream keeps its flags.
    table << std::fixed << std::setprecision(3);
    const auto line = [&](const std::string& title, const auto&... cells) {
        table << title << std::string(width - title.size(), ' ');
        ((table << ' ' << std::setw(12) << cells), ...) << '\n';
    };
    line("op", "calls", "self ms", "total ms", "bytes");
    for (const ProfileRow& row : rows)
        line(title_of(row), row.calls, row.self_seconds * 1e3, row.seconds * 1e3, row.bytes);
    return out << table.str();
}

}  // namespace spool
