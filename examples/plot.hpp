// Draws curves and points into an SVG file, in panels side by side.
#pragma once

#include <algorithm>
#include <cmath>
#include <fstream>
#include <spool/ops.hpp>
#include <string>
#include <vector>

namespace plot {

inline const std::string colours[] = {"#0072b2", "#d55e00", "#009e73", "#777777"};

struct Series {
    std::string label;  // None leaves it out of the legend.
    std::string colour;
    spool::Tensor x, y;
    bool as_points = false;
};

struct Panel {
    std::string title, x_label;
    std::vector<Series> series;
};

/// The range of one coordinate, with a margin, and round numbers within it.
struct Axis {
    Axis(const Panel& panel, spool::Tensor Series::* coordinate) {
        for (const Series& series : panel.series) {
            low = std::min(low, spool::amin(series.*coordinate).item());
            high = std::max(high, spool::amax(series.*coordinate).item());
        }
        const double span = high > low ? high - low : 1, decade = std::pow(10, std::floor(std::log10(span / 3)));
        const double step = decade * (span / decade > 15 ? 5 : span / decade > 6 ? 2 : 1);
        low -= span / 25, high += span / 25;
        for (double k = std::ceil(low / step); k * step <= high; ++k) ticks.push_back(k * step + 0.0);
    }
    [[nodiscard]] double share(double value) const { return (value - low) / (high - low); }

    double low = HUGE_VAL, high = -HUGE_VAL;
    std::vector<double> ticks;
};

inline void draw(std::ostream& svg, const Panel& panel) {
    const Axis across(panel, &Series::x), up(panel, &Series::y);
    const auto x_of = [&](double x) { return 50 + 330 * across.share(x); };
    const auto y_of = [&](double y) { return 280 - 220 * up.share(y); };
    const auto write = [&](double x, double y, const char* anchor, const auto& text,
                           const std::string& colour = "#222") {
        svg << "<text x='" << x << "' y='" << y << "' text-anchor='" << anchor << "' fill='" << colour << "'>" << text
            << "</text>\n";
    };
    write(215, 22, "middle", panel.title);
    write(215, 318, "middle", panel.x_label);
    for (const double x : across.ticks) {
        svg << "<path d='M" << x_of(x) << " 60v220' stroke='#e4e4e4'/>\n";
        write(x_of(x), 297, "middle", x);
    }
    for (const double y : up.ticks) {
        svg << "<path d='M50 " << y_of(y) << "h330' stroke='#e4e4e4'/>\n";
        write(44, y_of(y) + 4, "end", y);
    }
    for (double legend = 50; const Series& series : panel.series) {
        // A point is a line of no length, with round ends.
        svg << "<path fill='none' stroke-linecap='round' stroke='" << series.colour << "' stroke-width='"
            << (series.as_points ? 5 : 1.5) << "' d='";
        for (std::int64_t i = 0; i < series.x.numel(); ++i) {
            svg << (i == 0 || series.as_points ? 'M' : 'L') << x_of(series.x.at({i})) << ' ' << y_of(series.y.at({i}))
                << (series.as_points ? "h0.01" : "");
        }
        svg << "'/>\n";
        if (series.label.empty()) continue;
        write(legend, 48, "start", series.label, series.colour);
        legend += 20 + 7 * static_cast<double>(series.label.size());
    }
}

inline void save(const std::string& path, const std::vector<Panel>& panels) {
    std::ofstream svg(path);
    svg << "<svg xmlns='http://www.w3.org/2000/svg' width='" << 400 * panels.size()
        << "' height='330' font-family='sans-serif' font-size='13'>\n<rect width='100%' height='100%' fill='white'/>\n";
    for (std::size_t i = 0; i < panels.size(); ++i) {
        svg << "<g transform='translate(" << 400 * i << ")'>\n";
        draw(svg, panels[i]);
        svg << "</g>\n";
    }
    if (!(svg << "</svg>\n" << std::flush)) throw spool::FileError("cannot write " + path);
}

}  // namespace plot
