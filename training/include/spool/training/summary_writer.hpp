// Numbers, histograms and images in TensorBoard's event files. `tensorboard --logdir runs` shows them, also during the
// run.
//
//     training::SummaryWriter writer("runs/first");
//     writer.add_scalar("loss", loss.item(), step);
//     writer.add_histogram("weights", net.weight, step);
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <spool/tensor.hpp>
#include <string_view>

namespace spool::training {

/// Writes one event file. Each event is in it when its call returns. Any number of threads may add to one writer.
class SummaryWriter {
public:
    /// Makes the folder if need be, and a new file in it. TensorBoard shows all the files of a folder as one run.
    explicit SummaryWriter(const std::filesystem::path& folder);

    /// Adds a point to a chart. The file holds the value as `f32`. A slash in a tag groups charts.
    void add_scalar(std::string_view tag, double value, std::int64_t step);
    /// Counts the finite elements, in bins of one width from the least to the greatest.
    void add_histogram(std::string_view tag, const Tensor& values, std::int64_t step, std::int64_t bins = 30);
    /// Adds a picture, on the terms of `io::save_image`. A program that calls it must link `spool::media`.
    void add_image(std::string_view tag, const Tensor& image, std::int64_t step);
    /// Takes back all that the folder's files hold so far for this step and later ones, as a resumed run must.
    void purge_from(std::int64_t step);

    /// The event file.
    [[nodiscard]] const std::filesystem::path& path() const { return path_; }

private:
    void add_png(std::string_view tag, std::string_view png, const Shape& shape, std::int64_t step);
    void write_record(std::string_view event);

    std::filesystem::path path_;
    std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{nullptr, nullptr};
};

}  // namespace spool::training
