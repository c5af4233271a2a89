// What keeps elimination right at any scale: row scales for pivoting, a test of singularity, and a wide product.
#pragma once

#include <numbers>

#include "linalg/kernels/workspace.hpp"

namespace spool::detail {

/// Whether rows whose largest magnitudes lie between these two can compete for pivots as they are.
template <class T>
bool are_level(T least, T most) {
    return most <= 256 * least && most < safe_level<T> && least > 1 / safe_level<T>;
}

/// Writes a power of two for each row of a square matrix, so that no row wins a pivot by its scale alone.
template <class T>
void find_row_scales(MatrixView<T> a, Index size, T* scales);

/// From the terms `a[i][j] · inverse[j][i]`, which no scaling of rows or columns changes. Each is the determinant's
/// relative change for one in that entry, so their squares say whether rounding the entries could make it zero. Their
/// sum is `size`, unless the rounding of the elimination itself made the inverse up.
inline bool is_singular(double sum, double squares, Index size, double epsilon) {
    const double tolerance = epsilon * (6 + std::sqrt(size));
    return !(squares * tolerance * tolerance < 1 && std::abs(sum - static_cast<double>(size)) < 0.5);
}

/// A product that neither overflows nor vanishes on the way.
class WideProduct {
public:
    WideProduct& operator*=(double factor) {
        const double product = fraction_ * factor;
        if (std::abs(product) > 0x1p-200 && std::abs(product) < 0x1p200) {
            fraction_ = product;
        } else {
            int own = 0;
            int other = 0;
            fraction_ = std::frexp(fraction_, &own) * std::frexp(factor, &other);
            exponent_ += own + other;
        }
        return *this;
    }

    [[nodiscard]] double value() const {
        return exponent_ == 0 ? fraction_
                              : std::ldexp(fraction_, static_cast<int>(std::clamp<Index>(exponent_, -4000, 4000)));
    }
    [[nodiscard]] double sign() const { return (fraction_ > 0) - (fraction_ < 0); }
    [[nodiscard]] double log_magnitude() const {
        return std::log(std::abs(fraction_)) + static_cast<double>(exponent_) * std::numbers::ln2;
    }

private:
    double fraction_ = 1;
    Index exponent_ = 0;
};

}  // namespace spool::detail
