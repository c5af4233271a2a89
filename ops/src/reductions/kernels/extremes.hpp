// Finding the greatest or least elements along a dimension. Nothing here records.
#pragma once

#include <spool/detail/layout.hpp>
#include <spool/tensor.hpp>

namespace spool::detail {

/// Of two numbers the greater, or the first NaN.
struct Greatest {
    template <class T>
    static bool beats(T offer, T best) {
        return !(offer <= best) && best == best;  // NOLINT(misc-redundant-expression): suits integers too.
    }
    template <class T>
    T operator()(T best, T offer) const {
        return beats(offer, best) ? offer : best;
    }
};

/// Of two numbers the lesser, or the first NaN.
struct Least {
    template <class T>
    static bool beats(T offer, T best) {
        return !(offer >= best) && best == best;  // NOLINT(misc-redundant-expression): suits integers too.
    }
    template <class T>
    T operator()(T best, T offer) const {
        return beats(offer, best) ? offer : best;
    }
};

enum class Extreme : bool { least, greatest };

/// The extremes of a tensor that is not empty, seen as `around`. The result has `shape`.
Tensor extreme_values(const Tensor& x, const Around& around, Extreme extreme, const Shape& shape);
/// Where the first of each is.
Tensor extreme_indices(const Tensor& x, const Around& around, Extreme extreme, const Shape& shape);

}  // namespace spool::detail
