// The transforms of Winograd's F(2x2, 3x3). A 2x2 tile of the output is Aᵀ (G w Gᵀ ⊙ Bᵀ x B) A, for a 3x3 kernel w and
// a 4x4 tile x of the input. Their factors are 1 and 1/2 only, so they lose next to no precision.
#pragma once

#include <cstdint>

namespace spool::detail {

inline constexpr std::int64_t winograd_points = 16;

/// Tiles that are transformed together. An element of a tile is an array over the channels.
struct TileRun {
    std::int64_t stride;    ///< Between the transformed elements of a tile.
    std::int64_t channels;  ///< Whole vectors of them are read and written.
    std::int64_t count = 1;
    std::int64_t step = 0;  ///< From one tile to the next when transformed. In the image they lie twice as far apart.
};

/// `tile` lists the elements of the first tile in row-major order.
template <class T>
struct WinogradTransforms {
    using Into = void (*)(const T* const* tile, T* points, TileRun run);
    using Back = void (*)(T* const* tile, const T* points, TileRun run);

    Into input;            ///< Bᵀ x B
    Into weight;           ///< G w Gᵀ
    Back output;           ///< Aᵀ p A
    Into output_gradient;  ///< A g Aᵀ
    Back weight_gradient;  ///< Gᵀ p G
};

const WinogradTransforms<float>& winograd_transforms(float);
const WinogradTransforms<double>& winograd_transforms(double);

}  // namespace spool::detail
