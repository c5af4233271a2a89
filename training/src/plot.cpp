// A history as SVG.
#include <spool/io/files.hpp>
#include <spool/training/history.hpp>
#include <utility>

#include "common.hpp"

namespace spool::training {
namespace {

using detail::text;

constexpr double page_width = 640;
constexpr double panel_height = 260;
constexpr double left = 70;
constexpr double right = page_width - 20;

std::string label_at(double x, double y, std::string_view attributes, std::string_view label) {
    std::string escaped;
    for (const char c : detail::printable(label))
        escaped += c == '&' ? "&amp;" : c == '<' ? "&lt;" : c == '>' ? "&gt;" : std::string(1, c);
    return text("<text x='", x, "' y='", y, "' ", attributes, ">", escaped, "</text>\n");
}

/// Maps values to the page, with ticks at round numbers.
struct Axis {
    double low;
    double high;
    double from;
    double to;

    [[nodiscard]] double place(double value) const { return from + (value - low) / (high - low) * (to - from); }

    [[nodiscard]] std::vector<double> ticks(double least_step) const {
        const double rough = std::max((high - low) / 6, least_step);
        const double decade = std::pow(10, std::floor(std::log10(rough)));
        const double step = decade * (rough <= decade ? 1 : rough <= 2 * decade ? 2 : rough <= 5 * decade ? 5 : 10);
        std::vector<double> values;
        for (double n = std::ceil(low / step); n * step <= high; ++n) values.push_back(n * step + 0.0);  // No -0.
        return values;
    }
};

/// Values by epoch, from 1. An epoch without one leaves a gap.
using Curve = std::map<double, double>;
/// By label.
using Panel = std::map<std::string, Curve>;

Axis value_axis(const Panel& panel, double top, double bottom) {
    std::vector<double> values;
    for (const auto& [label, curve] : panel) {
        for (const auto& [epoch, value] : curve) values.push_back(value);
    }
    if (values.empty()) values = {0, 1};
    const auto [low, high] = std::ranges::minmax(values);
    const double margin = std::max({0.06 * (high - low), 1e-3 * std::abs(high), 1e-30});
    return {low - margin, high + margin, bottom, top};
}

std::string draw_curve(const Curve& curve, const char* colour, bool has_dots, const Axis& x, const Axis& y) {
    std::string path;
    std::string dots;
    for (const auto& [epoch, value] : curve) {
        path += text(curve.contains(epoch - 1) ? "L" : "M", x.place(epoch), " ", y.place(value));
        if (has_dots)
            dots += text("<circle cx='", x.place(epoch), "' cy='", y.place(value), "' r='2.5' fill='", colour, "'/>\n");
    }
    return text("<path d='", path, "' fill='none' stroke='", colour, "' stroke-width='1.8'/>\n", dots);
}

std::string draw_panel(const std::string& title, const Panel& panel, std::size_t epochs, double offset) {
    const double top = offset + 36;
    const double bottom = offset + panel_height - 44;
    const Axis x{0.7, static_cast<double>(std::max<std::size_t>(epochs, 1)) + 0.3, left, right};
    const Axis y = value_axis(panel, top, bottom);

    std::string svg = label_at(left, top - 10, "font-weight='bold'", title);
    for (const double tick : y.ticks(0)) {
        svg += text("<path d='M", left, " ", y.place(tick), "H", right, "' stroke='#e3e3e3'/>\n");
        svg += label_at(left - 6, y.place(tick) + 4, "text-anchor='end'", text(tick));
    }
    for (const double tick : x.ticks(1))
        svg += label_at(x.place(tick), bottom + 17, "text-anchor='middle'", text(tick));
    svg += text("<path d='M", left, " ", top, "V", bottom, "H", right, "' fill='none' stroke='#555'/>\n");
    svg += label_at((left + right) / 2, bottom + 34, "text-anchor='middle'", "epoch");
    double legend = right - 80 * static_cast<double>(panel.size());
    for (const auto& [label, curve] : panel) {
        const char* const colour = label == "training" ? "#1f6fb2" : "#d9730d";
        svg += draw_curve(curve, colour, epochs <= 50, x, y);
        svg += label_at(legend += 80, top - 10, text("text-anchor='end' fill='", colour, "'"), label);
    }
    return svg;
}

}  // namespace

std::string History::to_svg(const std::string& title) const {
    Panel losses{{"training", {}}};
    std::map<std::string, Panel> metrics;
    for (std::size_t i = 0; i < epochs.size(); ++i) {
        const auto add = [&](Curve& curve, double value) {
            if (std::abs(value) < 1e300) curve.emplace(i + 1, value);
        };
        add(losses["training"], epochs[i].loss);
        if (epochs[i].validation_loss) add(losses["validation"], *epochs[i].validation_loss);
        for (const auto& [name, value] : epochs[i].metrics) add(metrics[name]["validation"], value);
    }
    std::string body = title.empty() ? "" : label_at(page_width / 2, 24, "text-anchor='middle' font-size='16'", title);
    double height = title.empty() ? 0 : 28;
    body += draw_panel("loss", losses, epochs.size(), height);
    for (const auto& [name, panel] : metrics) body += draw_panel(name, panel, epochs.size(), height += panel_height);
    height += panel_height;
    return text("<svg xmlns='http://www.w3.org/2000/svg' width='", page_width, "' height='", height, "' viewBox='0 0 ",
                page_width, " ", height,
                "' font-family='sans-serif' font-size='12'>\n<rect width='100%' height='100%' fill='white'/>\n", body,
                "</svg>\n");
}

void History::save_svg(const std::filesystem::path& path, const std::string& title) const {
    io::write_file(path, to_svg(title));
}

}  // namespace spool::training
