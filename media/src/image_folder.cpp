#include <boost/algorithm/string/case_conv.hpp>
#include <set>
#include <spool/detail/require.hpp>
#include <spool/media.hpp>
#include <spool/ops.hpp>

namespace spool::training {
namespace {

using detail::fail;
using Path = std::filesystem::path;

/// What is not hidden in a folder, sorted.
std::set<Path> visible_entries(const Path& folder) {
    std::set<Path> entries(std::filesystem::directory_iterator(folder), {});
    std::erase_if(entries, [](const Path& entry) {
        return entry.filename().string().starts_with('.') || entry.filename() == "__MACOSX";
    });
    return entries;
}

void collect_images(const Path& folder, std::vector<Path>& files) {
    static const std::set<std::string> known{".png", ".jpg", ".jpeg", ".jfif", ".bmp"};
    static const std::set<std::string> others{".avif", ".gif", ".heic", ".pgm", ".ppm", ".tif", ".tiff", ".webp"};
    for (const Path& entry : visible_entries(folder)) {
        const std::string ending = boost::to_lower_copy(entry.extension().string());
        if (is_directory(entry)) {
            collect_images(entry, files);
        } else if (known.contains(ending)) {
            files.push_back(entry);
        } else if (others.contains(ending)) {
            fail<FileError>(entry.string(), ": only PNG, JPEG and BMP images can be read; convert or remove this one");
        }
    }
}

Tensor fitted(Tensor image, const ImageFolderOptions& options) {
    if (options.crop) {
        const std::int64_t rows =
            std::clamp<std::int64_t>(image.size(2) * options.height / options.width, 1, image.size(1));
        const std::int64_t columns =
            std::clamp<std::int64_t>(image.size(1) * options.width / options.height, 1, image.size(2));
        image = narrow(narrow(image, 1, (image.size(1) - rows) / 2, rows), 2, (image.size(2) - columns) / 2, columns);
    }
    return interpolate(
        unsqueeze(image, 0),
        {.size = {options.height, options.width}, .mode = InterpolateMode::bilinear, .antialias = true})[0];
}

}  // namespace

ImageFolder image_folder(const Path& root, const ImageFolderOptions& options) try {
    detail::require_positive("image_folder", "each side", std::min(options.height, options.width));
    std::vector<std::string> classes = options.classes;
    std::vector<Path> files;
    std::vector<std::int64_t> labels;
    for (const Path& folder : visible_entries(root)) {
        if (!is_directory(folder)) continue;
        if (options.classes.empty()) classes.push_back(folder.filename());
        const std::int64_t label = std::ranges::find(classes, folder.filename().string()) - classes.begin();
        if (label == std::ssize(classes)) fail<FileError>(folder.string(), ": this is none of the given classes");
        collect_images(std::filesystem::absolute(folder), files);
        if (files.size() == labels.size() && options.classes.empty())
            fail<FileError>(folder.string(), ": this class has no images");
        labels.resize(files.size(), label);
    }
    if (files.empty()) fail<FileError>(root.string(), ": needs a subfolder of images for each class");
    io::ImageOptions reading = options.image;
    reading.channels = reading.channels.value_or(3);
    const auto sample = [=, paths = std::make_shared<std::vector<Path>>(files), all = tensor(labels)](std::int64_t i) {
        return std::vector{fitted(io::load_image(paths->at(i), reading), options), select(all, 0, i)};
    };
    return {Dataset::from_samples(std::ssize(files), sample), classes, files, tensor(labels)};
} catch (const std::filesystem::filesystem_error& error) {
    fail<FileError>(error.path1().string(), ": cannot list it: ", error.code().message());
}

}  // namespace spool::training
