// Running a piece of a model again as if for the first time.
#pragma once

#include <spool/parameter.hpp>
#include <spool/random.hpp>
#include <utility>

namespace spool::detail {

/// While it lives, this thread draws the random numbers of `from` and writes no buffer. Then its own stream goes on.
class Replay {
public:
    explicit Replay(const Generator& from)
        : generator_(std::exchange(default_generator(), from)), locked_(std::exchange(buffers_locked, true)) {}
    Replay(const Replay&) = delete;
    Replay& operator=(const Replay&) = delete;
    ~Replay() {
        default_generator() = generator_;
        buffers_locked = locked_;
    }

private:
    Generator generator_;
    bool locked_;
};

}  // namespace spool::detail
