// Images and sound as tensors, and a data set over a folder of images.
//
// Link the target `spool::media` for these.
//
//     const training::ImageFolder pets = training::image_folder("pets", {.height = 128, .width = 128});
//     training::DataLoader loader(pets.dataset, {.batch_size = 32, .shuffle = true});
#pragma once

#include <filesystem>
#include <spool/training/data.hpp>

namespace spool::io {

/// The options of `load_image`.
struct ImageOptions {
    /// Converts to grey (1), grey and alpha (2), RGB (3) or RGBA (4). By default the image keeps what it has.
    std::optional<int> channels{};
    std::int64_t max_pixels = 1 << 26;  ///< A larger image is refused before it is decoded.
};

/// A PNG, JPEG or BMP file as [channels, rows, columns] of `f32` from 0 to 1, which keeps all of 16 bits.
Tensor load_image(const std::filesystem::path& path, const ImageOptions& options = {});

/// Writes [channels, rows, columns] or [rows, columns] as PNG or JPEG, by the path's ending, with 8 bits a channel. It
/// takes bytes as they are, and clamps other numbers to the range from 0 to 1. `quality` is for JPEG, from 1 to 100.
void save_image(const std::filesystem::path& path, const Tensor& image, int quality = 95);

/// What `load_audio` gives.
struct Audio {
    Tensor samples;   ///< [channels, frames] of `f32`. Integer formats range from -1 to 1.
    int sample_rate;  ///< Frames in a second.
};

/// Reads WAV, FLAC, Ogg, MP3 and all else that libsndfile does. A file of more samples is refused before it is decoded.
Audio load_audio(const std::filesystem::path& path, std::int64_t max_samples = 1 << 30);

}  // namespace spool::io

namespace spool::training {

/// The options of `image_folder`.
struct ImageFolderOptions {
    std::int64_t height = 224;  ///< Each image is scaled to this size.
    std::int64_t width = 224;   ///< See `height`.
    bool crop = true;           ///< Keeps its proportions by taking its middle. Off, the whole image is stretched.
    io::ImageOptions image{};   ///< How a file is read. Here `channels` is 3 by default.
    /// The names of the labels, such as the training set's for a test set. By default those of the subfolders, sorted.
    std::vector<std::string> classes{};
};

/// What `image_folder` gives.
struct ImageFolder {
    Dataset dataset;                           ///< Its batches hold images and labels, and read their files anew.
    std::vector<std::string> classes;          ///< The name of each label.
    std::vector<std::filesystem::path> files;  ///< Of each sample, sorted.
    Tensor labels;                             ///< Of each sample, in `i64`.
};

/// The images at any depth in the subfolders of `root`, each of which is a class. It passes over hidden files and
/// folders, and over files that are no images by their ending.
ImageFolder image_folder(const std::filesystem::path& root, const ImageFolderOptions& options = {});

}  // namespace spool::training
