// Checks on options. Each returns the value, and those on numbers refuse NaN.
#pragma once

#include <cmath>
#include <spool/detail/fail.hpp>
#include <string_view>

namespace spool::detail {

template <class T>
T require_positive(std::string_view owner, std::string_view option, T value) {
    if (!(value > 0) || !std::isfinite(value)) fail(owner, ": ", option, " must be positive and finite, not ", value);
    return value;
}

template <class T>
T require_not_negative(std::string_view owner, std::string_view option, T value) {
    if (!(value >= 0) || !std::isfinite(value))
        fail(owner, ": ", option, " must be finite and at least 0, not ", value);
    return value;
}

inline std::string_view require_either(std::string_view owner, std::string_view option, std::string_view value,
                                       std::string_view first, std::string_view second) {
    if (value != first && value != second)
        fail(owner, ": the ", option, " is \"", first, "\" or \"", second, "\", not \"", value, "\"");
    return value;
}

inline double require_fraction(std::string_view owner, std::string_view option, double value) {
    if (!(value >= 0 && value <= 1)) fail(owner, ": ", option, " must be from 0 to 1, not ", value);
    return value;
}

inline double require_below_one(std::string_view owner, std::string_view option, double value) {
    if (!(value >= 0 && value < 1)) fail(owner, ": ", option, " must be at least 0 and below 1, not ", value);
    return value;
}

}  // namespace spool::detail
