// What the transforms that enclose the running code ask of it.
#pragma once

#include <utility>

namespace spool::detail {

struct Nesting {
    /// A transform may differentiate what is computed here, so a gradient taken here keeps its history.
    bool differentiated = false;
    /// False in forward mode while nothing will go backward: a node is then dropped as soon as it has its tangent.
    bool keeps_tape = true;
};

extern constinit thread_local Nesting nesting;

/// Gives a variable a value until the end of its scope.
template <class T>
class Replace {
public:
    Replace(T& variable, T value) : variable_(variable), before_(std::exchange(variable, std::move(value))) {}
    Replace(const Replace&) = delete;
    Replace& operator=(const Replace&) = delete;
    ~Replace() { variable_ = std::move(before_); }

private:
    T& variable_;
    T before_;
};

}  // namespace spool::detail
