#include <sys/ioctl.h>
#include <unistd.h>

#include <iostream>
#include <spool/training/progress.hpp>

#include "common.hpp"

namespace spool::training {
namespace {

int terminal_behind(const std::ostream* out) {
    const int file = out == &std::cout ? STDOUT_FILENO : out == &std::cerr || out == &std::clog ? STDERR_FILENO : -1;
    return isatty(file) ? file : -1;
}

/// A line that wrapped could not be drawn over.
std::size_t usable_width(int terminal) {
    winsize size{};
    return ioctl(terminal, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1 : 79;
}

}  // namespace

ProgressBar::ProgressBar(std::ostream* out, std::int64_t total, std::int64_t done)
    : out_(out), terminal_(terminal_behind(out)), total_(std::max<std::int64_t>(total, 1)), first_(done) {}

ProgressBar::~ProgressBar() { erase(); }

void ProgressBar::update(std::int64_t done, const std::string& label, double loss, double lr) {
    if (terminal_ < 0 || done <= first_ || Clock::now() - drawn_ < std::chrono::milliseconds(100)) return;
    drawn_ = Clock::now();
    const double speed = static_cast<double>(done - first_) / std::chrono::duration<double>(drawn_ - start_).count();
    const auto left = static_cast<std::int64_t>(static_cast<double>(total_ - std::min(done, total_)) / speed);
    constexpr std::size_t cells = 14;
    const auto filled = static_cast<std::size_t>(std::min(done, total_)) * cells / static_cast<std::size_t>(total_);

    std::ostringstream line;
    line << label << " [" << std::string(filled, '#') << std::string(cells - filled, '.') << "] loss "
         << std::setprecision(4) << loss << " lr " << std::setprecision(2) << lr << ' ' << std::fixed
         << std::setprecision(speed < 10 ? 1 : 0) << speed << "/s " << left / 60 << ':' << std::setw(2)
         << std::setfill('0') << left % 60 << " left";
    *out_ << '\r' + line.str().substr(0, usable_width(terminal_)) + "\033[K" << std::flush;
}

void ProgressBar::print(const std::string& line) {
    erase();
    if (out_) *out_ << line + '\n' << std::flush;
}

void ProgressBar::erase() {
    if (drawn_ != Clock::time_point()) *out_ << "\r\033[K" << std::flush;
    drawn_ = {};
}

}  // namespace spool::training
