// Reading images at positions that are themselves differentiable, as a spatial transformer does.
//
//     Tensor warped = grid_sample(images, affine_grid(theta, images.shape()));
#pragma once

#include <spool/tensor.hpp>

namespace spool {

/// `bilinear` and `bicubic` blend two or four neighbours along each axis, however many axes there are.
enum class GridSampleMode : std::uint8_t { bilinear, nearest, bicubic };
/// What lies outside the input: zeros, its edge, or its mirror image.
enum class GridPadding : std::uint8_t { zeros, border, reflection };

/// The options of `grid_sample`.
struct GridSampleOptions {
    GridSampleMode mode = GridSampleMode::bilinear;  ///< How a point between elements is read.
    GridPadding padding_mode = GridPadding::zeros;   ///< How a point outside is read.
    /// Puts -1 and 1 at the centres of the first and last elements, not at their outer edges.
    bool align_corners = false;
};

/// Reads `x` of [batch, channels, spatial...] at each point of `grid`, which is [batch, result's spatial..., axes]. A
/// point has its coordinates from -1 to 1, that of the last axis first. NaN counts as -1.
Tensor grid_sample(const Tensor& x, const Tensor& grid, const GridSampleOptions& options = {});

/// The grid for a result of `size`, moved by the matrices `theta`: [batch, 2, 3] for images, [batch, 3, 4] for volumes.
Tensor affine_grid(const Tensor& theta, const Shape& size, bool align_corners = false);

}  // namespace spool
