// Which of two numbers is the extreme one, for reductions and scatters alike.
#pragma once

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

}  // namespace spool::detail
