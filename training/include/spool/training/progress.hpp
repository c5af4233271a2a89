// A bar that redraws itself on a terminal. Anywhere else, only whole lines are written.
#pragma once

#include <chrono>
#include <cstdint>
#include <iosfwd>
#include <string>

namespace spool::training {

/// The bar that `fit` shows, for a loop of your own.
class ProgressBar {
public:
    /// With a null stream it writes nothing. `done` is where a resumed run starts.
    ProgressBar(std::ostream* out, std::int64_t total, std::int64_t done = 0);
    ProgressBar(const ProgressBar&) = delete;
    ProgressBar& operator=(const ProgressBar&) = delete;
    ~ProgressBar();

    /// Shows the label, the bar, the loss, the learning rate, the speed and the time left: ten times a second at most.
    void update(std::int64_t done, const std::string& label, double loss, double lr);
    /// A line that stays.
    void print(const std::string& line);

private:
    using Clock = std::chrono::steady_clock;

    void erase();

    std::ostream* out_;
    int terminal_;  // Its descriptor, or -1.
    std::int64_t total_;
    std::int64_t first_;
    Clock::time_point start_ = Clock::now();
    Clock::time_point drawn_{};
};

}  // namespace spool::training
