#include <iomanip>
#include <sstream>

#include "tree.hpp"

namespace spool::nn {
namespace {

using Row = std::array<std::string, 4>;

std::string own_shapes(const Module& module) {
    std::string shapes;
    for (const auto& member : detail::ModuleAccess::members(module)) {
        if (!member.parameter || member.parameter->is_buffer()) continue;
        shapes += detail::text(shapes.empty() ? "" : ", ", member.path, " ", member.parameter->shape());
    }
    return shapes;
}

}  // namespace

std::string summary(const Module& module) {
    std::vector<Row> rows{{"layer", "kind", "elements", "parameters"}};
    module.walk([&](const LayerPath& path, const Module& layer) {
        rows.push_back({path.empty() ? "(model)" : path.to_string(), layer.kind(),
                        std::to_string(layer.parameters().statistics().total), own_shapes(layer)});
    });
    std::array<int, 3> widths{};
    for (const Row& row : rows) {
        for (std::size_t c = 0; c < widths.size(); ++c)
            widths[c] = std::max(widths[c], static_cast<int>(row[c].size()));
    }
    std::ostringstream out;
    for (const auto& [path, kind, count, shapes] : rows) {
        out << std::left << std::setw(widths[0] + 2) << path << std::setw(widths[1] + 2) << kind << std::right
            << std::setw(widths[2]) << count << (shapes.empty() ? "" : "  ") << shapes << '\n';
    }
    const ParameterStatistics totals = module.parameters().statistics();
    return out.str() + detail::text(totals.trainable, " trainable, ", totals.frozen, " frozen, ",
                                    module.buffers().statistics().total, " in buffers\n");
}

std::ostream& operator<<(std::ostream& out, const Module& module) { return out << summary(module); }

}  // namespace spool::nn
