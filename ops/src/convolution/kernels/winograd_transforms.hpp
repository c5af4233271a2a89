// The transforms of Winograd's F(2x2, 3x3). A 2x2 tile of the output is Aᵀ (G w Gᵀ ⊙ Bᵀ x B) A, for a 3x3 kernel w and
// a 4x4 tile x of the input. Their factors are 1 and 1/2 only, so they lose next to no precision.
#pragma once

#include <cstdint>

namespace spool::detail {

inline constexpr std::int64_t winograd_points = 16;

/// Each works on `channels` tiles at once, a multiple of the widest vector. An element of a tile is an array over the
/// channels: `tile` lists those in row-major order, and the transformed ones lie `stride` apart.
template <class T>
struct WinogradTransforms {
    using Into = void (*)(const T* const* tile, T* points, std::int64_t stride, std::int64_t channels);
    using Back = void (*)(const T* points, std::int64_t stride, T* const* tile, std::int64_t channels);

    Into input;            ///< Bᵀ x B
    Into weight;           ///< G w Gᵀ
    Back output;           ///< Aᵀ p A
    Into output_gradient;  ///< A g Aᵀ
    Back weight_gradient;  ///< Gᵀ p G
};

template <class T>
const WinogradTransforms<T>& winograd_transforms();

}  // namespace spool::detail
