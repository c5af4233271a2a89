// Curves over epochs, as SVG.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace spool::detail {

struct Curve {
    std::string label;
    std::string colour;
    std::vector<std::optional<double>> values;  ///< One that is absent or not finite leaves a gap.
};

struct Panel {
    std::string title;
    std::vector<Curve> curves;
};

std::string plot_epochs(const std::string& title, const std::vector<Panel>& panels);

}  // namespace spool::detail
