// Ready transforms for a loader. Each sample gets a draw of its own.
//
//     const auto augment = training::compose({training::random_crop(32, 32, {.padding = 4}), training::random_flip()});
//     training::DataLoader loader({images, labels}, {.batch_size = 128, .transform = augment});
#pragma once

#include <spool/ops/rearrange.hpp>
#include <spool/training/data.hpp>

namespace spool::training {

/// The options of `random_crop`.
struct RandomCropOptions {
    std::int64_t padding = 0;                  ///< Added on all four sides first.
    PadMode padding_mode = PadMode::constant;  ///< What the padding holds.
    double fill = 0;                           ///< The value of constant padding.
    /// The places in the batch of the tensors to crop. They are cropped alike, as an image and its mask must be.
    std::vector<std::size_t> tensors{0};
};

/// Cuts a window out of images of [batch, ..., rows, columns], of any element type.
BatchTransform random_crop(std::int64_t height, std::int64_t width, const RandomCropOptions& options = {});

/// The options of `random_flip`.
struct RandomFlipOptions {
    double p = 0.5;         ///< The probability for each sample.
    std::int64_t dim = -1;  ///< By default the columns, so left and right change places. With -2, top and bottom do.
    std::vector<std::size_t> tensors{0};  ///< As for `random_crop`.
};

/// Mirrors each sample with probability `p`.
BatchTransform random_flip(const RandomFlipOptions& options = {});

/// Scales the first tensor's images of [batch, channels, rows, columns], bilinearly and with antialiasing. Bytes stay
/// bytes.
BatchTransform resize(std::int64_t height, std::int64_t width);

/// `(x - mean) / deviation` on the first tensor, with one pair for each channel or for all. Bytes are divided by 255
/// first.
BatchTransform normalize(const std::vector<double>& mean, const std::vector<double>& deviation);

/// The transforms, one after the other.
BatchTransform compose(std::vector<BatchTransform> transforms);

}  // namespace spool::training
