// Switches recording off or on for the calling thread.
#pragma once

#include <utility>

namespace spool {

namespace detail {
extern constinit thread_local bool recording;
}

/// Whether ops on this thread record. Inside a derivative, it tells whether that is being differentiated too.
inline bool grad_enabled() { return detail::recording; }

/// Sets the mode until the end of its scope.
class GradMode {
public:
    [[nodiscard]] explicit GradMode(bool enabled) : previous_(std::exchange(detail::recording, enabled)) {}
    GradMode(const GradMode&) = delete;
    GradMode& operator=(const GradMode&) = delete;
    ~GradMode() { detail::recording = previous_; }

private:
    bool previous_;
};

/// While one lives, ops on this thread record nothing.
class NoGrad : public GradMode {
public:
    [[nodiscard]] NoGrad() : GradMode(false) {}
};

}  // namespace spool
