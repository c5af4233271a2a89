// Resizing the one to three spatial axes of a tensor of [batch, channels, spatial...].
//
//     Tensor twice = interpolate(images, {.scale_factor = 2, .mode = InterpolateMode::bilinear});
#pragma once

#include <boost/container/small_vector.hpp>
#include <span>
#include <spool/tensor.hpp>
#include <vector>

namespace spool {

/// `linear`, `bilinear` and `trilinear` are for one, two and three axes, and `bicubic` for two. `nearest` rounds
/// positions down, `nearest_exact` takes the nearest centre, and `area` is adaptive average pooling.
enum class InterpolateMode : std::uint8_t { nearest, nearest_exact, linear, bilinear, trilinear, bicubic, area };

/// One factor for all spatial axes, or one for each.
class ScaleFactors {
public:
    ScaleFactors() = default;
    ScaleFactors(double factor) : values_{factor} {}
    ScaleFactors(std::initializer_list<double> factors) : values_(factors) {}
    ScaleFactors(const std::vector<double>& factors) : values_(factors.begin(), factors.end()) {}

    /// The factors as they were given.
    [[nodiscard]] std::span<const double> values() const { return {values_.data(), values_.size()}; }

private:
    boost::container::small_vector<double, 3> values_;
};

/// The options of `interpolate`. Give either `size` or `scale_factor`.
struct InterpolateOptions {
    Dims size{};                                      ///< Of the result's spatial axes.
    ScaleFactors scale_factor{};                      ///< The scaled sizes are rounded down.
    InterpolateMode mode = InterpolateMode::nearest;  ///< How a point between elements is read.
    /// Matches the centres of the first and last elements, not their outer edges. For the linear and cubic modes.
    bool align_corners = false;
    /// Places the samples by the ratio of the rounded sizes, not by `scale_factor`.
    bool recompute_scale_factor = false;
    /// Widens the filter when shrinking, so that every element counts. For `bilinear` and `bicubic`.
    bool antialias = false;
};

/// Resizes the spatial axes of `x`.
Tensor interpolate(const Tensor& x, const InterpolateOptions& options);

}  // namespace spool
